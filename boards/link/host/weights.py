"""Transfers the classifier's loadable weights."""

from collections.abc import Sequence
from itertools import batched

from patchwire.boards.link.parameters import LinkParameters
from patchwire.boards.link.protocol import MAX_REPLY_DATA_BYTES, Command, Request

from .arq import ArqSession

type Segments = Sequence[tuple[int, Sequence[int]]]  # start address, consecutive words
type Chunk = tuple[int, bytes]  # start address, packed words


def split_into_chunks(parameters: LinkParameters, segments: Segments) -> list[Chunk]:
    """Pack the words into chunks, each of which fits one reply frame or is a single word."""
    word_bytes, mask = parameters.word_bytes, (1 << parameters.word_bits) - 1
    chunks = []
    for start_address, words in segments:
        words_per_chunk = max((MAX_REPLY_DATA_BYTES - 1) // word_bytes, 1)
        for index, batch in enumerate(batched(words, words_per_chunk, strict=False)):
            data = b"".join((int(word) & mask).to_bytes(word_bytes, "little") for word in batch)
            chunks.append((start_address + index * words_per_chunk, data))
    return chunks


def find_stale_chunks(
    session: ArqSession, parameters: LinkParameters, chunks: Sequence[Chunk]
) -> list[Chunk]:
    """Return the chunks whose read-back differs."""
    replies = session.run_transactions(
        [Request(Command.READ, address, bytes(len(data) // parameters.word_bytes))]
        for address, data in chunks
    )
    return [chunks[index] for index, actual in replies if actual != chunks[index][1]]


def write_chunks(session: ArqSession, chunks: Sequence[Chunk]) -> None:
    list(session.run_transactions([Request(Command.WRITE, *chunk)] for chunk in chunks))
