"""Formatting for error messages."""

from collections.abc import Sequence


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` for a message, and count the rest."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(name[:60] for name in names[:max_count]) + suffix
