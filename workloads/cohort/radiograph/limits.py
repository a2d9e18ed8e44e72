"""Sizes beyond any radiograph: a 35 x 43 cm plate read at 50 micrometres has 60 million pixels."""

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 256 * 2**20
