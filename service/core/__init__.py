"""The engine and its ports. Nothing here performs I/O or reads a clock."""
