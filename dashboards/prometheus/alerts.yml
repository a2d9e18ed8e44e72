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
          description: The job's log says if it waits for room. Stopping the job and submitting it again loses no checkpoint.

      # A dead driver exports nothing. A scrape can miss a short job's end, or any job's last steps, so those are let be.
      - alert: CxrJobVanished
        expr: |
          min by (study, run) (max by (study, run, task) (max_over_time(ray_cxr_done_ratio[1h]))) < 0.9
          and min by (study, run) (min_over_time(ray_cxr_progress_time_seconds[1h])) > 0
          and max by (study, run) (max_over_time(ray_cxr_progress_time_seconds[1h]) - min_over_time(ray_cxr_progress_time_seconds[1h])) > 5 * 60
          unless max by (study, run) (ray_cxr_progress_time_seconds)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.study }} stopped before it was trained, and has not been resumed."
          description: "`cxr submit --attach JOB` shows how it ended. The same command resumes it."

      # A driver that is gone without having counted its end, and no driver of the study has started since.
      - alert: CxrDriverDied
        expr: |
          max by (study, driver) (max_over_time(ray_cxr_driver_time_seconds[1h]))
            >= on (study) group_left max by (study) (min_over_time(ray_cxr_driver_time_seconds[1h]))
          unless on (driver) ray_cxr_driver_time_seconds
          unless on (driver) max_over_time(ray_cxr_driver_ends_total[2h])
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A job of {{ $labels.study }} failed or was killed, and has not been submitted again."
          description: "`cxr submit --attach JOB` shows how it ended. The same command resumes it."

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
