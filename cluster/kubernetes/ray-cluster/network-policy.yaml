# Ray's pods admit each other, the KubeRay operator and Prometheus. People come through `kubectl port-forward`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector:
    matchLabels: {cxr/role: ray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {cxr/role: ray}
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}  # CHANGE: where Prometheus runs
      # Discovery, and the metrics of the nodes, the autoscaler and the dashboard.
      ports: [{port: 8265}, {port: 8080}, {port: 44217}, {port: 44227}]
