"""The HTML report."""

from .hardware import check_build_matches_model
from .page import is_report, write_report

__all__ = ["check_build_matches_model", "is_report", "write_report"]
