"""Quadratic neurons: one hyperellipsoid for each cluster."""

lazy from .model import QuadraticNeurons

__all__ = ["QuadraticNeurons"]
