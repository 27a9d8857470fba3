"""The core as a Verilog module with AXI4-Stream ports."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.units.weight_store import WeightStore
from patchwire.outputs import check_replaceable_file, write_atomically
from patchwire.progress import track_task

from .core import Core
from .plan import Plan
from .ports import LABEL_BITS
from .verilog import to_verilog
from .verilog_cache import get_cached_verilog

MODULE_NAME = "patchwire_core"
_MARKER_LINE = "// Written by patchwire. Changes to this file are lost when it is written again.\n"


class AxiWrapper(wiring.Component):
    """Exposes the streams ``i`` and ``o`` of ``core`` as AXI4-Stream ports, plus extra ports."""

    def __init__(
        self,
        core: Any,
        extra_inputs: dict[str, Any] | None = None,
        extra_outputs: dict[str, Any] | None = None,
    ) -> None:
        self._core = core
        inputs: dict[str, Any] = {}
        outputs: dict[str, Any] = {}
        for name, port, forward, backward in (
            ("s_axis", core.i, inputs, outputs),
            ("m_axis", core.o, outputs, inputs),
        ):
            forward[f"{name}_tdata"] = port.payload.data
            forward[f"{name}_tlast"] = port.payload.last
            forward[f"{name}_tvalid"] = port.valid
            backward[f"{name}_tready"] = port.ready
        inputs |= extra_inputs or {}
        outputs |= extra_outputs or {}
        self._inputs, self._outputs = inputs, outputs
        super().__init__(
            {name: In(len(value)) for name, value in inputs.items()}
            | {name: Out(len(value)) for name, value in outputs.items()}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.core = self._core
        m.d.comb += [value.eq(getattr(self, name)) for name, value in self._inputs.items()]
        m.d.comb += [getattr(self, name).eq(value) for name, value in self._outputs.items()]
        return m


class AxiCore(AxiWrapper):
    """:class:`Core` with AXI4-Stream port names.

    A loadable core adds ``weights_{valid,write,address,data}`` and ``word_{valid,data}``. With
    ``probes``, the port ``probe`` exposes every unit's output.
    """

    def __init__(self, plan: Plan, probes: bool = False) -> None:
        core = Core(plan, probes)
        inputs: dict[str, Any] = {}
        outputs: dict[str, Any] = {}
        if plan.parameters.loadable:
            request = core.weights_i.payload
            inputs["weights_valid"] = core.weights_i.valid
            inputs |= {f"weights_{name}": request[name] for name in ("write", "address", "data")}
            outputs |= {"word_valid": core.weights_o.valid, "word_data": core.weights_o.payload}
        if probes:
            outputs["probe"] = Cat(core.probes)
        super().__init__(core, inputs, outputs)


def core_verilog(plan: Plan, platform: Any = None, probes: bool = False) -> str:
    """Return module ``patchwire_core``: vendor-neutral, or with ``platform``'s hard blocks."""

    def generate_verilog() -> str:
        return to_verilog(AxiCore(plan, probes), MODULE_NAME, platform=platform)

    return get_cached_verilog(generate_verilog, plan, MODULE_NAME, platform, probes)


def export_core(plan: Plan, path: str | Path, platform: Any = None) -> Path | None:
    """Write the core's Verilog to ``path``. Return the path of its weights file, if loadable.

    Each line of the weights file holds an address and a word, in hexadecimal.
    """
    store = plan.weight_store if plan.parameters.loadable else None
    return write_export(path, lambda: _format_header(plan) + core_verilog(plan, platform), store)


def write_export(
    path: str | Path, generate_verilog: Callable[[], str], store: WeightStore | None = None
) -> Path | None:
    """Write the Verilog, and the weights file for ``store``. Remove a stale weights file."""
    path = Path(path)
    check_export_path(path)
    weights_path = path.with_name(f"{path.stem}.weights.txt")
    has_stale_weights = store is None and weights_path.is_file() and _is_replaceable(weights_path)
    if store or has_stale_weights:
        check_export_path(weights_path)
    with track_task("Writing the Verilog"):
        verilog = generate_verilog()
    with write_atomically(path, _is_replaceable) as temporary_path:
        temporary_path.write_text(_MARKER_LINE + verilog, encoding="utf-8")
        if store:
            lines = [f"{address:x} {word:x}\n" for address, word in store.list_writes()]
            with write_atomically(weights_path, _is_replaceable) as temporary_weights_path:
                temporary_weights_path.write_text("".join([_MARKER_LINE, *lines]), encoding="utf-8")
    if has_stale_weights:
        weights_path.unlink()
    return weights_path if store else None


def check_export_path(path: Path) -> None:
    check_replaceable_file(path, _is_replaceable)


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MARKER_LINE) - 1) == _MARKER_LINE.encode()[:-1]


def _format_header(plan: Plan) -> str:
    ports, (rows, columns, channels) = plan.ports, plan.pipeline.input_spec.shape
    signedness = "signed" if ports.output_format.spec.low < 0 else "unsigned"
    return (
        f"// s_axis: {rows} rows of {columns} pixels of {channels} 8-bit samples, in raster order; "
        f"{ports.lanes} pixels a beat.\n"
        f"// m_axis: {ports.beats_out} beats an image, of a {LABEL_BITS}-bit class index and then "
        f"{ports.output_format.values_per_beat} {signedness} values of {ports.score_bits} bits.\n"
        f"// An image every {plan.cycles_per_image} cycles. rst is synchronous and active high.\n\n"
    )
