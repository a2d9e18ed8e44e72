{{- if ne .Values.ray "none" }}
{{- if not .Values.serviceAccount.name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
{{- end }}
# This release's pods admit each other, the KubeRay operator and Prometheus. People come through `kubectl port-forward`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-ray
spec:
  podSelector:
    matchLabels: {{ include "cxr.rayLabels" . | fromYaml | toJson }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{ include "cxr.rayLabels" . | fromYaml | toJson }}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.monitoring.namespace }}}
      # Discovery, and the metrics of the nodes, the autoscaler and the dashboard.
      ports: [{port: 8265}, {port: 8080}, {port: 44217}, {port: 44227}]
{{- end }}
