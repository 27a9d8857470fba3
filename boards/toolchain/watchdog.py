"""Kills a tool that computes for too long without a sign of progress."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

_POLL_INTERVAL_S = 1.0


class Watchdog:
    """Monitors this process's children that run in ``directory``, inside a ``with`` block.

    It counts their CPU time, so that a busy or suspended machine does not change a build's result.
    The timeout applies from the first :meth:`restart_timer`; a tool may compile itself before.
    """

    def __init__(self, directory: Path) -> None:
        self.expired = False
        self._directory = directory.resolve()
        self._timeout_s: float | None = None
        self._restarted, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._poll_children, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._thread.join()

    def restart_timer(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._restarted.set()

    def _poll_children(self) -> None:
        start_s = 0.0
        while not self._stopped.wait(_POLL_INTERVAL_S):
            for child in psutil.Process().children():
                with suppress(psutil.Error):  # it may have exited
                    if self._timeout_s is None or Path(child.cwd()) != self._directory:
                        continue
                    cpu_s = sum(child.cpu_times()[:2])
                    if self._restarted.is_set():
                        self._restarted.clear()
                        start_s = cpu_s
                    elif cpu_s - start_s > self._timeout_s:
                        self.expired = True
                        child.kill()
