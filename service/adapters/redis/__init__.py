"""Redis as a store, and a Redis stream as a source and as a destination."""
