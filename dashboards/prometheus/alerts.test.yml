# promtool test rules dashboards/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: only a job that is running and not moving is stalled
    interval: 1m
    input_series:
      - {series: 'ray_cxr_progress_time_seconds{study="stuck", run="a"}', values: 60+60x4 300x40}
      - {series: 'ray_cxr_progress_time_seconds{study="moving", run="b"}', values: 1+60x45}
      - {series: 'ray_cxr_progress_time_seconds{study="ended", run="c"}', values: 60+60x4 0x40}
    alert_rule_test:
      - {eval_time: 24m, alertname: CxrJobStalled}
      - eval_time: 28m
        alertname: CxrJobStalled
        exp_alerts:
          - exp_labels: {study: stuck, run: a, severity: critical}
            exp_annotations:
              summary: stuck has not moved for 20 minutes.
              description: The job's log says if it waits for room. Stopping the job and submitting it again loses no checkpoint.

  - name: a job has vanished only if it ended unfinished and nothing took it up
    interval: 1m
    input_series:
      - {series: 'ray_cxr_progress_time_seconds{study="killed", run="a"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_done_ratio{study="killed", run="a", task="Patches"}', values: 1x10 stale}
      - {series: 'ray_cxr_done_ratio{study="killed", run="a", task="Whole images"}', values: 0+0.05x10 stale}
      - {series: 'ray_cxr_progress_time_seconds{study="resumed", run="b", WorkerId="1"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_progress_time_seconds{study="resumed", run="b", WorkerId="2"}', values: _x15 900+60x20}
      - {series: 'ray_cxr_done_ratio{study="resumed", run="b", task="Patches"}', values: 0+0.05x10 stale}
      - {series: 'ray_cxr_progress_time_seconds{study="finished", run="c"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_done_ratio{study="finished", run="c", task="Patches"}', values: 0+0.098x10 stale}
      - {series: 'ray_cxr_progress_time_seconds{study="pruned", run="d"}', values: 1+60x9 0 stale}
      - {series: 'ray_cxr_done_ratio{study="pruned", run="d", task="Patches"}', values: 0+0.05x10 stale}
      - {series: 'ray_cxr_progress_time_seconds{study="short", run="e"}', values: 1 61 stale}
      - {series: 'ray_cxr_done_ratio{study="short", run="e", task="Patches"}', values: 0 0.5 stale}
    alert_rule_test:
      - {eval_time: 18m, alertname: CxrJobVanished}
      - eval_time: 25m
        alertname: CxrJobVanished
        exp_alerts:
          - exp_labels: {study: killed, run: a, severity: critical}
            exp_annotations:
              summary: killed stopped before it was trained, and has not been resumed.
              description: "`cxr submit --attach JOB` shows how it ended. The same command resumes it."

  - name: a driver has died only if it counted no end and no later one took over
    interval: 1m
    input_series:
      - {series: 'ray_cxr_driver_time_seconds{study="killed", driver="a"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_driver_time_seconds{study="killed", driver="beside"}', values: 1+60x30}
      - {series: 'ray_cxr_driver_time_seconds{study="resumed", driver="b"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_driver_time_seconds{study="resumed", driver="c"}', values: _x15 900+60x20}
      - {series: 'ray_cxr_driver_time_seconds{study="finished", driver="d"}', values: 1+60x10 stale}
      - {series: 'ray_cxr_driver_ends_total{study="finished", driver="d"}', values: _x11 1 stale}
    alert_rule_test:
      - {eval_time: 18m, alertname: CxrDriverDied}
      - eval_time: 25m
        alertname: CxrDriverDied
        exp_alerts:
          - exp_labels: {study: killed, driver: a, severity: critical}
            exp_annotations:
              summary: A job of killed failed or was killed, and has not been submitted again.
              description: "`cxr submit --attach JOB` shows how it ended. The same command resumes it."

  - name: a cold cache is no starvation, and a lasting wait is
    interval: 1m
    input_series:
      - {series: 'ray_cxr_data_wait_ratio{study="starved", run="a"}', values: 0.4x30}
      - {series: 'ray_cxr_data_wait_ratio{study="warming", run="b"}', values: 0.6x10 0.01x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: CxrGpusStarved}
      - eval_time: 20m
        alertname: CxrGpusStarved
        exp_alerts:
          - exp_labels: {study: starved, run: a, severity: warning}
            exp_annotations:
              summary: starved waits for data 40% of the time.
              description: Give the GPU nodes more cores, raise CXR_CACHE_GB, or move the storage nearer.

  - name: restarts count only when they come close together
    interval: 5m
    input_series:
      - {series: 'ray_cxr_restarts{study="flapping", run="a"}', values: 0 1 2 3x20}
      - {series: 'ray_cxr_restarts{study="spot", run="b"}', values: 0x5 1x5 2x5 3x5}
    alert_rule_test:
      - {eval_time: 12m, alertname: CxrRepeatedRestarts}
      - eval_time: 16m
        alertname: CxrRepeatedRestarts
        exp_alerts:
          - exp_labels: {study: flapping, run: a, severity: warning}
            exp_annotations:
              summary: flapping restarted its workers 3 times in 30 minutes.
              description: The job's log gives each cause. Look for preempted nodes and for workers that run out of memory.
      - {eval_time: 100m, alertname: CxrRepeatedRestarts}
