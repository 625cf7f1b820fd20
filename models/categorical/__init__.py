"""Clustering of categories, flags and tags: a latent class model, initialized by ART1."""

from .model import CategoricalClusterer

__all__ = ["CategoricalClusterer"]
