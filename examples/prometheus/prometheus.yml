# A consumer with --listen 9464, and an engine of two replicas with CACHELEDGER_ENGINE_LISTEN=9470.
# The rules rely on these two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - objectives.yml

scrape_configs:
  - job_name: cacheledger-consumer
    static_configs:
      - targets: ["127.0.0.1:9464"]
  - job_name: cacheledger-engine
    static_configs:
      - targets: ["127.0.0.1:9470", "127.0.0.1:9471"]
