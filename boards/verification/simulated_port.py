"""A transport to the UART pins of a simulated netlist."""

from typing import override

import numpy as np

from patchwire.boards.board import Board
from patchwire.boards.link.host.transport import SimulatedTransport
from patchwire.boards.link.protocol import BITS_PER_BYTE
from patchwire.errors import VerificationError

from .graph import Graph
from .netlist import Pad
from .simulator import Simulator
from .simulator_kernel import run_until

_STEP_BYTES = 16  # byte times that pass between two checks for received bytes
_LOCK_TIME_S = 1e-6
_POWER_UP_TIME_S = 100e-6  # covers the PLL's lock and the reset that follows it


class SimulatedPort(SimulatedTransport):
    def __init__(self, graph: Graph, board: Board) -> None:
        sites = {cell.site for cell in graph.cells if isinstance(cell, Pad)}
        if missing := {board.clock.site, board.rx.site, board.tx.site} - sites:
            raise VerificationError(f"pin {min(missing)} of {board.name} is not connected")
        super().__init__("bitstream", board.baud)
        self.simulator = Simulator(graph, board.clock.site, board.oscillator_mhz * 1e6)
        self._rx_net, self._tx_net = (self.simulator.pad_nets[p.site] for p in (board.rx, board.tx))
        self._rx_idle_s = 0.0
        self._rx_edges_s = self._tx_edges_s = np.empty(0)  # not yet applied; not yet decoded
        # A board's clock bounds the number of edges in one step.
        step_s = _STEP_BYTES * BITS_PER_BYTE / self.baudrate
        self._probe_times_s = np.empty(int(2 * step_s * board.oscillator_mhz * 1e6) + 2)
        nets = [self._rx_net] * (not board.rx.inverted) + self.simulator.lock_nets
        self._run_simulator(
            _POWER_UP_TIME_S, np.full(len(nets), _LOCK_TIME_S), np.array(nets, np.int64)
        )
        if self.simulator.state.levels[self._tx_net] == board.tx.inverted:
            raise VerificationError(f"pin {board.tx.site} is not at the UART's idle level")

    @override
    def write(self, data: bytes) -> None:
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").reshape(-1, 8)
        levels = np.pad(bits, ((0, 0), (1, 1)), constant_values=(0, 1)).ravel()
        start_s = max(self._rx_idle_s, self._time_s)
        edges_s = start_s + np.flatnonzero(np.diff(levels, prepend=1)) / self.baudrate
        self._rx_edges_s = np.concatenate([self._rx_edges_s, edges_s])
        self._rx_idle_s = start_s + len(levels) / self.baudrate

    @override
    def close(self) -> None:
        pass

    def _run_simulator(
        self, end_s: float, input_times_s: np.ndarray, input_nets: np.ndarray
    ) -> np.ndarray:
        """Return the times of the edges on the TX pin."""
        state, self._time_s = self.simulator.state, end_s
        count = run_until(
            state, end_s, input_times_s, input_nets, self._tx_net, self._probe_times_s
        )
        return self._probe_times_s[:count]

    @override
    def _advance_time(self, deadline_s: float) -> None:
        end_s = min(deadline_s, self._time_s + _STEP_BYTES * BITS_PER_BYTE / self.baudrate)
        due_s, self._rx_edges_s = np.split(self._rx_edges_s, [self._rx_edges_s.searchsorted(end_s)])
        tx_edges_s = self._run_simulator(end_s, due_s, np.full(len(due_s), self._rx_net))
        self._tx_edges_s = np.concatenate([self._tx_edges_s, tx_edges_s])
        self._decode_bytes()

    def _decode_bytes(self) -> None:
        """Sample the middle of each bit. The line is idle before the first undecoded edge."""
        sample_offsets_s = (np.arange(1, BITS_PER_BYTE) + 0.5) / self.baudrate
        edges_s = self._tx_edges_s
        while len(edges_s) and edges_s[0] + sample_offsets_s[-1] < self._time_s:
            *counts, stop_count = edges_s.searchsorted(edges_s[0] + sample_offsets_s).tolist()
            if stop_count % 2 == 0:
                self._received_bytes.append(
                    sum((~count & 1) << bit for bit, count in enumerate(counts))
                )
            elif stop_count == len(edges_s):  # a framing error, and the line is still low
                break
            edges_s = edges_s[stop_count + stop_count % 2 :]
        self._tx_edges_s = edges_s
