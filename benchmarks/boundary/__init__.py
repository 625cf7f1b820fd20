"""Trains the classifier that tells a boundary between two clusters from a cut through one."""
