"""A transport wrapper that injects byte errors."""

from typing import Any

import numpy as np

from patchwire.boards.link.host.transport import Transport


class NoisyLine:
    """Drops, changes or inserts a byte with probability ``error_rate``, in both directions."""

    def __init__(self, transport: Transport, error_rate: float, seed: int = 0) -> None:
        self._transport, self.error_rate, self._rng = (
            transport,
            error_rate,
            np.random.default_rng(seed),
        )
        self.tx_error_count = self.rx_error_count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        data, count = self._inject_errors(data)
        self.tx_error_count += count
        self._transport.write(data)

    def read(self, size: int = 1) -> bytes:
        data, count = self._inject_errors(self._transport.read(size))
        self.rx_error_count += count
        return data

    def _inject_errors(self, data: bytes) -> tuple[bytes, int]:
        rng, corrupted = self._rng, bytearray(data)
        offsets = np.flatnonzero(rng.random(len(data)) < self.error_rate)
        for offset in offsets[::-1]:
            wrong_byte = data[offset] ^ int(rng.integers(1, 256))
            corrupted[offset : offset + 1] = [[], [wrong_byte], [wrong_byte, data[offset]]][
                rng.integers(3)
            ]
        return bytes(corrupted), len(offsets)
