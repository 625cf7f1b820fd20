"""`EventClusterer`: event types from keys and categories, modes within each type, and their descriptions."""

lazy from .clusterer import EventClusterer

__all__ = ["EventClusterer"]
