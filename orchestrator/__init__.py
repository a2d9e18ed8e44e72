"""Where and when work runs: the only importer of Ray and MLflow."""

from orchestrator.cluster.runtime import prepare

prepare()
