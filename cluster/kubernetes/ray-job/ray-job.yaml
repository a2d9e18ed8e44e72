apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cxr-study
spec:
  entrypoint: exec cxr run /study/study.yaml
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "30", CXR_RESUME: latest}
  backoffLimit: 3  # each try gets a new cluster, and continues the run even if its sheets were edited
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec: {}  # kustomize fills in this, and the submitter's image and affinity
  submitterPodTemplate:
    metadata:
      labels: {cxr/role: ray}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity: {}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: cxr-curriculum
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: 500m, memory: 1Gi}
