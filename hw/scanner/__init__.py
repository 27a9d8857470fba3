"""A sliding-window detector that scans whole frames on the chip and outputs only detections."""

from .plan import ScanPlan
from .planner import plan_scanner
from .scanner import Scanner

__all__ = ["ScanPlan", "Scanner", "plan_scanner"]
