"""Progress on standard error: live bars on a terminal, and a few plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from patchwire import progress

from .output import escape_controls, print_messages

if TYPE_CHECKING:
    from rich.progress import Progress

_MIN_LOGGED_DURATION_S = 1.0  # a shorter task is not logged
_LOG_INTERVAL_S = 30.0


@dataclass
class _TaskState:
    description: str
    total: float | None
    completed: float = 0
    start_time: float = field(default_factory=time.monotonic)

    def add_progress(self, amount: float) -> None:
        self.completed += amount

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.start_time

    @property
    def elapsed_text(self) -> str:
        minutes, seconds = divmod(round(self.elapsed_s), 60)
        return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"

    def log_completion(self) -> None:
        if self.elapsed_s >= _MIN_LOGGED_DURATION_S:
            print_messages(f"{self.description}: done in {self.elapsed_text}")


@contextmanager
def log_progress(description: str, total: float | None) -> Iterator[progress.Advance]:
    task, finished = _TaskState(escape_controls(description), total), threading.Event()

    def log_periodically() -> None:
        if not finished.wait(_MIN_LOGGED_DURATION_S):
            print_messages(f"{task.description}...")
        while not finished.wait(_LOG_INTERVAL_S):
            completion = f"{min(task.completed / total, 1):.0%}" if total else "running"
            print_messages(f"{task.description}: {completion} after {task.elapsed_text}")

    logger = threading.Thread(target=log_periodically, daemon=True)
    logger.start()
    try:
        yield task.add_progress
    finally:
        finished.set()
        logger.join()
    task.log_completion()


class ProgressBars:
    """One live bar for each running task."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._lock = threading.Lock()

    def _start_display(self) -> Progress:
        from rich import progress as bars
        from rich.console import Console

        display = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=24),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )
        display.start()
        return display

    @contextmanager
    def __call__(self, description: str, total: float | None) -> Iterator[progress.Advance]:
        task = _TaskState(escape_controls(description), total)
        with self._lock:
            if not self._bars:
                self._bars = self._start_display()
            bars, task_id = self._bars, self._bars.add_task(task.description, total=total)
        try:
            yield lambda amount: bars.advance(task_id, amount)
        finally:
            with self._lock:
                bars.remove_task(task_id)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None
        task.log_completion()


def for_standard_error() -> progress.Display:
    return ProgressBars() if sys.stderr.isatty() else log_progress
