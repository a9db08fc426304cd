# Three zones on one machine, for trying failures by hand. It needs about 8 GB of memory.
# Not run by this project's tests, which start the same servers from their jars: see docs/zones.md.
#
#     RILLFOLD_API_KEY=... RILLFOLD_CLUSTER_SECRET=... docker compose up
#     docker compose stop cassandra-a kafka-a rillfold-a      # lose a zone

x-cassandra: &cassandra
  image: cassandra:5.0
  healthcheck:
    test: [CMD, cqlsh, -e, "SELECT now() FROM system.local"]
    interval: 10s
    timeout: 10s
    start_period: 5m

x-cassandra-settings: &cassandra-settings
  CASSANDRA_SEEDS: cassandra-a,cassandra-b
  CASSANDRA_ENDPOINT_SNITCH: GossipingPropertyFileSnitch
  CASSANDRA_DC: main
  MAX_HEAP_SIZE: 1G

x-kafka: &kafka
  image: apache/kafka:4.1.0

x-kafka-settings: &kafka-settings
  CLUSTER_ID: cmlsbGZvbGQtY29tcG9zZQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-a:9093,2@kafka-b:9093,3@kafka-c:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_HEAP_OPTS: -Xmx512m

x-rillfold: &rillfold
  build: .
  restart: unless-stopped
  depends_on:
    cassandra-c: {condition: service_healthy}
    kafka-a: {condition: service_started}
    kafka-b: {condition: service_started}
    kafka-c: {condition: service_started}

x-rillfold-settings: &rillfold-settings
  RILLFOLD_STORE: cassandra://cassandra-a,cassandra-b,cassandra-c/rillfold
  RILLFOLD_LOG: kafka://kafka-a:9092,kafka-b:9092,kafka-c:9092
  RILLFOLD_API_KEY: ${RILLFOLD_API_KEY:?choose a key for clients}
  RILLFOLD_CLUSTER_SECRET: ${RILLFOLD_CLUSTER_SECRET:?choose a secret for the servers}
  RILLFOLD_GOSSIP: 0.0.0.0:8303
  RILLFOLD_JOIN: rillfold-a:8303,rillfold-b:8303,rillfold-c:8303

services:
  # Cassandra nodes join one at a time.
  cassandra-a:
    <<: *cassandra
    environment: {<<: *cassandra-settings, CASSANDRA_RACK: a}
    volumes: [cassandra-a:/var/lib/cassandra]
  cassandra-b:
    <<: *cassandra
    environment: {<<: *cassandra-settings, CASSANDRA_RACK: b}
    volumes: [cassandra-b:/var/lib/cassandra]
    depends_on: {cassandra-a: {condition: service_healthy}}
  cassandra-c:
    <<: *cassandra
    environment: {<<: *cassandra-settings, CASSANDRA_RACK: c}
    volumes: [cassandra-c:/var/lib/cassandra]
    depends_on: {cassandra-b: {condition: service_healthy}}

  kafka-a:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: 1
      KAFKA_BROKER_RACK: a
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka-a:9092
    volumes: [kafka-a:/var/lib/kafka/data]
  kafka-b:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: 2
      KAFKA_BROKER_RACK: b
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka-b:9092
    volumes: [kafka-b:/var/lib/kafka/data]
  kafka-c:
    <<: *kafka
    environment:
      <<: *kafka-settings
      KAFKA_NODE_ID: 3
      KAFKA_BROKER_RACK: c
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka-c:9092
    volumes: [kafka-c:/var/lib/kafka/data]

  rillfold-a:
    <<: *rillfold
    environment: {<<: *rillfold-settings, RILLFOLD_ADVERTISE: "rillfold-a:8303", RILLFOLD_ZONE: a}
    ports: ["127.0.0.1:8302:8302"]
  rillfold-b:
    <<: *rillfold
    environment: {<<: *rillfold-settings, RILLFOLD_ADVERTISE: "rillfold-b:8303", RILLFOLD_ZONE: b}
    ports: ["127.0.0.1:8312:8302"]
  rillfold-c:
    <<: *rillfold
    environment: {<<: *rillfold-settings, RILLFOLD_ADVERTISE: "rillfold-c:8303", RILLFOLD_ZONE: c}
    ports: ["127.0.0.1:8322:8302"]

volumes:
  cassandra-a:
  cassandra-b:
  cassandra-c:
  kafka-a:
  kafka-b:
  kafka-c:
