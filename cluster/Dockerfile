# One image for Ray's head and workers and for the tracking server. PyTorch's wheels bring their own CUDA libraries.
FROM python:3.11-slim-bookworm

# gcc is for torch.compile, wget for KubeRay's probes, and rsync and ssh for Ray's cluster launcher.
# NCCL loads the verbs libraries to use InfiniBand or RoCE, and without them falls back on TCP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client procps rsync wget \
        ibverbs-providers libibverbs1 librdmacm1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 cxr

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[cloud,cluster,dicom,onnx]' && rm -rf /src

# GKE mounts the driver under /usr/local/nvidia. Ray's launcher reads HOME from the image.
# NVIDIA_VISIBLE_DEVICES is left unset: on Kubernetes it would show a node's GPUs to pods that asked for none.
ENV PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    HOME=/home/cxr \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

USER 1000
WORKDIR /home/cxr
CMD ["cxr", "--help"]
