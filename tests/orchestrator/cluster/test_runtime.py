import os
import select
import signal
import subprocess
import sys

LEAVES_A_WORKER_STUCK = """
import ctypes, os, time
from orchestrator.cluster import runtime
runtime.connect()
import ray

@ray.remote
class Stuck:
    def arm(self):
        libc = ctypes.CDLL(None)
        libc.on_exit(libc.pause, None)  # hangs after leaving its raylet, out of its reach
        return os.getpid()

stuck = Stuck.remote()
print(ray.get(stuck.arm.remote()), flush=True)
input()
del stuck
time.sleep(2)
"""


def test_a_worker_that_cannot_exit_still_ends_with_the_command():
    command = [sys.executable, "-c", LEAVES_A_WORKER_STUCK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as driver:
        worker = os.pidfd_open(int(driver.stdout.readline()))
        driver.communicate("\n", timeout=120)
    ended, _, _ = select.select([worker], [], [], 10)
    if not ended:
        signal.pidfd_send_signal(worker, signal.SIGKILL)
    os.close(worker)
    assert ended
    assert driver.returncode == 0
