"""A Parquet file of losslessly coded pictures, one a row group, so that any one can be read alone."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache, lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads.storage import Location

FULL, HALF = "pixels", "half_pixels"
HALVED_FROM = 512  # pictures with at least this side are also stored at half of it, for the first epochs
BLOCK_ROWS = 32


def encode(pixels: np.ndarray) -> bytes:
    """Each row minus the one above, zigzagged, low bytes before high bytes, under Zstandard."""
    steps = pixels.astype(np.int16)
    steps[1:] -= pixels[:-1].view(np.int16)
    zigzag = ((steps << 1) ^ (steps >> 15)).view(np.uint16)
    planes = np.empty((2, *pixels.shape), np.uint8)
    planes[0], planes[1] = zigzag, zigzag >> 8
    return pa.Codec("zstd", 1).compress(planes, asbytes=True)


def decode(cell: bytes, size: int) -> np.ndarray:
    low, high = np.frombuffer(pa.decompress(cell, 2 * size * size, "zstd"), np.uint8).reshape(2, size, size)
    pixels = np.multiply(high, 256, dtype=np.uint16)
    pixels |= low
    pixels >>= 1
    pixels.view(np.int16)[:] ^= -(low & 1).view(np.int8)
    # cumsum would walk down each column in turn, and a loop over the rows would take the GIL for each of them.
    blocks = pixels.reshape(-1, math.gcd(size, BLOCK_ROWS), size)
    for block, above in zip(blocks[1:], accumulate(blocks[:-1].sum(1, np.uint16)), strict=True):
        block[0] += above
    for row in range(1, blocks.shape[1]):
        blocks[:, row] += blocks[:, row - 1]
    return pixels


def halve(pixels: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 pixels, rounded down."""
    rows = np.add(pixels[::2], pixels[1::2], dtype=np.uint32)
    return ((rows[:, ::2] + rows[:, 1::2]) >> 2).astype(np.uint16)


def write_shard(file: Location, cells: Mapping[str, bytes], halves: Mapping[str, bytes] | None = None) -> None:
    """Store coded pictures by image id, in the order given."""
    columns = {FULL: cells} | ({HALF: halves} if halves else {})
    schema = pa.schema({"image_id": pa.string()} | dict.fromkeys(columns, pa.binary()))
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with file.writing() as sink, pq.ParquetWriter(sink, schema, write_page_checksum=True, **plain) as writer:
        for image_id in cells:
            row = [image_id, *(column[image_id] for column in columns.values())]
            writer.write_batch(pa.record_batch([[each] for each in row], schema=schema))


def has_halves(file: Location) -> bool:
    return HALF.encode() in _footer(file)


def read_cell(file: Location, row: int, column: str = FULL) -> bytes:
    """From an object store, one request once the shard has been opened."""
    with pa.OSFile(file.path) if file.is_local else nullcontext(_remote(file)) as stream:
        shard = pq.ParquetFile(stream, metadata=_parsed(file), pre_buffer=False, page_checksum_verification=True)
        return shard.read_row_group(row, [column], use_threads=False)[0][0].as_py()


@cache
def _remote(file: Location) -> pa.NativeFile:
    """It holds no connection, and Parquet reads it by position, so threads can share it."""
    return file.filesystem.open_input_file(file.path)


@lru_cache(256)
def _parsed(file: Location) -> pq.FileMetaData:
    return pq.read_metadata(pa.BufferReader(_footer(file)))


@cache
def _footer(file: Location) -> bytes:
    """Kept as bytes, about 250 for a picture, since a parsed footer takes ten times as much."""
    footer = pq.read_metadata(file.path if file.is_local else _remote(file))
    footer.write_metadata_file(sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()
