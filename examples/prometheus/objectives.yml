# Example objectives, each over 30 days. An alert fires when the last hour and the last five minutes both
# burn the error budget at 14.4 times the sustainable rate, which uses 2% of it in an hour.
groups:
  - name: cacheledger-completeness # 99.99% of events are reported
    rules:
      - record: cacheledger:dropped:ratio_rate5m
        expr: sum(rate(cacheledger_engine_dropped_events_total[5m])) / sum(rate(cacheledger_engine_events_total[5m]))
      - record: cacheledger:dropped:ratio_rate1h
        expr: sum(rate(cacheledger_engine_dropped_events_total[1h])) / sum(rate(cacheledger_engine_events_total[1h]))
      - alert: CacheledgerCompletenessAtRisk
        expr: cacheledger:dropped:ratio_rate1h > 14.4 * 0.0001 and cacheledger:dropped:ratio_rate5m > 14.4 * 0.0001
        labels: {severity: page}
        annotations:
          summary: Events are being dropped too fast for 99.99% to be reported.

  - name: cacheledger-freshness # 99.5% of the time, a consumer is ready, and none is over 1,000 records or 50 MB behind
    rules:
      - record: cacheledger:stale:bool
        expr: >
          absent(cacheledger_consumer_ready == 1)
          or clamp_max(count(cacheledger_consumer_lag_records > 1000 or cacheledger_consumer_lag_bytes > 50e6), 1)
          or vector(0)
      - alert: CacheledgerFreshnessAtRisk
        expr: >
          avg_over_time(cacheledger:stale:bool[1h]) > 14.4 * 0.005
          and avg_over_time(cacheledger:stale:bool[5m]) > 14.4 * 0.005
        for: 10m # with little history, one consumer start-up would otherwise fire this
        labels: {severity: page}
        annotations:
          summary: The ledger is late too often to be fresh 99.5% of the time.

  - name: cacheledger-hit-rate # no objective: the right rate depends on the traffic
    rules:
      - record: engine:cacheledger_hits:ratio_rate5m
        expr: >
          sum by (engine) (
            rate(cacheledger_engine_cached_tokens_total[5m]) * on (instance) group_left (engine) cacheledger_engine_info
          ) / sum by (engine) (
            rate(cacheledger_engine_prompt_tokens_total[5m]) * on (instance) group_left (engine) cacheledger_engine_info
          )
