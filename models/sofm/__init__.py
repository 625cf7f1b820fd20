"""The self-organizing feature map (SOFM), and the peaks of its response."""

lazy from .model import SOFM
lazy from .peaks import Peak

__all__ = ["SOFM", "Peak"]
