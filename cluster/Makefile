.PHONY: image test-image test-cluster

IMAGE ?= cxr-curriculum:0.1.0

image:
	docker build --file cluster/Dockerfile --tag $(IMAGE) .

# Without Docker: the Dockerfile's steps in a root made by debootstrap. It needs root.
test-image: install
	rm -rf $(VENV)/image
	$(BIN)/python -m tests.cluster.image $(VENV)/image

# A Ray without this project, and the wheels that its nodes will install. The test lends them PyTorch.
$(VENV)/stock-wheels: constraints.txt | install
	$(BIN)/python -m venv $(VENV)/stock
	$(VENV)/stock/bin/pip install --quiet --constraint constraints.txt 'ray[default]'
	grep -Eiv '^(torch|triton|nvidia|cuda|(playwright|mypy|ruff|uv)==)' constraints.txt \
		| $(BIN)/pip wheel --quiet --no-deps --requirement /dev/stdin --wheel-dir $@ setuptools
	touch $@

# The namespaces lead to no other machine, and end every process that the tests start.
test-cluster: install $(VENV)/stock-wheels $(VENV)/oldest/.installed
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -m slow --capture=no tests/cluster'
