# An autoscaling Ray cluster that stays up, for `cxr submit`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cxr
resources: [ray-cluster.yaml, network-policy.yaml]

images:
  - name: cxr-curriculum
    newName: registry.example.org/cxr-curriculum  # CHANGE
    newTag: 0.1.0

configMapGenerator:
  - name: cxr-ray
    envs: [ray.env]
    options: {disableNameSuffixHash: true}

# Ray tells a job nothing of its autoscaling limits, so each group's are copied to where `cxr` reads them.
replacements:
  - source: {kind: RayCluster, fieldPath: "spec.workerGroupSpecs.[groupName=gpu].maxReplicas"}
    targets: [{select: {name: cxr-ray}, fieldPaths: [data.CXR_GPU_GROUP], options: {delimiter: ",", index: 0}}]
  - source: {kind: RayCluster, fieldPath: "spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.resources.limits.cpu"}
    targets: [{select: {name: cxr-ray}, fieldPaths: [data.CXR_GPU_GROUP], options: {delimiter: ",", index: 1}}]
  - source: {kind: RayCluster, fieldPath: "spec.workerGroupSpecs.[groupName=gpu].template.spec.containers.0.resources.limits.[nvidia.com/gpu]"}
    targets: [{select: {name: cxr-ray}, fieldPaths: [data.CXR_GPU_GROUP], options: {delimiter: ",", index: 2}}]
  - source: {kind: RayCluster, fieldPath: "spec.workerGroupSpecs.[groupName=cpu].maxReplicas"}
    targets: [{select: {name: cxr-ray}, fieldPaths: [data.CXR_CPU_GROUP], options: {delimiter: ",", index: 0}}]
  - source: {kind: RayCluster, fieldPath: "spec.workerGroupSpecs.[groupName=cpu].template.spec.containers.0.resources.limits.cpu"}
    targets: [{select: {name: cxr-ray}, fieldPaths: [data.CXR_CPU_GROUP], options: {delimiter: ",", index: 1}}]
