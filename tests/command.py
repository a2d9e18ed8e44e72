"""The `cxr` command as a user calls it, on a phantom small enough for tests."""

import json
import subprocess
import sys
import time
from pathlib import Path

CXR = str(Path(sys.executable).with_name("cxr"))
TINY = (
    *("model.backbone=test_resnet", "model.weights=none", "model.image_size=64", "evaluation.resamples=200"),
    *("train.patch={epochs: 1, batch_size: 16}", "train.whole={epochs: 3, batch_size: 16, learning_rate: 3e-3}"),
)


def cxr(*arguments, prefix=(), status=0, **options):
    """What `--json` printed or, where a failure is expected, the log."""
    command = [*prefix, CXR, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr if status else json.loads(done.stdout)


def signalled(arguments, when, signal):
    """Start a command, signal it as soon as `when()` holds, and return its exit status."""
    with subprocess.Popen([CXR, *map(str, arguments)]) as process:
        try:
            wait_until(lambda: process.poll() is not None or when())
            assert process.poll() is None, "it ended before the signal"
            process.send_signal(signal)
            return process.wait(120)
        finally:
            process.kill()


def wait_until(condition, seconds=600, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
