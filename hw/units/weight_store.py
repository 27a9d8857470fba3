"""A classifier's weights and biases, and the port that writes and reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth import Const, Mux, Signal, Value

from patchwire.hw.logic.adders import estimate_register_resources
from patchwire.hw.logic.circuit import Circuit, get_mux_tree_latency
from patchwire.hw.logic.mac_array import pack_weights
from patchwire.hw.logic.memory import BankedMemory, WritePort
from patchwire.hw.logic.primitives import RamKind
from patchwire.hw.resources import Fabric, Resources
from patchwire.hw.stream_format import ceil_div
from patchwire.model.stages import Linear

_MAX_LOCAL_BLOCKS = 32


@dataclass(frozen=True)
class Storage:
    kind: RamKind = RamKind.BLOCK
    loadable: bool = False


class _BiasRegisters:
    """Registers with the interface of a memory, whose values are all available in parallel."""

    def __init__(self, linear: Linear) -> None:
        self.depth, self.width = linear.class_count, linear.output.bits
        self.latency = 1 + get_mux_tree_latency(self.depth)

    def build(self, c: Circuit, address: Value, words: Sequence[int], write: WritePort) -> Value:
        enable, request_address, data = write
        self.cells = [Signal(self.width, init=word, reset_less=True) for word in words]
        data = c.register_value(data, "bias")
        for index, cell in enumerate(self.cells):
            with c.m.If(c.delay_control(enable & (request_address == index), name="write")):
                c.m.d.sync += cell.eq(data)
        return c.build_mux_tree(self.cells, c.register_value(address, "address"), "bias")


class WeightStore:
    """Tables whose words each hold every class's weight for one or more features.

    A port address is the table's index, then the word's offset in that table. The biases are the
    last table. Requests and replies are daisy-chained through registers between the tables, so no
    net has to cross the chip.

    With several groups of classes, a word holds one group's weights. Each table then has all the
    words of the first group, then those of the next.
    """

    def __init__(
        self,
        fabric: Fabric,
        linear: Linear,
        storage: Storage,
        sizes: Sequence[tuple[int, int]],
        get_feature_indices: Callable[[], list[np.ndarray]],
        group_count: int = 1,
    ) -> None:
        """``sizes`` has each table's depth and features per word.

        ``get_feature_indices`` returns an array of that shape for each table, with -1 for padding.
        """
        self._fabric, self._linear, self._get_feature_indices = fabric, linear, get_feature_indices
        self.loadable, self.table_count = storage.loadable, len(sizes)
        self._group_count, self._class_lanes = (
            group_count,
            ceil_div(linear.class_count, group_count),
        )

        def create_table(width: int, depth: int, kind: RamKind) -> BankedMemory:
            is_shallow = depth <= 32 and (fabric.lut_ram or not storage.loadable)
            return BankedMemory(
                fabric, width, depth, RamKind.LUT if is_shallow and kind is RamKind.BLOCK else kind
            )

        self._tables = [
            create_table(
                feature_count * self._class_lanes * linear.bits, depth * group_count, storage.kind
            )
            for depth, feature_count in sizes
        ]
        self._biases: list[_BiasRegisters] = []
        if linear.bias is not None and group_count > 1:
            self._tables.append(create_table(linear.output.bits, linear.class_count, RamKind.BLOCK))
        elif linear.bias is not None and storage.loadable:
            self._biases.append(_BiasRegisters(linear))
        self._memories: list[BankedMemory | _BiasRegisters] = [*self._tables, *self._biases]
        self._offset_bits = max((memory.depth - 1).bit_length() for memory in self._memories)
        self.address_bits = max(self._offset_bits + (len(self._memories) - 1).bit_length(), 1)
        self.word_bits = max(memory.width for memory in self._memories)
        # Cycles from one table to the next. Many blocks imply a large chip, and long routes.
        block_count = sum(table.estimate_resources(False).brams for table in self._tables)
        self._hop_cycles = 0 if len(self._memories) == 1 else 1 + (block_count > _MAX_LOCAL_BLOCKS)
        self.latency = max(memory.latency for memory in self._memories) + (
            self._hop_cycles > 1 and self.loadable
        )

    @cached_property
    def segments(self) -> list[tuple[int, list[int]]]:
        """Each table's base address and words."""
        linear = self._linear
        padding = self._group_count * self._class_lanes - linear.class_count
        rows = np.pad(linear.weights, ((0, 1), (0, padding)))
        groups = rows.reshape(len(rows), self._group_count, -1).swapaxes(0, 1)
        tables = [
            pack_weights(groups[:, features].reshape(len(groups) * len(features), -1), linear.bits)
            for features in self._get_feature_indices()
        ]
        if len(self._memories) > self.table_count and linear.bias is not None:
            tables.append([bias % (1 << linear.output.bits) for bias in linear.bias.tolist()])
        return [(index << self._offset_bits, words) for index, words in enumerate(tables)]

    def list_writes(self) -> list[tuple[int, int]]:
        """Return the address and value of every word."""
        return [
            write
            for base_address, words in self.segments
            for write in enumerate(words, base_address)
        ]

    def estimate_resources(self) -> Resources:
        total = sum(
            (table.estimate_resources(self.loadable) for table in self._tables), Resources()
        )
        if self.loadable and self._hop_cycles:
            bits = (self.address_bits + 2 * self.word_bits + 3) * self._hop_cycles + 7
            bits -= self.word_bits * (self._hop_cycles == 1)
            hop_resources = estimate_register_resources(self._fabric, bits)
            hop_resources += Resources(self.word_bits + self._offset_bits + 4, self.word_bits)
            total += hop_resources * len(self._memories)
        for biases in self._biases:
            bits = biases.depth * biases.width
            total += estimate_register_resources(self._fabric, bits) + Resources(
                0.8 * bits, bits / 3
            )
        return total

    def build(
        self, c: Circuit, addresses: Sequence[Value], bias_address: Value
    ) -> tuple[list[Value], list[Value]]:
        """Return each table's word, ``latency`` cycles after its address, and the biases, if any.

        With several groups of classes, only the bias at ``bias_address`` is returned, with the same
        latency.
        """
        contents = [words for _, words in self.segments]
        addresses = [*addresses, bias_address][: len(self._tables)]
        if not self.loadable:
            words = [
                c.delay_data(table.build(c, address, initial_words), self.latency - table.latency)
                for table, address, initial_words in zip(
                    self._tables, addresses, contents, strict=True
                )
            ]
            bias = [] if self._linear.bias is None else self._linear.bias.tolist()
            return words[: self.table_count], words[self.table_count :] or [
                Const(value) for value in bias
            ]

        assert c.weight_ports
        requests, replies = c.weight_ports
        request = requests.payload
        valid, is_write, request_address, data = (
            requests.valid,
            request.write,
            request.address,
            request.data,
        )
        words, reply, hop_cycles = [], None, self._hop_cycles
        for index, (memory, initial_words) in enumerate(zip(self._memories, contents, strict=True)):
            is_selected = c.delay_control(
                valid & (request_address[self._offset_bits :] == index), hop_cycles, "is_selected"
            )
            valid = c.delay_control(valid, hop_cycles, "request")
            is_write, request_address, data = (
                c.delay_data(part, hop_cycles) for part in (is_write, request_address, data)
            )
            offset = request_address[: (memory.depth - 1).bit_length()]
            address = (
                Mux(is_selected, offset, addresses[index]) if index < len(addresses) else offset
            )
            word = memory.build(
                c, address, initial_words, (is_selected & is_write, address, data[: memory.width])
            )
            words.append(c.delay_data(word, self.latency - memory.latency))
            if hop_cycles:
                previous_reply = (
                    0 if reply is None else c.delay_data(reply, hop_cycles - 1, "reply")
                )
                reply = c.register_value(
                    Mux(c.delay_control(is_selected, self.latency), words[-1], previous_reply),
                    "reply",
                )
        c.m.d.comb += [
            replies.valid.eq(c.delay_control(valid & ~is_write, self.latency + bool(hop_cycles))),
            replies.payload.eq(words[0] if reply is None else reply),
        ]
        biases = [cell.as_signed() for memory in self._biases for cell in memory.cells]
        return words[: self.table_count], list(biases) or words[self.table_count :]
