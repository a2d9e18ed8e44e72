# An autoscaling cluster on AWS: ray up cluster/launcher.yaml
# Change what is marked CHANGE. No node gets a public address, so run `ray up` from inside the VPC.
cluster_name: cxr
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-2  # CHANGE
  use_internal_ips: true
  cache_stopped_nodes: false  # a stopped node would keep its cache of pixels

auth:
  ssh_user: ubuntu

docker:
  image: 000000000000.dkr.ecr.eu-west-2.amazonaws.com/cxr-curriculum:0.1.0  # CHANGE
  pull_before_run: false  # a later `ray up` would pull with a login that has expired; give each build a new tag
  container_name: cxr
  run_options:
    - --shm-size=16g
    - --ulimit nofile=65536:65536
    - --ulimit memlock=-1
    # Ray picks NVIDIA's runtime where a node has GPUs, and that shows the container only those that are named.
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env-file /home/ubuntu/cxr.env
    - --env MLFLOW_TRACKING_URI=https://mlflow.example.org  # CHANGE
    # Nodes, cores and GPUs of the groups below, since Ray tells a job nothing of its autoscaling limits.
    - --env CXR_GPU_GROUP=4,48,4
    - --env CXR_CPU_GROUP=8,16
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_worker_niceness=0
    - --env RAY_health_check_period_ms=1000
    - --env RAY_health_check_timeout_ms=3000
    - --env RAY_health_check_failure_threshold=3

# The secret `cxr` holds two lines: MLFLOW_TRACKING_USERNAME=... and MLFLOW_TRACKING_PASSWORD=...
initialization_commands:
  - umask 077 && aws secretsmanager get-secret-value --secret-id cxr --query SecretString --output text > ~/cxr.env
  - >-  # CHANGE: the image's registry
    aws ecr get-login-password
    | docker login --username AWS --password-stdin 000000000000.dkr.ecr.eu-west-2.amazonaws.com

head_node_type: head
available_node_types:
  head:  # on demand, and without work of its own: every job's driver runs here
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m6i.2xlarge
      ImageId: ami-00000000000000000  # CHANGE: one with Docker, the AWS CLI and NVIDIA's toolkit and driver 580+
      IamInstanceProfile: {Name: cxr-node}  # CHANGE: may use the buckets, image and secret, and launch nodes
      MetadataOptions: {HttpTokens: required}
      NetworkInterfaces:
        - DeviceIndex: 0
          AssociatePublicIpAddress: false
          SubnetId: subnet-00000000000000000  # CHANGE
          Groups: [sg-00000000000000000]  # CHANGE: admits its own members, and SSH from where `ray up` runs
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  cpu:
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      <<: *node
      InstanceType: c6i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
  gpu:
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *node
      InstanceType: g5.12xlarge
      InstanceMarketOptions: {MarketType: spot}

# The image has everything, and Ray's defaults would install a nightly build over it.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# These run in the node's own container, so `ray stop` ends nothing else.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
