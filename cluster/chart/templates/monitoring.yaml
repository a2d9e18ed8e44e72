{{- if and .Values.monitoring.podMonitor (ne .Values.ray "none") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {{ include "cxr.rayLabels" . | fromYaml | toJson }}
  podMetricsEndpoints:
    - port: metrics  # KubeRay gives every Ray container this port
      interval: 15s
      authorization:
        type: Bearer
        credentials: {name: {{ quote .Values.secrets.rayToken }}, key: auth_token}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  {{- .Files.Get "dashboards/prometheus/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboards
  labels: {grafana_dashboard: "1"}
data:
  {{- range $path, $_ := .Files.Glob "dashboards/grafana/dashboards/*.json" }}
  cxr-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
