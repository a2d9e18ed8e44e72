#!/usr/bin/env bash
# Build the wheel, install it without extras for the Python named by $1, and use it away from the checkout.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export UV_PYTHON_DOWNLOADS=never UV_HTTP_TIMEOUT=180
unset PYTHONPATH RAY_ADDRESS MLFLOW_TRACKING_URI

# The wheel is built from the source archive, so a file that either one lacks shows.
uv build --quiet --python "$1" --out-dir "$scratch"
uv venv --quiet --python "$1" "$scratch/venv"
uv pip install --quiet --python "$scratch/venv" --only-binary :all: --constraint constraints.txt "$scratch"/*.whl

cd "$scratch"
venv/bin/python --version
venv/bin/cxr init
venv/bin/cxr demo model.backbone=test_resnet model.weights=none model.image_size=64 evaluation.resamples=200 \
  train.workers=1 train.patch.epochs=1 train.whole.epochs=1
venv/bin/cxr predict demo/runs/runs/*/model demo/phantom/amc/images --out results
