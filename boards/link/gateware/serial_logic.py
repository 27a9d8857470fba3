"""Bit-serial building blocks, which keep the link small enough to share an iCE40 with the core."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC


def build_serial_crc(m: Module, restart: Value) -> Any:
    """Return a unit that computes zlib's CRC-32, one bit per cycle, LSB first."""
    crc = CRC32_ISO_HDLC(data_width=1).create()
    m.submodules.crc = ResetInserter(restart)(crc)
    return crc


def detect_count(count: Value, target: int) -> Value:
    """Return a flag that first rises when ``count`` reaches ``target``. It tests only set bits."""
    set_bits = [count[index] for index in range(target.bit_length()) if target >> index & 1]
    return Cat(set_bits).all() if set_bits else Const(1, 1)  # an empty AND is false in Verilog


def build_counter_input(count: Value, load: Value, loaded: Value, step: int) -> Value:
    """Return ``loaded`` if ``load``, else ``count + step``. ``step`` is 1 or -1.

    The sum is unused during a load, so ``load`` can serve as its other operand. Then the mux
    and the adder fit one LUT4 for each bit.
    """
    addend_bits = (load if step > 0 else ~load).replicate(len(count) - 1)
    return Mux(load, loaded, count + Cat(Const(1, 1), addend_bits))[: len(count)]


def serialise_halves(m: Module, bits: Value, step: Value, loaded: Value, upper: Value) -> Value:
    """Return ``bits`` serially, in halves: one ``step`` loads a half, and one shifts each bit.

    The bits shifted in after one half select the next, so a LUT4 and its flip-flop serve two
    bits. A multiplexer takes nearly twice as many.
    """
    half = len(bits) // 2
    register = Signal(half, name="serialised")
    shifted = Cat(register[1:], upper ^ loaded)
    selected_half = bits[:half] & ~shifted | bits[half:] & shifted
    with m.If(step):
        m.d.sync += register.eq(Mux(loaded, shifted, selected_half))
    return register[0]
