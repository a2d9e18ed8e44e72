groups:
  - name: cxr
    rules:
      # The time is 0 once the work has ended.
      - alert: CxrJobStalled
        expr: time() - max by (study, run) (ray_cxr_progress_time_seconds > 0) > 20 * 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.study }} has not moved for 20 minutes."
          description: Look for pending nodes in `ray status`. Stopping the job and submitting it again loses no checkpoint.

      - alert: CxrGpusStarved
        expr: max by (study, run) (ray_cxr_data_wait_ratio) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.study }} waits for data {{ $value | humanizePercentage }} of the time."
          description: Give the GPU nodes more cores, raise CXR_CACHE_GB, or move the storage nearer.

      - alert: CxrRepeatedRestarts
        expr: max by (study, run) (ray_cxr_restarts - min_over_time(ray_cxr_restarts[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.study }} restarted its workers {{ $value }} times in 30 minutes."
          description: The job's log gives each cause. Look for preempted nodes and for workers that run out of memory.
