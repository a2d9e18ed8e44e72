"""A real Cohort around made-up cases."""

import numpy as np

from workloads.cohort import shard
from workloads.cohort.store import Address, Cohort
from workloads.storage import Location

SIZE = 32


def stored_cohort(folder, cases, findings, **described):
    """Every case shows the same gradient, but for burned-in ones, which have no picture to show."""
    storage = Location.of(str(folder))
    gradient = np.arange(SIZE * SIZE, dtype=np.uint16).reshape(SIZE, SIZE)
    shard.write_shard(storage / "shard.parquet", {"gradient": shard.encode(gradient)})
    addresses = {c.image_id: Address("missing" if c.burned_in else "shard.parquet", 0) for c in cases}
    centres = sorted({case.centre for case in cases})
    return Cohort.draft(storage, cases, addresses, findings=findings, centres=centres, image_size=SIZE, **described)
