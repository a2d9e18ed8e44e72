apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cxr
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token, secretName: cxr-ray-token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # every job's driver runs here, and nothing else
    template:
      metadata:
        labels: &labels {cxr/role: ray}
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        restartPolicy: Never
        securityContext: &not-root
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions:  # not preemptible, as GKE, EKS, Karpenter and AKS each label it
                    - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
                    - {key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"]}
                    - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
                    - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
                    - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
        containers:
          - name: ray
            image: cxr-curriculum
            securityContext: *unprivileged
            envFrom: &environment
              - configMapRef: {name: cxr-ray}
              - secretRef: {name: cxr-credentials}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: shared-memory, mountPath: /dev/shm}
              - {name: scratch, mountPath: /tmp}
        volumes:
          - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 6Gi}}
          - {name: scratch, emptyDir: {}}

  # Give cores as whole numbers. /dev/shm holds Ray's object store, which takes 30% of the memory.
  workerGroupSpecs:
    - groupName: cpu  # decodes images
      minReplicas: 0
      maxReplicas: 8  # CHANGE
      rayStartParams: {}
      template:
        metadata: {labels: *labels}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *not-root
          containers:
            - name: ray
              image: cxr-curriculum
              securityContext: *unprivileged
              envFrom: *environment
              resources:
                limits: {cpu: "14", memory: 28Gi}
              volumeMounts: *mounts
          volumes:
            - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 10Gi}}
            - {name: scratch, emptyDir: {}}

    - groupName: gpu  # trains and scores
      minReplicas: 0
      maxReplicas: 4  # CHANGE
      rayStartParams: {}
      template:
        metadata: {labels: *labels}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *not-root
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: cxr-curriculum
              securityContext: *unprivileged
              envFrom: *environment
              resources:
                limits: {cpu: "16", memory: 96Gi, nvidia.com/gpu: "4"}  # CHANGE
              volumeMounts: *mounts
          volumes:
            - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: 32Gi}}
            - {name: scratch, emptyDir: {}}
