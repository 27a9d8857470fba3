from dataclasses import replace
from typing import override

from amaranth import Cat, Value

from patchwire.hw.logic.circuit import Beat, Circuit
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import StreamFormat
from patchwire.model.stages import SignHash

from .base import Architecture, Unit, UnsupportedError


def _is_positive(value: Value) -> Value:
    return value[:-1].any() & ~value[-1] if value.shape().signed else value.any()


class SignHashUnit(Unit):
    architecture = Architecture.COMPARATORS
    latency = 1

    def __init__(self, input_format: StreamFormat, fabric: Fabric, sign_hash: SignHash) -> None:
        super().__init__(input_format, fabric, sign_hash)
        if input_format.depth % sign_hash.bits:
            raise UnsupportedError("a pass would split a code's bits")
        self._bits = sign_hash.bits
        self.output_format = replace(input_format, spec=sign_hash.output, aliases=None)

    @override
    def estimate_resources(self) -> Resources:
        return (
            Resources(luts=self.input_format.spec.bits / 3, ffs=1)
            * self.input_format.values_per_beat
        )

    @override
    def build(self, c: Circuit, beat: Beat) -> Beat:
        codes = (
            c.register_value(Cat(_is_positive(response) for response in responses[::-1]), "code")
            for responses in beat.values.reshape(-1, self._bits)
        )
        return beat.derive_beat(self.latency, codes, self.output_format)
