"""Every source, destination and store: Kafka, Redis, SQLite, files and webhooks."""
