# Example alert rules for Prometheus. Adjust the thresholds to your traffic.
# docs/metrics.md explains each metric.
groups:
  - name: reentry
    rules:
      - alert: ReentryIsDown
        # No other rule can fire while the broker serves no metrics.
        # A follower in a cluster has only the metrics of the cluster.
        expr: >
          up == 0 and on (job, instance)
          (last_over_time(reentry_stored_total[1d]) or last_over_time(reentry_cluster_term[1d]))
        for: 2m
        annotations:
          summary: "The broker at {{ $labels.instance }} does not answer."
      - alert: ReentryNewDeadLetters
        # The second condition finds a new group that already had dead letters at its first scrape.
        expr: >
          increase(reentry_group_died_total[15m]) > 0
          or (reentry_group_died_total > 0 unless last_over_time(reentry_group_died_total[1d] offset 15m))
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
      - alert: ReentryBreakerIsOpen
        expr: reentry_group_breaker_open == 1
        for: 2m
        annotations:
          summary: "Nearly all deliveries to {{ $labels.group }} fail, so it gets only probes."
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
        # The broker removes consumed messages early when an eighth of the space is left.
        # If much less is left, the disk is filled by messages that it cannot remove.
        expr: reentry_disk_left_bytes < clamp_max(reentry_disk_used_bytes / 20, 2e9)
        for: 2m
        annotations:
          summary: Sends will soon be refused.
      - alert: ReentrySyncsAreSlow
        # In this rule and the next, the threshold is the bound of a histogram bucket.
        # Between two bounds, a quantile is only an estimate.
        expr: histogram_quantile(0.99, rate(reentry_sync_seconds_bucket[5m])) > 0.128
        for: 10m
        annotations:
          summary: Syncing the log takes over 128 ms, and every send waits for it.
      - alert: ReentryRetriesAreLate
        expr: histogram_quantile(0.9, rate(reentry_retry_lateness_seconds_bucket[5m])) > 10
        for: 10m
        annotations:
          summary: Consumers take retries over ten seconds after they are due.
      - alert: ReentryRetriesHaveNoConsumer
        # Lateness is measured when a consumer receives a retry, so the rule above misses this case.
        expr: reentry_retrying > 0 and ignoring (topic) reentry_group_members == 0
        for: 15m
        annotations:
          summary: "{{ $labels.group }} has retries of {{ $labels.topic }}, and no consumer."
      - alert: ReentryClientsAreRefused
        expr: rate(reentry_refusals_total[5m]) > 0
        for: 15m
        annotations:
          summary: "{{ $labels.protocol }} clients are refused again and again ({{ $labels.kind }}). The broker's log names them."
  - name: reentry-cluster
    rules:
      - alert: ReentryNodeHasNoLeader
        expr: reentry_cluster_has_leader == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot reach a majority, and refuses its clients. See: reentry cluster status"
      - alert: ReentryNodeIsMissing
        expr: reentry_cluster_voters_missing > 0
        for: 5m
        annotations:
          summary: "A node does not answer its leader. See: reentry cluster status"
      - alert: ReentryNodeIsFull
        expr: reentry_cluster_full == 1
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} has no room for new messages, so they have one copy fewer. Free space on its disk."
      - alert: ReentryClusterIsTooSmall
        expr: reentry_cluster_voters < 3 and reentry_cluster_leader == 1
        for: 1h
        annotations:
          summary: Fewer than three nodes vote, so the cluster cannot lose any.
      - alert: ReentryLeaderChangesOften
        # A rolling restart of five nodes has at most five elections.
        expr: changes(reentry_cluster_term[15m]) > 5
        annotations:
          summary: The leader changes again and again. If the network or the disks often stall, raise election_timeout.
      - alert: ReentryDiskLosesData
        # A repair at a start is counted before the first scrape, so this looks at the count and not at its increase.
        expr: reentry_cluster_repairs_total > 0
        annotations:
          summary: "{{ $labels.instance }} has repaired damage from other nodes since its start. Check its disk."
      - alert: ReentryDamageIsBeyondRepair
        expr: reentry_cluster_damaged_segments > 0
        annotations:
          summary: "{{ $labels.instance }} has damage of which no node has a good copy. Its log names the file."
