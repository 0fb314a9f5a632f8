# Alert rules for Prometheus. alerts.test.yml tests them: promtool test rules alerts.test.yml
groups:
  - name: attache
    rules:
      - alert: AttacheStoreDown
        expr: attache_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway {{ $labels.instance }} cannot write its store, and refuses calls."
      - alert: AttacheStoreSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(attache_store_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls at {{ $labels.instance }} wait over 100 ms for the store."
      - alert: AttacheAgentDown
        expr: max by (agent) (attache_agent_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No gateway can reach the agent {{ $labels.agent }}."
      - alert: AttacheReplicaDown
        expr: max by (agent, replica) (attache_replica_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.replica }} of {{ $labels.agent }} is down, and its tasks are unavailable."
      - alert: AttacheAgentFailing
        expr: |
          sum by (agent) (rate(attache_calls_total{outcome=~"UnavailableError|TimeoutError|InternalError|InvalidAgentResponseError|GatewayCredentialError"}[5m]))
            / sum by (agent) (rate(attache_calls_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.agent }} fail through no fault of their callers."
      - alert: AttacheSinkBehind
        expr: max by (sink) (attache_sink_lag_events) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} is over 1,000 events behind."
      - alert: AttachePushBacklog
        expr: max(attache_push_backlog_notifications) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1,000 push notifications wait for their webhooks."
      - alert: AttacheCardWaits
        expr: max(attache_pending_changes) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A changed card waits for approval; attache agent list shows which."
      - alert: AttacheUnreadableRecords
        expr: attache_unreadable_records > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gateway {{ $labels.instance }} cannot read some stored records; upgrade it."
