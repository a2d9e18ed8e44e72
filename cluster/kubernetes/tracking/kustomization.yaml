# MLflow behind a login, with its records in PostgreSQL and its artifacts in S3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cxr
resources: [mlflow.yaml, postgres.yaml, network-policy.yaml]

images:
  - name: cxr-curriculum
    newName: registry.example.org/cxr-curriculum  # CHANGE
    newTag: 0.1.0

configMapGenerator:
  - name: mlflow
    envs: [mlflow.env]
  - name: mlflow-auth
    files: [auth.ini]
