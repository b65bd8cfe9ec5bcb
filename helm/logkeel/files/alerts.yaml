# Generated from deploy/prometheus/alerts.yaml.
# Alerts for logkeel. docs/alerts.md has a section for each. After a change, run scripts/generate_chart_files.py.
#
# Several daemons back up one log, and one that works is enough. So most rules judge a log, not a daemon:
#
#     logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () METRIC
#
# gives METRIC the cluster id, and the aggregation joins the daemons that share it. The job and the namespace
# stay in the group, because clusters that were set up from one tutorial share an id. Prometheus renames the
# label to exported_cluster_id if the target has a cluster_id of its own.
groups:
  - name: logkeel
    rules:
      - alert: LogkeelBackupStale
        # Daemons that have never reached their source know no cluster id: the second half is for them.
        expr: |
          (
            time() - max by (namespace, job, cluster_id, log) (
              logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_last_synced_timestamp_seconds
            ) > 60
            or
            time() - max by (namespace, job, log) (
              logkeel_last_synced_timestamp_seconds unless on (namespace, job, log) logkeel_log_info
            ) > 60
          )
          unless on (namespace, job, log) logkeel_topic_missing == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The backup of {{ $labels.log }} has stopped.
          description: >-
            No daemon has confirmed that the store holds all that is committed
            {{ if gt $value 1e9 }}since it started{{ else }}for {{ humanizeDuration $value }}{{ end }}.
            A restore now could lose the changes of that time.
          runbook_url: docs/alerts.md#logkeelbackupstale

      - alert: LogkeelNodeWaits
        # The pre-start step serves this itself, so it needs no daemon. Its reason may change while it waits.
        expr: max by (namespace, job, node) (logkeel_prestart_waiting) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Kafka node {{ $labels.node }} is kept from starting.
          description: It has lost its disk, or waits for a plan. Run `logkeel recover`, which says what has happened.
          runbook_url: docs/alerts.md#logkeelnodewaits

      - alert: LogkeelLagHigh
        # A daemon that is cut off from its source knows of no change and reports no lag, so it has no say.
        expr: |
          min by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () (
              logkeel_durability_lag_seconds and time() - logkeel_last_synced_timestamp_seconds <= 60
            )
          ) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The backup of {{ $labels.log }} is falling behind.
          description: The oldest change that is not durable is {{ humanizeDuration $value }} old.
          runbook_url: docs/alerts.md#logkeellaghigh

      - alert: LogkeelMetricsAbsent
        # Topics come and go with their patterns, so they count only when a cluster has none left.
        expr: |
          absent(logkeel_build_info)
          or
          (max by (namespace, job) (up{job=~".*logkeel.*"}) == 0 and on () logkeel_build_info)
          or
          (
            group by (namespace, job, cluster_id, log) (last_over_time(logkeel_log_info{log!~"topics/.*"}[1d]))
            unless on (namespace, job, cluster_id, log) logkeel_log_info
          )
          or
          (
            group by (namespace, job, cluster_id) (last_over_time(logkeel_log_info{log=~"topics/.*"}[1d]))
            unless on (namespace, job, cluster_id) logkeel_log_info{log=~"topics/.*"}
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No logkeel daemon reports{{ with $labels.cluster_id }} on cluster {{ . }}{{ end }}.
          description: The backup may have stopped, and no other alert can tell.
          runbook_url: docs/alerts.md#logkeelmetricsabsent

      - alert: LogkeelDaemonDown
        expr: |
          up{job=~".*logkeel.*"} == 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The logkeel daemon at {{ $labels.instance }} does not answer.
          description: The backup depends on its peers, if it has any.
          runbook_url: docs/alerts.md#logkeeldaemondown

      - alert: LogkeelDaemonStale
        expr: |
          time() - logkeel_last_synced_timestamp_seconds > 60
          unless on (namespace, job, log) logkeel_topic_missing == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The logkeel daemon at {{ $labels.instance }} cannot back up {{ $labels.log }}.
          description: The backup depends on its peers, if it has any.
          runbook_url: docs/alerts.md#logkeeldaemonstale

      - alert: LogkeelTopicMissing
        # One replica may lack the right to see a topic that another backs up.
        expr: |
          min by (namespace, job, log) (logkeel_topic_missing) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The cluster does not list {{ $labels.log }}.
          description: The topic was deleted, was never made, or is hidden from logkeel's user.
          runbook_url: docs/alerts.md#logkeeltopicmissing

      - alert: LogkeelTopicUnprotected
        expr: |
          max by (namespace, job, log, reason) (logkeel_topic_unprotected) == 1
          unless on (namespace, job, log) logkeel_topic_missing == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: There is no fresh backup of {{ $labels.log }}.
          description: "The reason is {{ $labels.reason }}. `logkeel status` gives the fix."
          runbook_url: docs/alerts.md#logkeeltopicunprotected

      - alert: LogkeelPatternUnmatched
        expr: |
          max by (namespace, job, setting, pattern, glob) (logkeel_topics_pattern_unmatched) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The pattern {{ $labels.pattern }} in topics.{{ $labels.setting }} matches no topic.
          description: >-
            {{ with $labels.glob }}It is read as a glob, and not as a regular expression: write {{ . }}.
            {{ else }}It is misspelt, or logkeel's user may not see the topics.{{ end }}
          runbook_url: docs/alerts.md#logkeelpatternunmatched

      - alert: LogkeelTopicSearchStale
        # A topic that was never found has no series, so no rule about a log can miss it.
        expr: |
          time() - max by (namespace, job) (logkeel_topics_last_search_timestamp_seconds) > 600
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No logkeel daemon can list the cluster's topics.
          description: Topics that were not found before are not backed up.
          runbook_url: docs/alerts.md#logkeeltopicsearchstale

      - alert: LogkeelNoTopicSelected
        expr: |
          max by (namespace, job) (logkeel_topics_selected and logkeel_topics_last_search_timestamp_seconds > 0) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: logkeel is set to back up topics, and finds none.
          description: No topic matches, or logkeel's user may not see those that do.
          runbook_url: docs/alerts.md#logkeelnotopicselected

      - alert: LogkeelMetadataUnseen
        expr: |
          max by (namespace, job, subject, cause) (logkeel_metadata_unseen{cause=~"denied|unanswered"}) == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Polling cannot see the cluster's {{ $labels.subject }}.
          description: "Changes to them are not backed up. The cause is {{ $labels.cause }}; `logkeel status` gives the fix."
          runbook_url: docs/alerts.md#logkeelmetadataunseen

      - alert: LogkeelGap
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_unaccepted_gaps
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: The backup of {{ $labels.log }} has a gap.
          description: It lacks something for good. Find the cause, and then run `logkeel accept-gaps`.
          runbook_url: docs/alerts.md#logkeelgap

      - alert: LogkeelNewTimeline
        expr: |
          time() - max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () (
              logkeel_timeline_opened_timestamp_seconds and logkeel_timeline > 1
            )
          ) < 86400
        labels:
          severity: warning
        annotations:
          summary: The history of {{ $labels.log }} has started again.
          description: >-
            A new timeline was opened {{ humanizeDuration $value }} ago, because the source was wiped, re-created,
            rewound or restored. The earlier timelines are kept.
          runbook_url: docs/alerts.md#logkeelnewtimeline

      - alert: LogkeelSnapshotsStalled
        # Kafka takes a snapshot every hour. Before the first one, the timeline's age stands in for it.
        expr: |
          time() - max by (namespace, job, cluster_id, log) (
            logkeel_log_info{log!~"topics/.*"} * ignoring (cluster_id, exported_cluster_id) group_left () (
              logkeel_last_snapshot_timestamp_seconds > logkeel_timeline_opened_timestamp_seconds
              or logkeel_timeline_opened_timestamp_seconds
            )
          ) > 3 * 3600
          and
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_committed_offset
          ) - max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_snapshot_offset
          ) > 1000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.log }} log grows without snapshots.
          description: No snapshot has been stored for {{ humanizeDuration $value }}.
          runbook_url: docs/alerts.md#logkeelsnapshotsstalled

      - alert: LogkeelDiskChanged
        expr: |
          time() - max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_last_disk_change_timestamp_seconds > 0
          ) < 86400
        labels:
          severity: warning
        annotations:
          summary: A controller of cluster {{ $labels.cluster_id }} is on another disk.
          description: It has forgotten its votes and its copy of the log. Replace no other disk until it has caught up.
          runbook_url: docs/alerts.md#logkeeldiskchanged

      - alert: LogkeelSourceCorrupt
        # A damaged snapshot counts once, perhaps before the first scrape: increase() alone would miss that.
        expr: |
          increase(logkeel_errors_total{cause="source_corrupt"}[1h]) > 0
          or
          (logkeel_errors_total{cause="source_corrupt"} > 0 unless logkeel_errors_total offset 1h)
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} has read corrupt data from {{ $labels.log }}.
          description: It was not uploaded. The node's disk may be failing.
          runbook_url: docs/alerts.md#logkeelsourcecorrupt

      - alert: LogkeelObjectsDeleted
        # A repair takes seconds, so LogkeelObjectsMissing would never tell of the cause.
        expr: |
          time() - max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_last_deletion_timestamp_seconds > 0
          ) < 86400
        labels:
          severity: warning
        annotations:
          summary: Something has deleted from the backup of {{ $labels.log }}.
          description: It was noticed {{ humanizeDuration $value }} ago. The daemon puts back what the source still has.
          runbook_url: docs/alerts.md#logkeelobjectsdeleted

      - alert: LogkeelObjectsMissing
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_missing_offsets
          ) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Part of the backup of {{ $labels.log }} has vanished.
          description: "{{ $value }} offsets were stored and are gone. Something else deletes from the store."
          runbook_url: docs/alerts.md#logkeelobjectsmissing

      - alert: LogkeelObjectsDamaged
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_damaged_objects
          ) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The backup of {{ $labels.log }} holds unreadable objects.
          description: "Objects that fail their checksums: {{ $value }}."
          runbook_url: docs/alerts.md#logkeelobjectsdamaged

      - alert: LogkeelObjectsDisputed
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_disputed_objects
          ) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The backup of {{ $labels.log }} contradicts itself.
          description: "{{ $value }} objects hold different batches at the same offsets."
          runbook_url: docs/alerts.md#logkeelobjectsdisputed

      - alert: LogkeelReplayGuardFailed
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () (
              logkeel_replay_guard_offset and logkeel_replay_guard_failed == 1
            )
          )
        labels:
          severity: critical
        annotations:
          summary: The {{ $labels.log }} log does not replay cleanly.
          description: >-
            Replay fails, or disagrees with a snapshot, at offset {{ printf "%.0f" $value }}. Capture goes on, and
            pruning has stopped.
          runbook_url: docs/alerts.md#logkeelreplayguardfailed

      - alert: LogkeelVerificationFailed
        expr: |
          max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_verification_failed
          ) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The backup of {{ $labels.log }} has failed verification.
          description: Some points may not be restorable. `logkeel verify` says which.
          runbook_url: docs/alerts.md#logkeelverificationfailed

      - alert: LogkeelVerificationOverdue
        # Before the first success, the timeline's age stands in for it. An interval of 0 means turned off.
        expr: |
          time() - max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () (
              logkeel_last_verified_timestamp_seconds > logkeel_timeline_opened_timestamp_seconds
              or logkeel_timeline_opened_timestamp_seconds
            )
          ) > 2 * max by (namespace, job, cluster_id, log) (
            logkeel_log_info * ignoring (cluster_id, exported_cluster_id) group_left () logkeel_verification_interval_seconds > 0
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The backup of {{ $labels.log }} has not been verified for two intervals.
          description: Damage in the store would go unnoticed.
          runbook_url: docs/alerts.md#logkeelverificationoverdue

      - alert: LogkeelDrillFailed
        # The CronJob as kube-state-metrics sees it, and the systemd unit as the node exporter does.
        expr: |
          (
            kube_cronjob_status_last_schedule_time{cronjob=~".*logkeel.*-verify"}
            unless kube_cronjob_status_last_successful_time >= kube_cronjob_status_last_schedule_time
            unless kube_cronjob_status_active > 0
          )
          or
          node_systemd_unit_state{name="logkeel-verify.service", state="failed"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The scheduled verification and drill have failed.
          description: The log of {{ or $labels.cronjob $labels.name }} says why.
          runbook_url: docs/alerts.md#logkeeldrillfailed
