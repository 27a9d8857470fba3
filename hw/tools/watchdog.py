"""Terminates a child process when its parent exits, which a killed parent cannot do."""

import os
import threading
import time

_POLL_INTERVAL_S = 0.1


def exit_with_parent(parent_pid: int) -> None:
    """Start a thread that exits this process once ``parent_pid`` is no longer its parent."""

    def wait_and_exit() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_S)
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
