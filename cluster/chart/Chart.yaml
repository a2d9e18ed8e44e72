apiVersion: v2
name: cxr
description: cxr-curriculum on KubeRay, as a standing cluster or one job, with MLflow and monitoring
version: 0.1.0
appVersion: 0.1.0
