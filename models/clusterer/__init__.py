"""`PeakClusterer`: the map proposes, the neurons fit, valley tests decide, and the result is a tree."""

from .cut_options import CutOptions
from .model import PeakClusterer
from .tree import TreeNode

__all__ = ["CutOptions", "PeakClusterer", "TreeNode"]
