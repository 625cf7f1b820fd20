"""Cluster tendency: hypothesis tests for whether a window of events has any cluster structure."""

from .assessment import assess_tendency
from .report import TendencyReport, VigilanceCurve

__all__ = ["TendencyReport", "VigilanceCurve", "assess_tendency"]
