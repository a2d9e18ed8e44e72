import os
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing

import pytest

from workloads.cohort.isolation import Child, Died
from workloads.cohort.radiograph import CRASHED

HANG = """
from workloads.cohort import isolation
isolation.MAX_SECONDS_A_FILE = 0.01
isolation.radiograph.read_radiograph = lambda data, polarity: __import__("time").sleep(600)
isolation.read_or_die(b"", None)
"""


def test_a_child_outlives_errors_and_a_hang_is_the_decoders_fault():
    with closing(Child()) as child:
        first = child.call(os.getpid)
        with pytest.raises(FileNotFoundError):
            child.call(os.stat, "/nowhere")
        assert child.call(os.getpid) == first
        with pytest.raises(Died, match=CRASHED):
            child.call(exec, HANG)


def test_closing_ends_a_call_in_another_thread():
    child = Child()
    child.call(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(child.call, time.sleep, 600)
        child.close()
        with pytest.raises(CancelledError):
            waiting.result()
