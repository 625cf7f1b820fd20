"""What the tests and the benchmarks share: real servers, generated data and fault injection."""
