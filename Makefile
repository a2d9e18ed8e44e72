PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := ray==2.57.0 mlflow==3.15.0
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: install demo test test-slow test-oldest test-wheel lint pins

install: $(VENV)/.installed

# Checked first, since an environment made by the wrong Python would outlive the fix.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' \
		|| { echo 'This needs Python 3.11 to 3.14. Name one, as in: make demo PYTHON=python3.12' >&2; exit 2; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(BIN)/cxr: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --quiet --editable '.[dev,cloud,cluster,dicom,onnx]'
	touch $@

demo: $(BIN)/cxr
	$(BIN)/cxr demo

test: install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow --ignore tests/cluster

# The oldest Ray and MLflow that pyproject.toml allows. Other packages come from the main environment.
$(VENV)/oldest/.installed: $(VENV)/.installed Makefile
	$(BIN)/python -m venv $(VENV)/oldest
	cd $(VENV) && realpath lib/python*/site-packages > "$$(echo oldest/lib/python*/site-packages)/main.pth"
	$(VENV)/oldest/bin/python -m pip install --quiet --editable . $(OLDEST)
	touch $@

test-oldest: $(VENV)/oldest/.installed
	$(VENV)/oldest/bin/python -m pytest tests/orchestrator/test_pipeline.py -k 'loopback or child_run or killed_twice'

test-wheel: install
	PATH="$(abspath $(BIN)):$$PATH" tests/wheel.sh $(NEWEST_PYTHON)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After changing pyproject.toml: install into the environment, and pin what is then there.
pins:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

-include cluster/Makefile
