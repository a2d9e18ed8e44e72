{{- if eq .Values.ray "cluster" }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  {{- include "cxr.metadata" . | nindent 2 }}
spec:
  {{- include "cxr.rayCluster" . | nindent 2 }}
{{- end }}
