# All is well for an hour, and then everything goes wrong.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'attache_store_writable{instance="one"}'
        values: 1x60 0x200
      - series: 'attache_store_writable{instance="two"}'
        values: 1x260
      - series: 'attache_store_latency_seconds_bucket{instance="one", le="0.1"}'
        values: 0+10x60 600x200
      - series: 'attache_store_latency_seconds_bucket{instance="one", le="0.5"}'
        values: 0+10x260
      - series: 'attache_store_latency_seconds_bucket{instance="one", le="+Inf"}'
        values: 0+10x260
      - series: 'attache_agent_up{instance="one", agent="billing"}'
        values: 0x260
      - series: 'attache_agent_up{instance="two", agent="billing"}'
        values: 1x60 0x200
      - series: 'attache_replica_up{agent="billing", replica="http://b"}'
        values: 1x60 0x200
      - series: 'attache_calls_total{agent="billing", outcome="ok"}'
        values: 0+10x260
      - series: 'attache_calls_total{agent="billing", outcome="TaskNotFoundError"}'
        values: 0+10x260
      - series: 'attache_calls_total{agent="billing", outcome="TimeoutError"}'
        values: 0x60 0+5x200
      - series: 'attache_sink_lag_events{sink="https://logs"}'
        values: 50x60 2000x200
      - series: 'attache_push_backlog_notifications'
        values: 50x60 2000x200
      - series: 'attache_pending_changes'
        values: 0x60 1x200
      - series: 'attache_unreadable_records{instance="one"}'
        values: 0x60 1x200
    promql_expr_test:
      - {expr: ALERTS, eval_time: 59m, exp_samples: []}
    alert_rule_test:
      - alertname: AttacheStoreDown
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "one"}
            exp_annotations:
              summary: "The gateway one cannot write its store, and refuses calls."
      - alertname: AttacheStoreSlow
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "one"}
            exp_annotations:
              summary: "Calls at one wait over 100 ms for the store."
      - alertname: AttacheAgentDown
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: critical, agent: "billing"}
            exp_annotations:
              summary: "No gateway can reach the agent billing."
      - alertname: AttacheReplicaDown
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, agent: "billing", replica: "http://b"}
            exp_annotations:
              summary: "The replica http://b of billing is down, and its tasks are unavailable."
      - alertname: AttacheAgentFailing
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, agent: "billing"}
            exp_annotations:
              summary: "Over 5% of the calls to billing fail through no fault of their callers."
      - alertname: AttacheSinkBehind
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, sink: "https://logs"}
            exp_annotations:
              summary: "The sink https://logs is over 1,000 events behind."
      - alertname: AttachePushBacklog
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Over 1,000 push notifications wait for their webhooks."
      - alertname: AttacheCardWaits
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "A changed card waits for approval; attache agent list shows which."
      - alertname: AttacheUnreadableRecords
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "one"}
            exp_annotations:
              summary: "The gateway one cannot read some stored records; upgrade it."
