"""A sequence of units behind valid/ready streams."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, EnableInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    resize_value,
    split_word,
    to_value_array,
)
from patchwire.hw.units.base import Unit, find_weight_store


def get_packet_layout(bits: int) -> data.StructLayout:
    """Return the payload layout of ``bits`` data bits and a flag for an image's last beat."""
    return data.StructLayout({"data": bits, "last": 1})


def get_weight_members(units: Sequence[Unit]) -> dict[str, wiring.Member]:
    """Return the ports that write and read weights, or none unless they are loadable."""
    store = find_weight_store(units)
    if store is None or not store.loadable:
        return {}
    address_bits, word_bits = store.address_bits, store.word_bits
    request = data.StructLayout({"write": 1, "address": address_bits, "data": word_bits})
    return {
        "weights_i": In(stream.Signature(request, always_ready=True)),
        "weights_o": Out(stream.Signature(word_bits, always_ready=True)),
    }


class Chain(wiring.Component):
    """Connects ``units`` in series, and limits the input rate to the first one's ``input_format``.

    With ``stalls``, back-pressure stops the whole chain at once, so ``i.ready`` depends
    combinationally on ``o.ready``. Without it, the output is always ready, and no register needs a
    clock enable.

    Members
    -------
    i : stream of the first unit's beats, first value lowest; ``last`` ends an image
    o : stream of the last unit's beats
    weights_i, weights_o : as for the core, if the classifier is loadable
    """

    def __init__(self, units: Sequence[Unit], stalls: bool = True, probes: bool = False) -> None:
        self._units, self._stalls = units, stalls
        input_format, output_format = units[0].input_format, units[-1].output_format
        self.probes = [Signal(unit.probe_bits, name="probe") for unit in units if probes]
        super().__init__({
            "i": In(stream.Signature(get_packet_layout(input_format.beat_bits))),
            "o": Out(stream.Signature(output_format.beat_bits, always_ready=not stalls)),
            **get_weight_members(units),
        })  # fmt: skip

    def elaborate(self, platform: Any) -> Any:
        en = Signal() if self._stalls else Const(1)
        weight_ports = (
            (self.weights_i, self.weights_o) if "weights_i" in self.signature.members else None
        )
        c = Circuit(en)
        m, input_format = c.m, self._units[0].input_format
        if self._stalls:
            m.d.comb += en.eq(self.o.ready | ~self.o.valid)
        can_accept = self._build_rate_limiter(c)
        m.d.comb += self.i.ready.eq(en & can_accept)

        values = to_value_array(
            split_word(self.i.payload.data, input_format.value_shape), input_format.beat_shape
        )
        beat = Beat(self.i.valid & can_accept, values)
        for index, unit in enumerate(self._units):
            unit_circuit = Circuit(en, weight_ports)
            m.submodules[f"{unit.name.replace(' ', '_')}_{index}"] = unit_circuit.m
            beat = unit.build(unit_circuit, beat)
            resized = (
                resize_value(value, unit.output_format.value_shape) for value in beat.values.flat
            )
            beat = beat.derive_beat(0, resized, unit.output_format)
            if index == 0 and beat.lead:
                # A register keeps the handshake logic out of the later units' paths.
                beat = beat.with_lead(c, beat.lead - 1)
            if self.probes:
                is_transfer = c.delay_control(beat.valid, beat.lead) & en
                m.d.comb += self.probes[index].eq(Cat(is_transfer, *beat.values.flat))
        beat = beat.with_lead(c, 0)
        m.d.comb += [self.o.valid.eq(beat.valid), self.o.payload.eq(Cat(*beat.values.flat))]
        return EnableInserter(en)(m) if self._stalls else m

    def _build_rate_limiter(self, c: Circuit) -> Value:
        """Return whether the current input beat may be accepted in this cycle."""
        input_format, last = self._units[0].input_format, self.i.payload.last
        can_accept = Counter(
            c, input_format.initiation_interval, Const(1), "interval"
        ).decode_count(0)
        if startup_cycles := max(unit.startup_cycles for unit in self._units):
            can_accept &= ~_build_timer(c, Const(0), startup_cycles, start_on_reset=True)
        pass_count = (
            max(unit.output_format.pass_count for unit in self._units) // input_format.pass_count
        )
        if pass_count == 1:
            return can_accept
        image_ended = Signal()
        is_replaying = _build_timer(
            c, image_ended, pass_count * input_format.beats * input_format.initiation_interval - 1
        )
        can_accept &= ~(last & is_replaying)
        c.m.d.comb += image_ended.eq(self.i.valid & last & can_accept)
        return can_accept


def _build_timer(c: Circuit, start: Value, cycles: int, start_on_reset: bool = False) -> Value:
    """Return a flag that is high for ``cycles`` cycles after ``start``, or optionally a reset."""
    busy = Signal(init=start_on_reset)
    c.m.d.sync += busy.eq(start | busy & ~Counter(c, cycles, busy, "timer").last)
    return busy
