import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.hospital import picture
from workloads.cohort import decode
from workloads.cohort.decode import FileGroup, decode_group, divide, identify
from workloads.cohort.ledger import Ledger
from workloads.cohort.radiograph import ReadOptions
from workloads.storage import Entry, Location


def ledger(folder="/nowhere", size=1024):
    return Ledger(Location.of(folder) / "storage", "A", Location.of(folder), ReadOptions(accept=True), size)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 10**4, 10**7, 10**9]), max_size=200), max_size=3), st.integers(1, 64))
def test_batches_hold_each_file_once_and_stay_bounded(sizes, workers):
    work = [
        FileGroup(ledger(), tuple(Entry(f"{c}/{n}", s, 0) for n, s in enumerate(own))) for c, own in enumerate(sizes)
    ]
    batches = list(divide(work, workers))
    assert [f for batch in batches for f in batch.files] == [f for whole in work for f in whole.files]
    for batch in batches:
        assert 1 <= len(batch.files) <= 64
        assert len(batch.files) == 1 or sum(file.size for file in batch.files) <= decode.MAX_GROUP_BYTES


def test_a_picture_keeps_its_id_at_another_depth_and_no_other_has_it():
    pixels = picture(0) // 16
    nudged = pixels * 257
    nudged[5, 5] += 1
    assert identify(pixels) == identify(pixels * 257) == identify(np.asfortranarray(pixels))
    assert len({identify(each) for each in (pixels, nudged, pixels.reshape(40, 48), pixels[::-1])}) == 4


def test_a_huge_file_is_refused_unread(tmp_path):
    (record,) = decode_group(FileGroup(ledger(tmp_path), (Entry("absent", 2**40, 0),)))
    assert (record.status, record.reason[:11]) == ("quarantined", "larger than")
