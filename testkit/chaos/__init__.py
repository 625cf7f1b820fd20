"""Injects faults into a run on real Kafka and Redis, and audits the result."""
