# Tests of the example alert rules: promtool test rules broker/tests/alerts.yml
# The test of each rule has a case that must fire and one that must not.
rule_files: [../../packaging/alerts.yml]

tests:
  - name: new dead letters
    interval: 1m
    input_series:
      # 100 old letters are redriven, and then 30 more die.
      - { series: 'reentry_dead_letters{group="redriven"}', values: 100x29 0x1 30x30 }
      - { series: 'reentry_group_died_total{group="redriven"}', values: 100x31 130x30 }
      - { series: 'reentry_group_died_total{group="first"}', values: 0x31 1x30 }
      - { series: 'reentry_group_died_total{group="new"}', values: _x32 2x30 }
      - { series: 'reentry_group_died_total{group="restarted"}', values: 50x29 _x2 3x30 }
      - { series: 'reentry_group_died_total{group="quiet"}', values: 7x62 }
      - { series: 'reentry_group_died_total{group="quiet after a restart"}', values: 7x29 _x2 0x30 }
      - { series: 'reentry_group_died_total{group="quiet after a gap"}', values: 7x5 _x20 7x36 }
    alert_rule_test:
      - { alertname: ReentryNewDeadLetters, eval_time: 31m }
      - alertname: ReentryNewDeadLetters
        eval_time: 32m
        exp_alerts:
          - exp_labels: { group: redriven }
            exp_annotations: { summary: "redriven has new dead letters. See: reentry dlq reasons redriven" }
          - exp_labels: { group: first }
            exp_annotations: { summary: "first has new dead letters. See: reentry dlq reasons first" }
          - exp_labels: { group: new }
            exp_annotations: { summary: "new has new dead letters. See: reentry dlq reasons new" }
          - exp_labels: { group: restarted }
            exp_annotations: { summary: "restarted has new dead letters. See: reentry dlq reasons restarted" }
      - { alertname: ReentryNewDeadLetters, eval_time: 50m }

  - name: a broker that is down
    interval: 1m
    input_series:
      - { series: 'up{job="mq", instance="down"}', values: 1x4 0x30 }
      - { series: 'reentry_stored_total{job="mq", instance="down"}', values: 0x4 stale }
      - { series: 'up{job="mq", instance="follower"}', values: 1x4 0x30 }
      - { series: 'reentry_cluster_term{job="mq", instance="follower"}', values: 2x4 stale }
      - { series: 'up{job="mq", instance="running"}', values: 1x35 }
      - { series: 'reentry_stored_total{job="mq", instance="running"}', values: 0x35 }
      - { series: 'up{job="other", instance="no broker"}', values: 0x35 }
    alert_rule_test:
      - alertname: ReentryIsDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: mq, instance: down }
            exp_annotations: { summary: The broker at down does not answer. }
          - exp_labels: { job: mq, instance: follower }
            exp_annotations: { summary: The broker at follower does not answer. }

  - name: failing deliveries
    interval: 1m
    input_series:
      - { series: 'reentry_delivered_total{instance="failing"}', values: 0+100x9 0+100x10 }
      - { series: 'reentry_failed_total{instance="failing"}', values: 0+60x9 0+60x10 }
      - { series: 'reentry_delivered_total{instance="healthy"}', values: 0+100x20 }
      - { series: 'reentry_failed_total{instance="healthy"}', values: 0+40x20 }
      - { series: 'reentry_delivered_total{instance="idle"}', values: 0x20 }
      - { series: 'reentry_failed_total{instance="idle"}', values: 0x20 }
    alert_rule_test:
      - alertname: ReentryMostDeliveriesFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: failing }
            exp_annotations: { summary: More than half of all deliveries fail. }

  - name: the state of groups
    interval: 1m
    input_series:
      - { series: 'reentry_lag_age_seconds{group="g", topic="t"}', values: 0+60x20 }
      - { series: 'reentry_group_breaker_open{group="g"}', values: 1x20 }
      - { series: 'reentry_group_breaker_open{group="healthy"}', values: 0x19 1 }
      - { series: 'reentry_group_absent{group="g"}', values: 1x20 }
      - { series: 'reentry_filter_conflict{group="g", topic="t"}', values: 1x20 }
      - { series: 'reentry_retrying{group="g", topic="t"}', values: 3x20 }
      - { series: 'reentry_group_members{group="g"}', values: 0x20 }
      - { series: 'reentry_lag_age_seconds{group="healthy", topic="t"}', values: 500x20 }
      - { series: 'reentry_group_absent{group="healthy"}', values: 0x20 }
      - { series: 'reentry_filter_conflict{group="healthy", topic="t"}', values: 0x9 1x10 }
      - { series: 'reentry_retrying{group="healthy", topic="t"}', values: 3x20 }
      - { series: 'reentry_group_members{group="healthy"}', values: 1x20 }
    alert_rule_test:
      - alertname: ReentryGroupIsBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: g, topic: t }
            exp_annotations: { summary: g is over ten minutes behind on t. }
      - alertname: ReentryBreakerIsOpen
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: g }
            exp_annotations: { summary: "Nearly all deliveries to g fail, so it gets only probes." }
      - alertname: ReentryAbsentGroupHoldsDisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: g }
            exp_annotations: { summary: "g has been away for longer than retention. Start it, or delete it." }
      - alertname: ReentryFilterConflict
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: g, topic: t }
            exp_annotations: { summary: The members of g disagree on their filter for t. }
      - alertname: ReentryRetriesHaveNoConsumer
        eval_time: 20m
        exp_alerts:
          - exp_labels: { group: g, topic: t }
            exp_annotations: { summary: "g has retries of t, and no consumer." }

  - name: the disk
    interval: 1m
    input_series:
      - { series: 'reentry_disk_used_bytes{instance="full"}', values: 1e9x5 }
      - { series: 'reentry_disk_left_bytes{instance="full"}', values: 4e7x5 }
      - { series: 'reentry_disk_used_bytes{instance="large"}', values: 1e12x5 }
      - { series: 'reentry_disk_left_bytes{instance="large"}', values: 4e9x5 }
    alert_rule_test:
      - alertname: ReentryDiskIsNearlyFull
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: full }
            exp_annotations: { summary: Sends will soon be refused. }

  - name: slow syncs and late retries
    interval: 1m
    input_series:
      - { series: 'reentry_sync_seconds_bucket{instance="slow", le="0.128"}', values: 0+90x20 }
      - { series: 'reentry_sync_seconds_bucket{instance="slow", le="0.256"}', values: 0+100x20 }
      - { series: 'reentry_sync_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="slow", le="10.0"}', values: 0+50x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="slow", le="60.0"}', values: 0+50x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="slow", le="+Inf"}', values: 0+100x20 }
      # Each sync takes 70 ms, and each retry is two seconds late.
      - { series: 'reentry_sync_seconds_bucket{instance="fair", le="0.064"}', values: 0x20 }
      - { series: 'reentry_sync_seconds_bucket{instance="fair", le="0.128"}', values: 0+100x20 }
      - { series: 'reentry_sync_seconds_bucket{instance="fair", le="+Inf"}', values: 0+100x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="fair", le="1.0"}', values: 0x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="fair", le="10.0"}', values: 0+100x20 }
      - { series: 'reentry_retry_lateness_seconds_bucket{instance="fair", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: ReentrySyncsAreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: slow }
            exp_annotations: { summary: "Syncing the log takes over 128 ms, and every send waits for it." }
      - alertname: ReentryRetriesAreLate
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: slow }
            exp_annotations: { summary: Consumers take retries over ten seconds after they are due. }

  - name: refusals
    interval: 1m
    input_series:
      - { series: 'reentry_refusals_total{protocol="amqp", kind="TlsHandshake"}', values: _x3 1+1x20 }
      - { series: 'reentry_refusals_total{protocol="http", kind="Silent"}', values: _x3 1x9 2x10 }
    alert_rule_test:
      - alertname: ReentryClientsAreRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { protocol: amqp, kind: TlsHandshake }
            exp_annotations:
              summary: amqp clients are refused again and again (TlsHandshake). The broker's log names them.

  - name: a node without a leader
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_has_leader{instance="alone"}', values: 0x5 }
      - { series: 'reentry_cluster_has_leader{instance="electing"}', values: 1x4 0 }
    alert_rule_test:
      - alertname: ReentryNodeHasNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: alone }
            exp_annotations:
              summary: "alone cannot reach a majority, and refuses its clients. See: reentry cluster status"

  - name: a missing node
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_voters_missing{instance="lasting"}', values: 1x10 }
      - { series: 'reentry_cluster_voters_missing{instance="restart"}', values: 0x8 1x1 }
    alert_rule_test:
      - alertname: ReentryNodeIsMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: lasting }
            exp_annotations:
              summary: "A node does not answer its leader. See: reentry cluster status"

  - name: too few voters
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_voters{instance="two"}', values: 2x70 }
      - { series: 'reentry_cluster_leader{instance="two"}', values: 1x70 }
      - { series: 'reentry_cluster_voters{instance="follower"}', values: 2x70 }
      - { series: 'reentry_cluster_leader{instance="follower"}', values: 0x70 }
      - { series: 'reentry_cluster_voters{instance="three"}', values: 3x70 }
      - { series: 'reentry_cluster_leader{instance="three"}', values: 1x70 }
    alert_rule_test:
      - alertname: ReentryClusterIsTooSmall
        eval_time: 70m
        exp_alerts:
          - exp_labels: { instance: two }
            exp_annotations:
              summary: "Fewer than three nodes vote, so the cluster cannot lose any."

  - name: many elections
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_term{instance="restless"}', values: 1+1x10 }
      - { series: 'reentry_cluster_term{instance="upgraded"}', values: 1+1x5 6x4 }
    alert_rule_test:
      - alertname: ReentryLeaderChangesOften
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: restless }
            exp_annotations:
              summary: "The leader changes again and again. If the network or the disks often stall, raise election_timeout."

  - name: repairs
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_repairs_total{instance="rotting"}', values: 3x2 }
      - { series: 'reentry_cluster_repairs_total{instance="sound"}', values: 0x2 }
    alert_rule_test:
      - alertname: ReentryDiskLosesData
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: rotting }
            exp_annotations:
              summary: "rotting has repaired damage from other nodes since its start. Check its disk."

  - name: damage beyond repair
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_damaged_segments{instance="damaged"}', values: 1x2 }
      - { series: 'reentry_cluster_damaged_segments{instance="sound"}', values: 0x2 }
    alert_rule_test:
      - alertname: ReentryDamageIsBeyondRepair
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: damaged }
            exp_annotations:
              summary: "damaged has damage of which no node has a good copy. Its log names the file."

  - name: a full node
    interval: 1m
    input_series:
      - { series: 'reentry_cluster_full{instance="small"}', values: 1x3 }
      - { series: 'reentry_cluster_full{instance="recovered"}', values: 1 0 0 0 }
    alert_rule_test:
      - alertname: ReentryNodeIsFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: small }
            exp_annotations:
              summary: "small has no room for new messages, so they have one copy fewer. Free space on its disk."
