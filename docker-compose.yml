# Kafka, Redis, Drumlin and a producer of the demo's payments.
#
#     DRUMLIN_TOKEN=choose-a-token docker compose up --build
#
# The dashboard is at http://127.0.0.1:8080 and asks for that token. Without one, a random token
# is made at each start; `docker compose exec drumlin cat token` shows it.

name: drumlin

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  topics:
    image: apache/kafka:4.4.0
    command:
      - sh
      - -ec
      - |
        for topic in events assignments reports; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic $$topic --partitions 6
        done
    depends_on:
      kafka: { condition: service_healthy }

  redis:
    image: redis:8-alpine
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
    restart: unless-stopped

  drumlin:
    build: .
    entrypoint:
      - sh
      - -ec
      - |
        if [ -z "$$DRUMLIN_TOKEN" ]; then
          export DRUMLIN_TOKEN=$$(python -c 'import secrets; print(secrets.token_urlsafe())')
          (umask 077; echo "$$DRUMLIN_TOKEN" > token)
        fi
        exec drumlin "$$@"
      - entrypoint
    command:
      - run
      - kafka://kafka:19092/events
      - --name=payments
      - --state=redis://redis:6379/0
      - --assignments=kafka://kafka:19092/assignments
      - --reports=kafka://kafka:19092/reports
      - --report-every=5s
      - --http=0.0.0.0:8080
    environment:
      DRUMLIN_TOKEN: ${DRUMLIN_TOKEN:-}
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      start_period: 20s
    depends_on:
      topics: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    stop_grace_period: 30s
    restart: unless-stopped

  producer:
    build: .
    entrypoint: [python, /opt/drumlin/examples/produce_demo.py]
    command: ["kafka:19092", events]
    init: true
    depends_on:
      drumlin: { condition: service_healthy }
    restart: unless-stopped

volumes:
  kafka:
  redis:
