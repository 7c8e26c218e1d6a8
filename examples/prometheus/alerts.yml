# Example alerts for one ledger; tune the thresholds. Every consumer reports the same cacheledger_ledger_* series,
# so aggregate those with max, never sum.
groups:
  - name: cacheledger-consumers
    rules:
      - alert: CacheledgerNoConsumerReady
        expr: absent(cacheledger_consumer_ready == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No consumer is reading events. /readyz or `cacheledger doctor` says why.
      - alert: CacheledgerTargetDown
        expr: up{job=~"cacheledger-(consumer|engine)"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: CacheledgerConsumerBehind
        expr: cacheledger_consumer_lag_records > 1000 or cacheledger_consumer_lag_bytes > 50e6
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is behind. Reports, budgets and exposure limits are late."
      - alert: CacheledgerControlsStale
        expr: time() - max(cacheledger_consumer_controls_published_timestamp_seconds) > 45
        for: 30s
        labels: {severity: page}
        annotations:
          summary: The controls are not being published, so enforcing engines stop caching after any grace period.
      - alert: CacheledgerSurveyStale
        expr: time() - max(cacheledger_ledger_surveyed_timestamp_seconds) > 600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The ledger's metrics are old, so the alerts on gaps, findings and budgets are blind.

  - name: cacheledger-engines
    rules:
      - alert: CacheledgerEngineNotSending
        expr: cacheledger_engine_ready == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Events wait on {{ $labels.instance }}. Its /readyz says why."
      - alert: CacheledgerSpoolFilling
        expr: cacheledger_engine_spool_bytes / cacheledger_engine_spool_limit_bytes > 0.5
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The spool of {{ $labels.instance }} is over half full. When it is full, events are lost."
      - alert: CacheledgerEngineDropping
        expr: increase(cacheledger_engine_dropped_events_total[10m]) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} is dropping events at its {{ $labels.stage }}."
      - alert: CacheledgerEngineFailingClosed
        expr: rate(cacheledger_engine_restrictions_total{cause=~"stale_controls|fault"}[5m]) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} serves requests uncached: {{ $labels.cause }}."
      - alert: CacheledgerEngineControlsUnconfirmed
        expr: cacheledger_engine_controls_status{status!="fresh"} == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: >-
            {{ $labels.instance }} {{ if eq $labels.status "grace" }}caches under its last known controls, and gets no
            new kill switch, purge or revocation{{ else }}has turned caching off{{ end }}.
      - alert: CacheledgerHitRateFalling
        # Under 70% of the project's own rate in the six hours that ended an hour ago. Projects that send under 10
        # prompt tokens a second, or that hit under 10% anyway, are left out.
        expr: >
          sum by (entity, project) (rate(cacheledger_engine_project_cached_tokens_total[15m]))
            / (sum by (entity, project) (rate(cacheledger_engine_project_prompt_tokens_total[15m])) > 10)
          < 0.7 * (
            sum by (entity, project) (rate(cacheledger_engine_project_cached_tokens_total[6h] offset 1h))
              / sum by (entity, project) (rate(cacheledger_engine_project_prompt_tokens_total[6h] offset 1h))
            > 0.1
          )
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: >-
            The hit rate of {{ $labels.entity }}/{{ $labels.project }} fell to {{ $value | humanizePercentage }}.
            See `cacheledger report misses`.

  - name: cacheledger-ledger
    rules:
      - alert: CacheledgerGap
        # Old gaps stay in this metric until they close, so alert only when it grows.
        expr: >
          max by (engine) (
            cacheledger_ledger_missing_events - min_over_time(cacheledger_ledger_missing_events[1h])
          ) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Events of {{ $labels.engine }} did not arrive. See `cacheledger report coverage`."
      - alert: CacheledgerReplicaSilent
        expr: >
          max by (engine) (cacheledger_ledger_replicas{state="silent"}) > 0
          and time() - max by (engine) (cacheledger_ledger_received_timestamp_seconds) < 86400
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A replica of {{ $labels.engine }} is silent, and did not report a stop."
      - alert: CacheledgerRecordsSetAside
        expr: max(cacheledger_ledger_set_aside_records) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Some records became dead letters. See `cacheledger set-aside list`.
      - alert: CacheledgerViolation
        expr: max by (code) (cacheledger_ledger_recent_findings{verdict="violation"}) > 0
        labels: {severity: page}
        annotations:
          summary: "Policy was broken: {{ $labels.code }}. See `cacheledger report findings`."
      - alert: CacheledgerBudgetOverspent
        expr: max by (target, period, unit) (cacheledger_ledger_budget_used_ratio) > 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.target }} is over its budget for the {{ $labels.period }}."
