apiVersion: 1
providers:
  - name: cxr
    folder: cxr
    type: file
    options: {path: /var/lib/grafana/dashboards/cxr}
