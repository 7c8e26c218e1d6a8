# The ledger on Kafka and PostgreSQL, on one Linux host. See docs/operations.md.
# Set POSTGRES_PASSWORD in .env. Every other ${VARIABLE:-default} below can be set there too.
name: cacheledger

x-confined: &confined
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-environment: &environment
  CACHELEDGER_HOME: /var/lib/cacheledger
  CACHELEDGER_DATABASE_URL: postgresql://ledger@postgres:5432/ledger
  CACHELEDGER_KAFKA_URL: &topic kafka://kafka:9092/cache-events?partitions=6&replication=1&retention=7d
  CACHELEDGER_STORAGE_URL: &storage ${STORAGE_URL:-/var/lib/cacheledger-storage}
  CACHELEDGER_TRINO_URL: &trino-url ${TRINO_URL:-}
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, for example from openssl rand -hex 24}

x-ledger: &ledger
  <<: *confined
  build: { context: ., target: ledger }
  user: "10001:10001"
  environment: *environment
  volumes:
    - home:/var/lib/cacheledger
    - journal:/var/lib/cacheledger/journal
    - storage:/var/lib/cacheledger-storage
  depends_on:
    migrate: { condition: service_completed_successfully }
    kafka: { condition: service_healthy }

x-patience: &patience
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  # One broker with no login, reachable only on the Compose network.
  # Engines on other hosts need a broker with TLS and a login, which this file does not set up.
  kafka:
    <<: *confined
    image: apache/kafka:4.4.0
    user: appuser
    environment:
      CLUSTER_ID: Y2FjaGVsZWRnZXItMDAwMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]

  postgres:
    <<: *confined
    image: postgres:17.6-bookworm
    user: postgres
    shm_size: 256m
    environment:
      POSTGRES_USER: ledger
      POSTGRES_DB: ledger
      POSTGRES_PASSWORD: *password
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432 # For the dashboard.
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *patience
      # Check over TCP: while the image initialises, it runs a temporary server on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ledger]

  # Upgrades the schema, creates the keys, and exits.
  # Use it to run any other command that needs the keys: docker compose run --rm migrate verify
  # To restore, start only postgres, on an empty volume, then: docker compose run --rm migrate restore FILE
  # If the storage volume survived, add --take-over-storage.
  migrate:
    <<: *ledger
    command: [init]
    restart: "no"
    volumes:
      - home:/var/lib/cacheledger
      - journal:/var/lib/cacheledger/journal
      - storage:/var/lib/cacheledger-storage
      - backups:/var/lib/cacheledger-backups
    depends_on:
      postgres: { condition: service_healthy }

  # Serves metrics and health checks on port 9464 of the Compose network.
  consumer:
    <<: *ledger
    command: [consume]
    deploy:
      replicas: ${CONSUMERS:-2}
    environment:
      <<: *environment
      CACHELEDGER_LISTEN: 0.0.0.0:9464
      CACHELEDGER_LOG_FORMAT: json
    stop_grace_period: 60s
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, &get "import sys, urllib.request as r; r.urlopen(sys.argv[1])", "http://127.0.0.1:9464/readyz"]

  # Copies the three keys that the pages need into the dashboard's home, and exits.
  # After you rotate a key, run: docker compose run --rm dashboard-keys
  dashboard-keys:
    <<: *ledger
    command: [keys, dashboard, --out, /var/lib/cacheledger-dashboard]
    restart: "no"
    volumes:
      - home:/var/lib/cacheledger
      - dashboard:/var/lib/cacheledger-dashboard

  # It can import usage, erase and seal packs. It has no key that signs a context or a control, and no Kafka.
  # Without a login it listens only on loopback, so it uses the host's network. On Docker Desktop, turn
  # host networking on. To open it to others, set both secrets and DASHBOARD_ADDRESS=0.0.0.0, and run:
  #   docker compose cp access.toml dashboard:/var/lib/cacheledger/
  dashboard:
    <<: *ledger
    command: [dashboard, --address, "${DASHBOARD_ADDRESS:-127.0.0.1}", --port, "${DASHBOARD_PORT:-8501}"]
    network_mode: host
    extra_hosts: ["seaweedfs=127.0.0.1", "trino=127.0.0.1"]
    environment:
      CACHELEDGER_HOME: /var/lib/cacheledger
      CACHELEDGER_DATABASE_URL: postgresql://ledger@127.0.0.1:${POSTGRES_PORT:-5432}/ledger
      CACHELEDGER_STORAGE_URL: *storage
      CACHELEDGER_TRINO_URL: *trino-url
      CACHELEDGER_CLIENT_SECRET: ${CACHELEDGER_CLIENT_SECRET:-}
      CACHELEDGER_COOKIE_SECRET: ${CACHELEDGER_COOKIE_SECRET:-}
      PGPASSWORD: *password
    volumes:
      - dashboard:/var/lib/cacheledger
      - journal:/var/lib/cacheledger/journal
      - storage:/var/lib/cacheledger-storage
    depends_on:
      dashboard-keys: { condition: service_completed_successfully }
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, *get, "http://127.0.0.1:${DASHBOARD_PORT:-8501}/_stcore/health"]

  # The HTTP API. It holds the keys, so that it can erase and import, and it always needs a token:
  #   docker compose run --rm migrate api-tokens issue NAME --right finance --all-entities --author YOU
  # To accept the provider's JWTs, or tokens that signed-in people issue, set both secrets and run:
  #   docker compose cp access.toml api:/var/lib/cacheledger/ && docker compose restart api
  api:
    <<: *ledger
    command: [api, --require-token, --address, 0.0.0.0, --port, "8600"]
    environment:
      <<: *environment
      CACHELEDGER_CLIENT_SECRET: ${CACHELEDGER_CLIENT_SECRET:-}
      CACHELEDGER_COOKIE_SECRET: ${CACHELEDGER_COOKIE_SECRET:-}
      CACHELEDGER_LOG_FORMAT: json
    ports:
      - 127.0.0.1:${API_PORT:-8600}:8600
    stop_grace_period: 60s
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, *get, "http://127.0.0.1:8600/readyz"]

  # Sends the generated demo through Kafka, and exits. The demo needs an empty ledger and cannot be removed,
  # so give it its own project: docker compose --project-name demo --profile demo up --build
  demo:
    <<: *ledger
    profiles: [demo]
    command: [demo, --no-serve]
    restart: "no"

  # The profile `lake` adds S3 and Trino. Before the first start, set these in .env. See docs/history.md.
  #   S3_SECRET_KEY=...   from openssl rand -hex 24
  #   STORAGE_URL=s3://ledger:${S3_SECRET_KEY}@ledger/main?endpoint=http://seaweedfs:8333
  #   TRINO_URL=http://trino:8080/ledger
  seaweedfs:
    <<: *confined
    profiles: [lake]
    image: chrislusf/seaweedfs:4.18
    user: seaweed
    entrypoint: [sh, -ec]
    # With no key, SeaweedFS would let anyone in. Only S3 is offered to the other services.
    command:
      - >-
        : "$${AWS_SECRET_ACCESS_KEY:?set S3_SECRET_KEY in .env}";
        exec weed server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.port=9333 -volume.port=8080
        -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false -filer -filer.port=8888
        -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ledger
      AWS_SECRET_ACCESS_KEY: &s3-secret ${S3_SECRET_KEY:-}
    ports:
      - 127.0.0.1:8333:8333 # For the dashboard.
    volumes:
      - seaweedfs:/data
    healthcheck:
      <<: *patience
      # It also creates the bucket.
      test:
        - CMD
        - sh
        - -ec
        - >-
          curl --fail --silent http://127.0.0.1:8333/healthz;
          curl --fail --silent http://127.0.0.1:8888/buckets/ledger/ ||
          curl --fail --silent --request POST http://127.0.0.1:8888/buckets/ledger/

  # It has no login, so whoever reaches it can read every entity's history.
  trino: &trino
    <<: *confined
    profiles: [lake]
    image: trinodb/trino:476
    user: trino
    environment: &trino-environment
      COORDINATOR: "true"
      PGPASSWORD: *password
      S3_SECRET_KEY: *s3-secret
    configs:
      - { source: trino, target: /etc/trino/config.properties }
      - { source: trino-catalog, target: /etc/trino/catalog/ledger.properties }
    ports:
      - 127.0.0.1:8080:8080 # For the dashboard.
    mem_limit: ${TRINO_MEMORY:-4g}
    depends_on:
      postgres: { condition: service_healthy }
      seaweedfs: { condition: service_healthy }
    healthcheck:
      <<: *patience
      start_period: 5m
      test: [CMD, /usr/lib/trino/bin/health-check]

  trino-worker:
    <<: *trino
    environment:
      <<: *trino-environment
      COORDINATOR: "false"
    ports: []
    deploy:
      replicas: ${TRINO_WORKERS:-1}

  # Writes the key file for the sglang service, which gets no other keys.
  engine-keys: &engine-keys
    <<: *ledger
    profiles: [gpu]
    command: [keys, engine, "${ENGINE:-gpu-1}", --out, /var/lib/cacheledger-engine/keys.json]
    restart: "no"
    volumes:
      - home:/var/lib/cacheledger
      - engine:/var/lib/cacheledger-engine

  # SGLang with the plugin, on one NVIDIA GPU, with no login. Its metrics are on port 9470 of the Compose
  # network. The entry script waits 15 s after the server exits, so that the tracker can report the stop.
  sglang: &engine
    <<: *confined
    profiles: [gpu]
    build: { context: ., target: engine }
    user: "10001:10001"
    command: [serve, --model-path, "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --host, 0.0.0.0, --port, "30000"]
    environment: &engine-environment
      CACHELEDGER_HOME: /var/lib/cacheledger-engine
      CACHELEDGER_ENGINE_KEYS: /var/lib/cacheledger-engine/keys.json
      CACHELEDGER_KAFKA_URL: *topic
      CACHELEDGER_ENGINE_LISTEN: 0.0.0.0:9470
      CACHELEDGER_MODE: ${ENGINE_MODE:-observe}
      CACHELEDGER_LOG_FORMAT: json
      HF_TOKEN: ${HF_TOKEN:-}
    ports:
      - 127.0.0.1:30000:30000
    volumes:
      - engine:/var/lib/cacheledger-engine
      - models:/home/cacheledger/.cache
    shm_size: 32g
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    depends_on:
      engine-keys: { condition: service_completed_successfully }
    stop_grace_period: 60s
    healthcheck:
      <<: *patience
      start_period: 15m
      test: [CMD, python3, -c, *get, "http://127.0.0.1:30000/health"]

  vllm-keys:
    <<: *engine-keys
    profiles: [vllm]
    command: [keys, engine, "${VLLM_ENGINE:-gpu-2}", --out, /var/lib/cacheledger-engine/keys.json]
    volumes:
      - home:/var/lib/cacheledger
      - vllm:/var/lib/cacheledger-engine

  # The same for vLLM, in the profile `vllm`. With ENGINE_MODE=enforce, the entry script adds the middleware
  # that stops vLLM if the plugin did not load. To run both profiles, give each its own GPU with `device_ids`.
  vllm:
    <<: *engine
    profiles: [vllm]
    build: { context: ., target: engine, args: { ENGINE_IMAGE: "vllm/vllm-openai:v0.35.0" } }
    command: [serve, "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --host, 0.0.0.0, --port, "8000", --enable-prompt-tokens-details]
    environment:
      <<: *engine-environment
      VLLM_NO_USAGE_STATS: "1"
      DO_NOT_TRACK: "1"
      VLLM_HOST_IP: 127.0.0.1 # For the traffic between its own processes.
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - vllm:/var/lib/cacheledger-engine
      - models:/home/cacheledger/.cache
    depends_on:
      vllm-keys: { condition: service_completed_successfully }
    healthcheck:
      <<: *patience
      start_period: 15m
      test: [CMD, python3, -c, *get, "http://127.0.0.1:8000/health"]

configs:
  trino:
    content: |
      coordinator=$${ENV:COORDINATOR}
      discovery.uri=http://trino:8080
      node-scheduler.include-coordinator=false
  trino-catalog:
    content: |
      connector.name=iceberg
      iceberg.security=read_only
      iceberg.catalog.type=jdbc
      iceberg.jdbc-catalog.catalog-name=cacheledger
      iceberg.jdbc-catalog.driver-class=org.postgresql.Driver
      iceberg.jdbc-catalog.connection-url=jdbc:postgresql://postgres:5432/ledger
      iceberg.jdbc-catalog.connection-user=ledger
      iceberg.jdbc-catalog.connection-password=$${ENV:PGPASSWORD}
      iceberg.jdbc-catalog.default-warehouse-dir=s3://ledger/unused
      fs.native-s3.enabled=true
      s3.endpoint=http://seaweedfs:8333
      s3.region=us-east-1
      s3.path-style-access=true
      s3.aws-access-key=ledger
      s3.aws-secret-key=$${ENV:S3_SECRET_KEY}

# Copy `backups`, `storage` or `seaweedfs`, and the keys in `home`, to another host.
# Put `journal` on different storage from `postgres`.
volumes:
  kafka:
  postgres:
  home:
  journal:
  storage:
  seaweedfs:
  backups:
  dashboard:
  engine:
  vllm:
  models:
