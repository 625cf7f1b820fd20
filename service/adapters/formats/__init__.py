"""Converts Avro, Protobuf and JSON Schema messages to the JSON that the core reads."""
