"""Unbounded proofs of safety properties, for all input sequences.

The model checker is ABC's property-directed reachability, which comes inside Yosys.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from amaranth import ClockDomain, Module, Mux, Signal, Value
from amaranth.back import rtlil

from patchwire.errors import ToolError
from patchwire.hw.tools.runner import run_yosys

_TIMEOUT_S = 600
_GATE = "module gate(input a, b, output y); assign y = a & b; endmodule"


class Proof:
    """A test bench whose free inputs take every value in every cycle, from power-up."""

    def __init__(self) -> None:
        self.m = Module()
        self.m.domains.sync = self._domain = ClockDomain("sync", reset_less=True)
        self._free_inputs: list[Signal] = []
        self._assertions: list[tuple[str, Signal]] = []

    def create_free_input(self, width: int = 1) -> Signal:
        self._free_inputs.append(Signal(width, name=f"free{len(self._free_inputs)}"))
        return self._free_inputs[-1]

    def assert_never(self, name: str, condition: Value) -> None:
        self._assertions.append((name, flag := Signal(name=f"assertion{len(self._assertions)}")))
        self.m.d.comb += flag.eq(Value.cast(condition).any())

    def delay_value(self, value: Value) -> Signal:
        delayed = Signal(len(Value.cast(value)))
        self.m.d.sync += delayed.eq(value)
        return delayed

    def drive_stream(self, stream: Any) -> Value:
        """Drive ``stream`` with any legal sequence. Return its transfer condition."""
        payload = Value.cast(stream.payload)
        waiting = self.delay_value(stream.valid & ~stream.ready)
        self.m.d.comb += [
            stream.valid.eq(waiting | self.create_free_input()),
            payload.eq(
                Mux(waiting, self.delay_value(payload), self.create_free_input(len(payload)))
            ),
        ]
        return stream.valid & stream.ready

    def consume_stream(self, stream: Any) -> Value:
        """Stall ``stream`` arbitrarily and assert its protocol. Return its transfer condition."""
        self.m.d.comb += stream.ready.eq(self.create_free_input())
        payload = Value.cast(stream.payload)
        waiting = self.delay_value(stream.valid & ~stream.ready)
        self.assert_never("withdrawn", waiting & ~stream.valid)
        self.assert_never("changed while stalled", waiting & (payload != self.delay_value(payload)))
        return stream.valid & stream.ready

    def assert_progress_within(self, cycles: int, waiting: Value, progress: Value) -> None:
        """Assert that ``progress`` occurs before ``waiting`` has been high for ``cycles``."""
        wait_cycles = Signal(range(cycles + 1))
        self.m.d.sync += wait_cycles.eq(Mux(progress, 0, wait_cycles + waiting))
        self.assert_never("deadlock", wait_cycles == cycles)

    def assert_in_order(
        self,
        input_transfer: Value,
        input_data: Value,
        output_transfer: Value,
        output_data: Value,
        max_in_flight: int,
    ) -> Signal:
        """Assert that each input is output once and in order. Return the count in flight.

        One nondeterministically selected item is tracked, which covers all of them.
        """
        m = self.m
        in_flight = Signal(range(max_in_flight + 2))
        items_ahead = Signal(range(max_in_flight + 2))
        is_tracking, item = Signal(), Signal(len(Value.cast(input_data)))
        m.d.sync += in_flight.eq(in_flight + input_transfer - output_transfer)
        with m.If(~is_tracking):
            m.d.sync += [
                is_tracking.eq(input_transfer & self.create_free_input()),
                item.eq(input_data),
                items_ahead.eq(in_flight - output_transfer),
            ]
        with m.Elif(output_transfer):
            m.d.sync += [is_tracking.eq(items_ahead != 0), items_ahead.eq(items_ahead - 1)]
        self.assert_never("lost", in_flight > max_in_flight)
        self.assert_never("duplicated", output_transfer & (in_flight == 0))
        self.assert_never(
            "wrong or out of order",
            is_tracking & output_transfer & (items_ahead == 0) & (output_data != item),
        )
        return in_flight

    def find_violation(self) -> str | None:
        """Return the name of an assertion that can fail, or ``None`` if all are proved."""
        ports = [self._domain.clk, *self._free_inputs, *(flag for _, flag in self._assertions)]
        checker = f"read_aiger bench.aig; strash; pdr -T {_TIMEOUT_S}; write_status status"
        script = [
            *("read_rtlil bench.il", "prep -flatten", "memory_map", "opt -keepdc", "techmap"),
            *("dffunmap", "setundef -zero", "aigmap", "opt_clean"),
            "write_aiger -zinit -map ports bench.aig",
            *(
                "design -reset",
                "read_verilog -noopt gate.v",
                "techmap",
                "abc -lut 2 -script checker.abc",
            ),
        ]
        with tempfile.TemporaryDirectory(prefix="patchwire-") as directory_name:
            directory = Path(directory_name)
            (directory / "bench.il").write_text(rtlil.convert(self.m, ports=ports, emit_src=False))
            # Yosys runs ABC only to map logic, so it is given a dummy gate to pass through.
            (directory / "gate.v").write_text(_GATE)
            (directory / "checker.abc").write_text(f"strash; &get -n; {checker}; &put; if -K 2\n")
            run_yosys(script, directory)
            status = (directory / "status").read_text().split()
            outputs = dict(
                re.findall(r"output (\d+) 0 assertion(\d+)", (directory / "ports").read_text())
            )
        if status[0] not in ("snl_SAT", "snl_UNSAT"):
            raise ToolError(f"The model checker gave no result: {' '.join(status)}")
        return self._assertions[int(outputs[status[3]])][0] if status[0] == "snl_SAT" else None
