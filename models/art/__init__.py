"""Adaptive resonance theory (ART) networks."""

lazy from .art1 import ART1
lazy from .fuzzy_art import FuzzyART

__all__ = ["ART1", "FuzzyART"]
