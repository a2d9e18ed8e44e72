{{- if eq .Values.ray "job" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-study
data:
  study.yaml: {{ required "job.study: add --set-file job.study=study.yaml" .Values.job.study | toJson }}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  {{- include "cxr.metadata" . | nindent 2 }}
spec:
  entrypoint: exec cxr {{ .Values.job.command }} /mnt/study/study.yaml
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_WAIT_TIME_S: "30", CXR_RESUME: latest}
  backoffLimit: {{ .Values.job.retries }}
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60  # for Prometheus to see how it ended
  submitterPodTemplate:
    metadata:
      labels:
        {{- include "cxr.rayLabels" . | nindent 8 }}
      annotations: {{ include "cxr.doNotEvict" . }}
    spec:
      {{- include "cxr.podBasics" . | nindent 6 }}
      {{- include "cxr.besideTheDriver" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: {{ include "cxr.image" . }}
          securityContext: {{ include "cxr.unprivileged" . }}
          resources:
            limits: {cpu: 500m, memory: 1Gi}
            requests: {cpu: 500m, memory: 1Gi}
  rayClusterSpec:
    {{- include "cxr.rayCluster" . | nindent 4 }}
{{- end }}
