import os

# Tests run on their own embedded Ray and MLflow, whatever the shell points at.
for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI":
    os.environ.pop(name, None)

import orchestrator  # noqa: E402, F401  (quietens Ray and MLflow before any test imports them)
