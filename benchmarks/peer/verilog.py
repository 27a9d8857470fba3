"""Generates Verilog for a trained network with alkaid, and simulates it."""

import subprocess
from pathlib import Path

import keras
import numpy as np
from alkaid.codegen import RTLModel
from alkaid.converter import trace_model
from alkaid.trace import trace
from alkaid.types import CombLogic, Op

from patchwire.sim.verilator import compile_program

CORE = "core_wrapper"
# Tables of four one-bit pixels map directly to LUT4s. alkaid's default is six.
SOLVER = {"binary_lut_width": 4, "hard_dc": 2}
INPUT, ADD, SLICE, CONSTANT = -1, 0, 3, 5  # alkaid's opcodes


def trace_logic(file: Path) -> CombLogic:
    """Return alkaid's bit-exact program for a saved network, with its argmax after the scores."""
    model = keras.models.load_model(file, compile=False)
    pixels, scores = trace_model(model, solver_options=SOLVER)
    return trace(pixels, np.argmax(scores, keepdims=True))


def assign_unit_latencies(logic: CombLogic) -> CombLogic:
    """Return the same program, in which every operation that needs LUTs takes one unit of time.

    alkaid's own delays count a bias, a negation or a ReLU as free, so no cutoff separates them.
    On the ECP5 that leaves three carry chains in series at each activation.
    """
    ops: list[Op] = []
    for op in logic.ops:
        is_wiring = op.opcode in (INPUT, SLICE, CONSTANT) or (op.opcode == ADD and not op.cost)
        start = max((ops[index].latency for index in op.input_ids), default=0.0)
        ops.append(op._replace(latency=start + (not is_wiring)))
    return logic._replace(ops=ops)


def write_core(logic: CombLogic, cutoff: float | None, directory: Path) -> int:
    """Write a pipeline with registers at both ends, and return its latency in cycles.

    ``cutoff`` is alkaid's longest delay for a stage. None puts a register after every operation.
    """
    if cutoff is None:
        logic, cutoff = assign_unit_latencies(logic), 1
    # The ECP5 has no adder of three numbers.
    core = RTLModel(logic, directory, "core", latency_cutoff=cutoff, ternary_fuse=False)
    core.write()
    return core.fsm.out_signals[0].schedule.bias


def list_sources(directory: Path) -> list[Path]:
    return sorted((directory / "src").rglob("*.v"))


def simulate_core(directory: Path, images: np.ndarray, pixel_bits: int, latency: int) -> np.ndarray:
    """Return the Verilog's labels for uint8 images, applied one per clock."""
    bits = np.unpackbits(images.reshape(len(images), -1, 1), axis=2)[..., pixel_bits - 1 :: -1]
    bits = bits.reshape(len(images), -1)
    words = np.pad(bits, ((0, latency - 1), (0, -bits.shape[1] % 32)))
    loop = Path(__file__).with_name("loop.cpp")
    program = compile_program(list_sources(directory), CORE, loop, optimise=0)
    stimulus = np.packbits(words, axis=1, bitorder="little").tobytes()
    labels = subprocess.run([program], input=stimulus, stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(labels, np.uint8)[latency - 1 :]
