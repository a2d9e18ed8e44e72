"""A Parquet file of losslessly coded pictures, one a row group, so that any one can be read alone."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from workloads.storage import Location

SCHEMA = pa.schema({"image_id": pa.string(), "pixels": pa.binary()})


def encode(pixels: np.ndarray) -> bytes:
    """Each row minus the one above, zigzagged, low bytes before high bytes, under Zstandard."""
    steps = pixels.astype(np.int16)
    steps[1:] -= pixels[:-1].view(np.int16)
    zigzag = ((steps << 1) ^ (steps >> 15)).view(np.uint16)
    planes = np.empty((2, *pixels.shape), np.uint8)
    planes[0], planes[1] = zigzag, zigzag >> 8
    return pa.Codec("zstd", 1).compress(planes, asbytes=True)


def decode(cell: bytes, size: int) -> np.ndarray:
    planes = np.frombuffer(pa.decompress(cell, 2 * size * size, "zstd"), np.uint8).reshape(2, size, size)
    zigzag = planes[1].astype(np.uint16) << 8 | planes[0]
    pixels = (zigzag >> 1) ^ -(zigzag & 1)
    # Several times faster than cumsum, which walks down each column in turn.
    for above, row in pairwise(pixels):
        row += above
    return pixels


def write_shard(file: Location, cells: Mapping[str, bytes]) -> None:
    """Store coded pictures by image id, in the order given."""
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with file.writing() as sink, pq.ParquetWriter(sink, SCHEMA, write_page_checksum=True, **plain) as writer:
        for image_id, cell in cells.items():
            writer.write_batch(pa.record_batch([[image_id], [cell]], schema=SCHEMA))


def read_cell(file: Location, row: int) -> bytes:
    # Opening takes microseconds once the footer is known, and leaves threads and forks nothing to share.
    with file.filesystem.open_input_file(file.path) as stream:
        shard = pq.ParquetFile(stream, metadata=_footer(file), pre_buffer=False, page_checksum_verification=True)
        return shard.read_row_group(row, ["pixels"], use_threads=False)[0][0].as_py()


@lru_cache(maxsize=1024)
def _footer(file: Location) -> pq.FileMetaData:
    return pq.read_metadata(file.path, filesystem=file.filesystem)
