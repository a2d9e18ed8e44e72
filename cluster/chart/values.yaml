# Made by `make image`, as in registry.example.org/cxr-curriculum:0.1.0. Required.
image: ""
imagePullSecrets: []  # as in [{name: registry-login}]

# cluster: a RayCluster that stays up, for `cxr submit`
# job:     one study on a cluster of its own, which is deleted afterwards
# none:    only what `tracking` and `monitoring` ask for
ray: cluster

job:
  study: ""  # its text: --set-file job.study=study.yaml. Paths in it are URIs, or absolute paths on `volumes`
  command: run  # or tune, ingest or check
  retries: 3  # each gets a new cluster, and continues the run even if its sheets were edited

# A LocalQueue of Kueue. Kueue admits only clusters of a fixed size, so every group then has all its `nodes`.
queue: ""

# Cores and GiB are whole numbers. `diskGi` is requested for logs, temporary files and what Ray spills.
head:  # every job's driver runs here, and nothing else
  cores: 4
  memoryGi: 16
  diskGi: 10
  nodeSelector: {}
  tolerations: []
workers:  # `nodes` is the most that a group grows to, and 0 leaves it out
  cpu:  # decodes images
    nodes: 8
    cores: 14
    memoryGi: 28
    diskGi: 10
    cacheGi: 0  # for pictures read from an object store; raise it to train on CPU
    nodeSelector: {}
    tolerations: []
    extraResources: {}
  gpu:  # trains and scores
    nodes: 4
    cores: 16
    gpus: 4
    memoryGi: 96
    diskGi: 10
    cacheGi: 50
    nodeSelector: {}
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
    extraResources: {}  # as in {rdma/hca: 1}

# For the head and the workers. Give it access to the buckets, and no static keys are needed.
serviceAccount:
  name: ""  # one that exists; otherwise the chart makes one with the release's name
  annotations: {}  # as in {eks.amazonaws.com/role-arn: ...}
podLabels: {}  # for every pod that has a service account, as in {azure.workload.identity/use: "true"}
env: {}  # as in {AWS_ENDPOINT_URL: ...}; nothing secret
volumes: []
volumeMounts: []

# The chart holds no secret. docs/cluster.md says what these must hold.
secrets:
  rayToken: cxr-ray-token
  jobs: cxr-credentials
  mlflow: mlflow-credentials

tracking:
  uri: http://mlflow:5000  # where jobs record
  # MLflow with logins, at the address above. One release installs it for the whole namespace.
  install: false
  artifacts: ""  # as in s3://bucket. Jobs send artifacts through the server, so they need no keys to it
  serviceAccountAnnotations: {}
  env: {}
  hosts: []  # further names that it is called by. Any other is answered with 403
  postgres:
    host: ""  # a managed server with the database and the user `mlflow`; otherwise the chart runs one
    image: postgres:15-bookworm
    diskGi: 20

monitoring:
  namespace: monitoring  # where Prometheus runs; the network policy admits it
  # These need the Prometheus Operator. Install the alerts and the dashboards with one release only.
  podMonitor: false
  alerts: false
  dashboards: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # by which your Prometheus selects them, as in {release: kube-prometheus-stack}
