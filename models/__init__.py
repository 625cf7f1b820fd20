"""Stream clusterers with River's interface, useful without the service."""

# Lazy, so that reading a stored state does not load numba.
lazy from .art import ART1, FuzzyART
lazy from .categorical import CategoricalClusterer
lazy from .clusterer import PeakClusterer, TreeNode
lazy from .events import EventClusterer
lazy from .fields import FieldEncoder
lazy from .persistence.export import load
lazy from .quadratic import QuadraticNeurons
lazy from .registry import Change, Cluster
lazy from .sofm import SOFM, Peak
lazy from .tendency import TendencyReport, assess_tendency
lazy from .text import TemplateClusterer

__all__ = [
    "ART1",
    "SOFM",
    "CategoricalClusterer",
    "Change",
    "Cluster",
    "EventClusterer",
    "FieldEncoder",
    "FuzzyART",
    "Peak",
    "PeakClusterer",
    "QuadraticNeurons",
    "TemplateClusterer",
    "TendencyReport",
    "TreeNode",
    "assess_tendency",
    "load",
]
