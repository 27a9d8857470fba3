"""Progress reporting. Nothing is shown unless a display is installed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

type Advance = Callable[[float], None]
type Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_displays: list[Display] = []


@contextmanager
def track_task(description: str, total: float | None = None) -> Iterator[Advance]:
    """Report a long task. Yield a callback that takes each completed amount of ``total``."""
    if not _displays:
        yield lambda amount: None
        return
    with _displays[-1](description, total) as advance:
        yield advance


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    """Send every task that starts inside this block to ``display``."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()
