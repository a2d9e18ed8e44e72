#!/usr/bin/env bash
# Any cxr command on a Ray cluster that lasts as long as the allocation:
#   sbatch --nodes=4 cluster/slurm.sbatch run study.yaml
# Submit it with cxr on the PATH and MLflow's address and login exported, from a folder that the nodes share.
#SBATCH --job-name=cxr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# srun passes the token on in the environment, which other users cannot read.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=3000 RAY_health_check_failure_threshold=3

# This script runs on the allocation's first node, which is the head and holds the driver.
head=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
head=$(getent ahostsv4 "$head" | awk 'NR == 1 {print $1}')
address=$head:6379

start_node() {
  local node=$1
  shift
  # The node itself counts its cores, since an allocation's nodes may differ.
  srun --nodes=1 --ntasks=1 --nodelist="$node" --overlap --whole \
    bash -c 'exec ray start --block --num-cpus="$SLURM_CPUS_ON_NODE" "$@"' ray "$@" &
  steps+=($!)
}

# Only this job's own steps are ended, whatever else of the user's runs on these nodes.
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT

start_node "$SLURMD_NODENAME" --head --node-ip-address="$head" --port=6379 --dashboard-host=127.0.0.1 \
  --temp-dir="/tmp/cxr-$SLURM_JOB_ID"
timeout 300 bash -c 'until ray health-check --address="$0" 2>/dev/null; do sleep 2; done' "$address"
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  [ "$node" = "$SLURMD_NODENAME" ] || start_node "$node" --address="$address"
done

# `train.workers: auto` counts the GPUs that have joined, so wait for every node.
export RAY_ADDRESS=$address
timeout 300 python -c '
import os, time, ray
ray.init(logging_level="error")
while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
'

# A minute before the time limit the driver is told to save a checkpoint. The same sbatch command resumes it.
[ "${SLURM_RESTART_COUNT:-0}" = 0 ] || export CXR_RESUME=latest  # a requeued job continues its run
cxr "$@" &
driver=$!
trap 'kill -TERM "$driver"; wait "$driver"; exit' TERM
wait "$driver"
