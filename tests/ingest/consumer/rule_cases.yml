rule_files:
  - ../../../examples/prometheus/alerts.yml
  - ../../../examples/prometheus/objectives.yml
evaluation_interval: 1m

tests:
  - name: healthy, with an old gap, old drops and a replica that was retired long ago
    interval: 1m
    input_series:
      - {series: 'up{job="cacheledger-engine",instance="e"}', values: 1+0x20}
      - {series: 'cacheledger_consumer_ready{instance="a"}', values: 1+0x20}
      - {series: 'cacheledger_consumer_ready{instance="b"}', values: 0+0x20}
      - {series: 'cacheledger_consumer_lag_records{instance="a",partition="0"}', values: 3+0x20}
      - {series: 'cacheledger_consumer_controls_published_timestamp_seconds{instance="a"}', values: 0+60x20}
      - {series: 'cacheledger_consumer_controls_published_timestamp_seconds{instance="b"}', values: 0+0x20}
      - {series: 'cacheledger_ledger_surveyed_timestamp_seconds{instance="a"}', values: 0+60x20}
      - {series: 'cacheledger_ledger_missing_events{instance="a",engine="x"}', values: 7+0x20}
      - {series: 'cacheledger_ledger_replicas{instance="a",engine="x",state="silent"}', values: 1+0x20}
      - {series: 'cacheledger_ledger_received_timestamp_seconds{instance="a",engine="x"}', values: -90000+0x20}
      - {series: 'cacheledger_ledger_set_aside_records{instance="a"}', values: 0+0x20}
      - {series: 'cacheledger_ledger_recent_findings{code="c",verdict="prevented"}', values: 5+0x20}
      - {series: 'cacheledger_ledger_budget_used_ratio{target="all",period="month",unit="USD"}', values: 1+0x20}
      - {series: 'cacheledger_engine_info{instance="e",engine="x",replica="0"}', values: 1+0x20}
      - {series: 'cacheledger_engine_ready{instance="e"}', values: 1+0x20}
      - {series: 'cacheledger_engine_spool_bytes{instance="e"}', values: 10+0x20}
      - {series: 'cacheledger_engine_spool_limit_bytes{instance="e"}', values: 100+0x20}
      - {series: 'cacheledger_engine_events_total{instance="e"}', values: 0+1000x20}
      - {series: 'cacheledger_engine_dropped_events_total{instance="e",stage="spool"}', values: 4+0x20}
      - {series: 'cacheledger_engine_restrictions_total{instance="e",cause="secret"}', values: 0+5x20}
      - {series: 'cacheledger_engine_controls_status{instance="e",status="fresh"}', values: 1+0x20}
      - {series: 'cacheledger_engine_controls_status{instance="e",status="grace"}', values: 0+0x20}
      - {series: 'cacheledger_engine_prompt_tokens_total{instance="e"}', values: 0+120x20}
      - {series: 'cacheledger_engine_cached_tokens_total{instance="e"}', values: 0+30x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: engine:cacheledger_hits:ratio_rate5m
        eval_time: 20m
        exp_samples: [{labels: 'engine:cacheledger_hits:ratio_rate5m{engine="x"}', value: 0.25}]

  - name: every fault, with two consumers that report the same ledger
    interval: 1m
    input_series:
      - {series: 'up{job="cacheledger-engine",instance="f"}', values: 0+0x20}
      - {series: 'cacheledger_consumer_ready{instance="a"}', values: 0+0x20}
      - {series: 'cacheledger_consumer_lag_records{instance="a",partition="0"}', values: 5000+0x20}
      - {series: 'cacheledger_consumer_controls_published_timestamp_seconds{instance="a"}', values: 0+0x20}
      - {series: 'cacheledger_ledger_surveyed_timestamp_seconds{instance="a"}', values: 0+0x20}
      - {series: 'cacheledger_ledger_missing_events{instance="a",engine="x"}', values: 7+0x5 9+0x14}
      - {series: 'cacheledger_ledger_missing_events{instance="b",engine="x"}', values: 7+0x5 9+0x14}
      - {series: 'cacheledger_ledger_replicas{instance="a",engine="x",state="silent"}', values: 1+0x20}
      - {series: 'cacheledger_ledger_received_timestamp_seconds{instance="a",engine="x"}', values: 0+0x20}
      - {series: 'cacheledger_ledger_set_aside_records{instance="a"}', values: 2+0x20}
      - {series: 'cacheledger_ledger_recent_findings{instance="a",code="c",verdict="violation"}', values: 1+0x20}
      - {series: 'cacheledger_ledger_recent_findings{instance="b",code="c",verdict="violation"}', values: 1+0x20}
      - {series: 'cacheledger_ledger_budget_used_ratio{target="all",period="month",unit="USD"}', values: 1.1+0x20}
      - {series: 'cacheledger_engine_ready{instance="e"}', values: 0+0x20}
      - {series: 'cacheledger_engine_spool_bytes{instance="e"}', values: 60+0x20}
      - {series: 'cacheledger_engine_spool_limit_bytes{instance="e"}', values: 100+0x20}
      - {series: 'cacheledger_engine_events_total{instance="e"}', values: 0+1000x20}
      - {series: 'cacheledger_engine_dropped_events_total{instance="e",stage="spool"}', values: 0+2x20}
      - {series: 'cacheledger_engine_restrictions_total{instance="e",cause="stale_controls"}', values: 0+5x20}
      - {series: 'cacheledger_engine_controls_status{instance="e",status="stale"}', values: 1+0x20}
      - {series: 'cacheledger_engine_controls_status{instance="g",status="grace"}', values: 1+0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CacheledgerNoConsumerReady"}', value: 1}
          - {labels: '{alertname="CacheledgerTargetDown"}', value: 1}
          - {labels: '{alertname="CacheledgerConsumerBehind"}', value: 1}
          - {labels: '{alertname="CacheledgerControlsStale"}', value: 1}
          - {labels: '{alertname="CacheledgerSurveyStale"}', value: 1}
          - {labels: '{alertname="CacheledgerEngineNotSending"}', value: 1}
          - {labels: '{alertname="CacheledgerSpoolFilling"}', value: 1}
          - {labels: '{alertname="CacheledgerEngineDropping"}', value: 1}
          - {labels: '{alertname="CacheledgerEngineFailingClosed"}', value: 1}
          - {labels: '{alertname="CacheledgerEngineControlsUnconfirmed"}', value: 2}
          - {labels: '{alertname="CacheledgerGap"}', value: 1}
          - {labels: '{alertname="CacheledgerReplicaSilent"}', value: 1}
          - {labels: '{alertname="CacheledgerRecordsSetAside"}', value: 1}
          - {labels: '{alertname="CacheledgerViolation"}', value: 1}
          - {labels: '{alertname="CacheledgerBudgetOverspent"}', value: 1}
          - {labels: '{alertname="CacheledgerCompletenessAtRisk"}', value: 1}
          - {labels: '{alertname="CacheledgerFreshnessAtRisk"}', value: 1}

  - name: a hit rate that falls from 80% to 30%, beside projects that must not fire
    interval: 1m
    input_series:
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="falls"}'
        values: 0+60000x240
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="falls"}'
        values: 0+48000x195 9360000+18000x44
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="steady"}'
        values: 0+60000x240
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="steady"}'
        values: 0+48000x240
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="dips"}'
        values: 0+60000x240
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="dips"}'
        values: 0+48000x195 9360000+42000x44
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="quiet"}'
        values: 0+60x240
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="quiet"}'
        values: 0+48x195 9360+0x44
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="cold"}'
        values: 0+60000x240
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="cold"}'
        values: 0+3000x195 585000+0x44
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="restarted"}'
        values: 0+60000x215 0+60000x24
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="restarted"}'
        values: 0+48000x215 0+48000x24
      - series: 'cacheledger_engine_project_prompt_tokens_total{instance="e",entity="a",project="new"}'
        values: _x200 0+60000x40
      - series: 'cacheledger_engine_project_cached_tokens_total{instance="e",entity="a",project="new"}'
        values: _x200 0+0x40
    alert_rule_test:
      - {alertname: CacheledgerHitRateFalling, eval_time: 190m, exp_alerts: []}
      - alertname: CacheledgerHitRateFalling
        eval_time: 240m
        exp_alerts:
          - exp_labels: {severity: ticket, entity: a, project: falls}
            exp_annotations: {summary: The hit rate of a/falls fell to 30%. See `cacheledger report misses`.}
    promql_expr_test:
      - expr: count by (project) (ALERTS{alertname="CacheledgerHitRateFalling"})
        eval_time: 240m
        exp_samples: [{labels: '{project="falls"}', value: 1}]
