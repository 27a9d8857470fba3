"""Searches recipes for the trade-off between accuracy, size and speed on one board."""

from .search import Exploration, explore
from .trials import DesignEstimate, Point, Trial

__all__ = ["DesignEstimate", "Exploration", "Point", "Trial", "explore"]
