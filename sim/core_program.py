"""An exported device under Verilator, as a program that takes images and returns output beats."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from patchwire.boards.board import Board
from patchwire.boards.device import Device
from patchwire.boards.toolchain.netlist import synthesise_simulation_sources
from patchwire.errors import HardwareError, ToolError
from patchwire.hw.export import core_verilog
from patchwire.hw.plan import Plan
from patchwire.hw.stream_format import ceil_div
from patchwire.model.subpipeline import Subpipeline
from patchwire.progress import track_task

from .verilator import Source, compile_program

# After the last result, the simulation continues for at most this long to detect extra beats.
_MAX_DRAIN_CYCLES = 100_000


@dataclass(frozen=True, eq=False)
class StreamOutput:
    data: np.ndarray  # (beats, bytes)
    last_indices: np.ndarray  # of the beats with tlast
    cycles: np.ndarray  # of those beats
    probes: np.ndarray | None = None  # (cycles, bytes)


class StreamProgram:
    """Runs the exported module of ``device``.

    With a ``board`` it uses that chip's blocks, and with ``netlist`` it is synthesised first.
    ``probes``, for a core only, records the output of every unit.
    """

    def __init__(
        self,
        device: Device,
        board: Board | None = None,
        netlist: bool = False,
        probes: bool = False,
        trace: bool = False,
        optimise: int = 1,
    ) -> None:
        self._device = device
        self._probe_bytes = ceil_div(device.plan.probe_bits, 8) if probes else 0
        platform = board.primitives if board else None
        with track_task("Writing the Verilog"):
            verilog = (
                core_verilog(device.plan, platform, probes=True)
                if probes
                else device.generate_verilog(platform)
            )
        sources: list[Source] = [verilog, *(board.simulation_models if board else ())]
        if netlist:
            assert board
            sources = synthesise_simulation_sources(verilog, device.module_name, board)
        cpp_source = (
            f"#define LOADABLE {device.parameters.loadable:d}\n#define PROBES {probes:d}\n"
        ) + Path(__file__).with_name("core_loop.cpp").read_text(encoding="utf-8")
        self._executable = compile_program(
            sources, device.module_name, cpp_source, trace=trace, optimise=optimise
        )
        self._weights = _encode_weights(device.classifier_plan)

    def run_images(
        self,
        images: np.ndarray,
        gap_percent: int = 0,
        stall_percent: int = 0,
        waveform: Path | None = None,
    ) -> StreamOutput:
        """The percentages are of cycles in which the input idles and the output stalls."""
        sizes, output_bytes = self._device.stream_sizes, self._device.stream_sizes.bits_out // 8
        timeout_cycles = 2 * self._device.plan.latency * 100 // (100 - gap_percent)
        timeout_cycles += 1000 * bool(gap_percent or stall_percent)
        word_count, word_bytes, weight_data = self._weights
        arguments = [
            *(len(images), sizes.beats_in, sizes.bits_in // 8, sizes.beats_out, output_bytes),
            *(timeout_cycles, min(timeout_cycles, _MAX_DRAIN_CYCLES), gap_percent, stall_percent),
            *(word_count, word_bytes, self._probe_bytes),
        ]
        with tempfile.TemporaryDirectory(prefix="patchwire-") as directory:
            process = subprocess.run(
                [self._executable, *map(str, arguments)],
                input=weight_data + images.tobytes(),
                cwd=directory,
                capture_output=True,
            )
            if process.returncode:
                reason = process.stderr.decode(errors="replace")[-500:]
                raise ToolError(f"The simulator exited with status {process.returncode}. {reason}")
            if waveform:
                shutil.move(Path(directory, "waveform.vcd"), waveform)
            probes = None
            if self._probe_bytes:
                probe_data = np.fromfile(Path(directory, "probes.bin"), np.uint8)
                probes = probe_data.reshape(-1, self._probe_bytes)

        fields = [("cycle", "=i8"), ("last", "u1"), ("data", "u1", (output_bytes,))]
        beats = np.frombuffer(process.stdout, np.dtype(fields))
        last_indices = np.flatnonzero(beats["last"])
        if len(last_indices) != len(images) or last_indices[-1] != len(beats) - 1:
            raise HardwareError(
                f"For {len(images):,} {self._device.input_name}s, the {self._device.name} output "
                f"{len(last_indices):,} results in {len(beats):,} beats."
            )
        return StreamOutput(beats["data"], last_indices, beats["cycle"][last_indices], probes)


def _encode_weights(plan: Plan | Plan[Subpipeline]) -> tuple[int, int, bytes]:
    """Return the count, size and encoding of the words that must be written after power-up."""
    store = plan.weight_store
    if store is None or not plan.requires_weight_loading:
        return 0, 0, b""
    word_bytes = ceil_div(store.word_bits, 8)
    writes = [
        address.to_bytes(4, "little") + word.to_bytes(word_bytes, "little")
        for address, word in store.list_writes()
    ]
    return len(writes), word_bytes, b"".join(writes)


@dataclass(frozen=True, eq=False)
class CoreOutput:
    labels: np.ndarray | None  # if the core has a classifier
    values: np.ndarray  # (images, scores or features)
    cycles: np.ndarray  # of each image's last output beat


def decode_core_output(plan: Plan, output: StreamOutput) -> CoreOutput:
    beat_counts = np.diff(output.last_indices, prepend=-1)
    if wrong_counts := set(beat_counts.tolist()) - {plan.ports.beats_out}:
        raise HardwareError(
            f"The core output a result of {min(wrong_counts):,} beats, "
            f"not {plan.ports.beats_out:,}."
        )
    return CoreOutput(*plan.ports.decode(output.data.reshape(len(beat_counts), -1)), output.cycles)
