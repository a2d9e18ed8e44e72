{{- define "cxr.image" -}}
{{ required "image: name the image that `make image` built and you pushed" .Values.image | quote }}
{{- end }}

{{- define "cxr.unprivileged" -}}
{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{/* The start of the spec of every pod that runs this project's image. */}}
{{- define "cxr.podBasics" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
enableServiceLinks: false  # a service would set MLFLOW_PORT to a URL, which MLflow reads as its own setting
securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
{{- end }}

{{- define "cxr.rayLabels" -}}
cxr/role: ray
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cxr.metadata" -}}
name: {{ .Release.Name | quote }}
{{- with .Values.queue }}
labels: {kueue.x-k8s.io/queue-name: {{ quote . }}}
{{- end }}
{{- end }}

{{/* Not on a preemptible node, as GKE, EKS, Karpenter and AKS each label it. */}}
{{- define "cxr.besideTheDriver" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: cloud.google.com/gke-spot, operator: NotIn, values: ["true"]}
            - {key: cloud.google.com/gke-preemptible, operator: NotIn, values: ["true"]}
            - {key: eks.amazonaws.com/capacityType, operator: NotIn, values: [SPOT]}
            - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
            - {key: kubernetes.azure.com/scalesetpriority, operator: NotIn, values: [spot]}
nodeSelector: {{ toJson .Values.head.nodeSelector }}
tolerations: {{ toJson .Values.head.tolerations }}
{{- end }}

{{- define "cxr.doNotEvict" -}}
{cluster-autoscaler.kubernetes.io/safe-to-evict: "false", karpenter.sh/do-not-disrupt: "true"}
{{- end }}

{{/* Takes the chart's own variables and the user's, which win. Helm reads a whole number in a file as a float. */}}
{{- define "cxr.env" -}}
{{- range $name, $value := mergeOverwrite (first .) (last .) }}
- {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end }}
{{- end }}

{{- define "cxr.rayEnv" -}}
MLFLOW_TRACKING_URI: {{ quote .Values.tracking.uri }}
MLFLOW_DISABLE_TELEMETRY: "true"
RAY_USAGE_STATS_ENABLED: "0"
RAY_worker_niceness: "0"
# A node that falls silent is given up after three missed checks. With Ray's defaults that takes over a minute.
RAY_health_check_period_ms: "1000"
RAY_health_check_timeout_ms: "3000"
RAY_health_check_failure_threshold: "3"
# Ray tells a job nothing of its autoscaling limits.
{{- with .Values.workers }}
CXR_CPU_GROUP: "{{ .cpu.nodes }},{{ .cpu.cores }}"
CXR_GPU_GROUP: "{{ .gpu.nodes }},{{ .gpu.cores }},{{ .gpu.gpus }}"
{{- end }}
CXR_CACHE: /mnt/cache
{{- end }}

{{/* The pod of the head or of a worker. Takes the chart's context, the group's values, and whether it is the head. */}}
{{- define "cxr.rayPod" -}}
{{- $ := first . }}{{ $group := index . 1 }}{{ $head := last . }}
{{- $cache := $group.cacheGi | default 0 }}
{{- $study := and $head (eq $.Values.ray "job") }}
metadata:
  labels: {{ merge (include "cxr.rayLabels" $ | fromYaml) $.Values.podLabels | toJson }}
  {{- if $head }}
  annotations: {{ include "cxr.doNotEvict" $ }}
  {{- end }}
spec:
  {{- include "cxr.podBasics" $ | nindent 2 }}
  restartPolicy: Never
  terminationGracePeriodSeconds: 60
  serviceAccountName: {{ $.Values.serviceAccount.name | default $.Release.Name | quote }}
  # Only the autoscaler calls Kubernetes. A cloud's identity comes in a volume of its own.
  automountServiceAccountToken: {{ and $head (not $.Values.queue) }}
  {{- if $head }}
  {{- include "cxr.besideTheDriver" $ | nindent 2 }}
  {{- else }}
  nodeSelector: {{ toJson $group.nodeSelector }}
  tolerations: {{ toJson $group.tolerations }}
  {{- end }}
  containers:
    - name: ray
      image: {{ include "cxr.image" $ }}
      securityContext: {{ include "cxr.unprivileged" $ }}
      env:
        {{- $own := set (include "cxr.rayEnv" $ | fromYaml) "CXR_CACHE_GB" (toString $cache) }}
        {{- include "cxr.env" (list $own $.Values.env) | indent 8 }}
      envFrom: [{secretRef: {name: {{ quote $.Values.secrets.jobs }}, optional: true}}]
      # Suspending a job deletes all its pods at once. The head then has the drivers save, and the workers wait for it.
      lifecycle:
        preStop:
          exec:
            {{- if $head }}
            command: [python, -m, orchestrator.cluster.submit]
            {{- else }}
            command: [sh, -c, 'for _ in `seq 55`; do pgrep -f ^ray::RayTrainWorker >/dev/null || break; sleep 1; done']
            {{- end }}
      resources:
        {{- $needs := dict "cpu" (toString $group.cores) "memory" (printf "%vGi" $group.memoryGi) }}
        {{- with $group.gpus }}{{ $_ := set $needs "nvidia.com/gpu" (toString .) }}{{ end }}
        {{- $needs = merge $needs ($group.extraResources | default dict) }}
        limits: {{ toJson $needs }}
        requests: {{ set $needs "ephemeral-storage" (printf "%dGi" (add $group.diskGi $cache)) | toJson }}
      volumeMounts:
        - {name: shared-memory, mountPath: /dev/shm}
        - {name: scratch, mountPath: /tmp}
        - {name: cache, mountPath: /mnt/cache}
        {{- if $study }}
        - {name: study, mountPath: /mnt/study, readOnly: true}
        {{- end }}
        {{- range $.Values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    # Ray's object store takes 30% of the memory, and the loaders' batches come on top.
    - {name: shared-memory, emptyDir: {medium: Memory, sizeLimit: {{ mul $group.memoryGi 400 }}Mi}}
    - {name: scratch, emptyDir: {}}
    - {name: cache, emptyDir: {}}
    {{- if $study }}
    - {name: study, configMap: {name: {{ $.Release.Name }}-study}}
    {{- end }}
    {{- range $.Values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "cxr.rayCluster" -}}
rayVersion: 2.61.0
authOptions: {mode: token, secretName: {{ quote .Values.secrets.rayToken }}}
{{- if not .Values.queue }}
enableInTreeAutoscaling: true
autoscalerOptions:
  version: v2
  idleTimeoutSeconds: 300
  securityContext: {{ include "cxr.unprivileged" . }}
{{- end }}
headGroupSpec:
  serviceType: ClusterIP
  rayStartParams: {num-cpus: "0"}
  template:
    {{- include "cxr.rayPod" (list . .Values.head true) | indent 4 }}
{{- if not (or .Values.workers.cpu.nodes .Values.workers.gpu.nodes) }}
{{- fail "workers: give the cpu or the gpu group some nodes" }}
{{- end }}
workerGroupSpecs:
  {{- range $name, $group := .Values.workers }}
  {{- if $group.nodes }}
  - groupName: {{ $name }}
    {{- if $.Values.queue }}
    replicas: {{ $group.nodes }}
    {{- end }}
    minReplicas: {{ empty $.Values.queue | ternary 0 $group.nodes }}
    maxReplicas: {{ $group.nodes }}
    rayStartParams: {}
    template:
      {{- include "cxr.rayPod" (list $ $group false) | indent 6 }}
  {{- end }}
  {{- end }}
{{- end }}
