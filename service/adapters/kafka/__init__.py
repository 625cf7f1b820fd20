"""A Kafka topic as a source and as a destination."""
