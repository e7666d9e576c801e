# Prometheus alert rules for leftoff. They take the job's name to be "leftoff".
groups:
  - name: leftoff
    rules:
      - alert: LeftoffDown
        expr: up{job="leftoff"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "leftoff on {{ $labels.instance }} does not answer"

      - alert: LeftoffPipelineUnhealthy
        # A pipeline that keeps failing is healthy for a moment at each start.
        expr: avg_over_time(leftoff_pipeline_healthy[5m]) < 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} is stopped, stalled or cut off; leftoff status has the cause"

      - alert: LeftoffBehind
        expr: leftoff_pipeline_lag_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The oldest undelivered record of {{ $labels.source }} is over 15 minutes old"

      - alert: LeftoffSpoolFilling
        expr: leftoff_spool_bytes / leftoff_spool_limit_bytes > 0.8
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The spool of {{ $labels.source }} is over 80% full; once it is full, the source waits"

      - alert: LeftoffSplitHeld
        expr: leftoff_held > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} can't read on in a file; the log has the way out"

      - alert: LeftoffRecordsSkipped
        expr: increase(leftoff_skipped_records_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} has passed over records; see leftoff history"

      - alert: LeftoffPossibleGap
        expr: increase(leftoff_possible_gaps_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.source }} may have lost records; see leftoff history"
