from dataclasses import replace
from typing import override

from amaranth import Cat, Signal

from patchwire.hw.logic.circuit import (
    Beat,
    Circuit,
    Counter,
    build_pulse_train,
    split_word,
    to_value_array,
)
from patchwire.hw.logic.memory import BankedMemory
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat, TileIndex

from .base import Architecture, Unit


class ReplayUnit(Unit):
    """Stores an image and outputs it ``pass_count`` times, while storing the next one.

    Later units then process one group of the filters or maps per pass. The minimum interval between
    the ends of images grows by a factor of ``pass_count``.
    """

    architecture = Architecture.FRAME_BUFFER
    name = "replay"

    def __init__(self, input_format: StreamFormat, fabric: Fabric, pass_count: int) -> None:
        super().__init__(input_format, fabric)
        self.output_format = replace(input_format, pass_count=pass_count)
        width = input_format.beat_bits
        self._frame_buffer = BankedMemory(fabric, width, 2 * input_format.beats, RamKind.BLOCK)
        self.latency = (
            self.output_format.beats * input_format.initiation_interval
            + self._frame_buffer.latency
            + 2
        )

    @override
    def get_trigger_tile(self, tile: TileIndex) -> TileIndex:
        return self.input_format.last_tile

    @override
    def estimate_resources(self) -> Resources:
        counter_bits = (
            self.input_format.beats.bit_length() * 2 + self.output_format.pass_count.bit_length()
        )
        return self._frame_buffer.estimate_resources(writable=True, address_count=2) + Resources(
            2 * counter_bits + 10, counter_bits + 8
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        input_format, beat = self.input_format, beat.with_lead(c, 0)
        write_address = Counter(c, input_format.beats, beat.valid, "write_address")
        write_bank = Counter(c, 2, write_address.wraps, "write_bank")

        restart = Signal()
        pulse, read_address = build_pulse_train(
            c,
            c.delay_control(write_address.wraps) | restart,
            input_format.beats,
            input_format.initiation_interval,
            "read_address",
        )
        pass_index = Counter(c, self.output_format.pass_count, read_address.wraps, "pass_index")
        read_bank = Counter(c, 2, pass_index.wraps, "read_bank")
        c.m.d.comb += restart.eq(read_address.wraps & ~pass_index.last)

        word = self._frame_buffer.build(
            c,
            Cat(read_bank.value, read_address.value),
            write=(beat.valid, Cat(write_bank.value, write_address.value), Cat(*beat.values.flat)),
        )
        values = to_value_array(split_word(word, input_format.value_shape), input_format.beat_shape)
        return Beat(pulse, values, self._frame_buffer.latency)
