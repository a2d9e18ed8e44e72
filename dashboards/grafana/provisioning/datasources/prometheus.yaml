apiVersion: 1
datasources:
  - name: cxr Prometheus
    uid: cxr-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData: {timeInterval: 15s}
