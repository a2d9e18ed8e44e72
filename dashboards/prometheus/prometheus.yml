# Ray wants its token both for the list of nodes and for each node's metrics.
# Put it in the file `ray-token` beside this one, or mount the secret there.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ray
    authorization: {credentials_file: ray-token}
    http_sd_configs:
      - url: http://cxr-head-svc.cxr.svc:8265/api/prometheus/sd  # CHANGE outside Kubernetes
        refresh_interval: 15s
        authorization: {type: Bearer, credentials_file: ray-token}  # Prometheus 2.42 has no default type here
