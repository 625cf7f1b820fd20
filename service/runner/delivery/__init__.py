"""Output encoding, and at-least-once delivery through a transactional outbox. Destinations are adapters."""
