# Example alert rules for Prometheus. Fit the thresholds to your traffic.
groups:
  - name: reentry
    rules:
      - alert: ReentryNewDeadLetters
        expr: delta(reentry_dead_letters[15m]) > 0
        annotations:
          summary: "{{ $labels.group }} has new dead letters. See: reentry dlq reasons {{ $labels.group }}"
      - alert: ReentryMostDeliveriesFail
        expr: rate(reentry_failed_total[5m]) / rate(reentry_delivered_total[5m]) > 0.5
        for: 10m
        annotations:
          summary: More than half of all deliveries fail.
      - alert: ReentryGroupIsBehind
        expr: reentry_lag_age_seconds > 600
        for: 5m
        annotations:
          summary: "{{ $labels.group }} is over ten minutes behind on {{ $labels.topic }}."
      - alert: ReentryAbsentGroupHoldsDisk
        expr: reentry_group_absent == 1
        annotations:
          summary: "{{ $labels.group }} has been away for longer than retention. Start it, or delete it."
      - alert: ReentryFilterConflict
        expr: reentry_filter_conflict == 1
        for: 15m
        annotations:
          summary: "The members of {{ $labels.group }} disagree on their filter for {{ $labels.topic }}."
      - alert: ReentryDiskIsNearlyFull
        # Consumed messages go early from an eighth on, so with less left it is unread ones that fill it.
        expr: reentry_disk_left_bytes < clamp_max(reentry_disk_used_bytes / 20, 2e9)
        for: 2m
        annotations:
          summary: Sends will soon be refused.
      - alert: ReentrySyncsAreSlow
        expr: histogram_quantile(0.99, rate(reentry_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        annotations:
          summary: Syncing the log takes over 100 ms, and every send waits for it.
      - alert: ReentryRetriesAreLate
        expr: histogram_quantile(0.9, rate(reentry_retry_lateness_seconds_bucket[5m])) > 5
        for: 10m
        annotations:
          summary: Retries are due, but consumers do not take them.
