# One study on a cluster of its own, which is made as ../ray-cluster describes and is deleted afterwards.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cxr
resources: [../ray-cluster, ray-job.yaml]

configMapGenerator:
  - name: cxr-study
    files: [study.yaml]
    options: {disableNameSuffixHash: true}

patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /metadata/annotations
        value: {config.kubernetes.io/local-config: "true"}  # only a pattern for the job's cluster
      - op: add
        path: /spec/headGroupSpec/template/spec/volumes/-
        value: {name: study, configMap: {name: cxr-study}}
      - op: add
        path: /spec/headGroupSpec/template/spec/containers/0/volumeMounts/-
        value: {name: study, mountPath: /study, readOnly: true}

replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets: [{select: {kind: RayJob}, fieldPaths: [spec.rayClusterSpec]}]
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.image}
    targets: [{select: {kind: RayJob}, fieldPaths: [spec.submitterPodTemplate.spec.containers.0.image]}]
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.affinity}
    targets: [{select: {kind: RayJob}, fieldPaths: [spec.submitterPodTemplate.spec.affinity]}]
