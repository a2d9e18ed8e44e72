"""Break a submitted run at seeded moments, submit it again where a user would have to, and note what followed."""

import os
import random
import re
import signal
import time
from dataclasses import dataclass
from functools import cached_property

from tests.cluster.lab import HEAD, NODES
from tests.cluster.studies import DEMO, result_of, study_file
from tests.command import wait_until
from workloads.storage import Location

# Each phase lasts until the storage holds a file like this. Recording, the last, has none.
ENDS = {
    "ingest": r"runs/.*/run\.json",
    "patch": r"stages/patch-.*/weights",
    "whole": r"stages/whole-.*/weights",
    "scoring": r"scores/.*/scores",
    "judging": r"runs/.*/results",
}
PHASES = (*ENDS, "recording")
TRAINING = ("patch", "whole")
LONGEST_DELAY = {"ingest": 0.3, "patch": 2, "whole": 2, "scoring": 0.1, "judging": 1.5, "recording": 0.5}
PAUSE = 0.2


@dataclass(frozen=True)
class Sight:
    """The storage and the nodes at one moment."""

    phase: str
    outputs: frozenset  # the files that only progress makes
    epoch: int | None  # of the stage that is training, once it has a checkpoint
    saved: int  # when a stage last wrote a checkpoint or its weights
    workers: frozenset  # their process ids

    @staticmethod
    def of(lab, storage):
        nodes = (node for node in NODES if node in lab.running)
        workers = frozenset(pid for node in nodes for pid in lab.processes(node, "ray::RayTrainWorker"))
        files = storage.files()
        paths = "\n".join(file.path for file in files)
        phase = next((name for name, end in ENDS.items() if not re.search(end, paths)), "recording")
        outputs = frozenset(re.findall(r".*(?:\.parquet|\.npz|results.*|/run\.json)$", paths, re.MULTILINE))
        epochs = len(re.findall(rf"stages/{phase}-.*/validation/", paths))
        epoch = epochs + 1 if re.search(rf"stages/{phase}-.*/checkpoint", paths) else None
        saved = max((file.modified_ns for file in files if re.match(r"stages/.*safetensors", file.path)), default=0)
        return Sight(phase, outputs, epoch, saved, workers)

    def has_reached(self, phase):
        under_way = self.epoch if self.phase in TRAINING else self.outputs
        return PHASES.index(self.phase) >= PHASES.index(phase) and under_way


@dataclass(frozen=True)
class Recovery:
    victim: str
    phase: str
    epoch: int | None
    seconds: float  # until the work moved again
    workers: int | None  # that it went on with


class Saboteur:
    def __init__(self, lab, name, seed, settings=()):
        self.lab, self.random, self.recoveries = lab, random.Random(seed), []
        self.storage = Location(f"s3://studies/{name}")
        self._command = "run", study_file(lab), f"name={name}", f"storage={self.storage}", *DEMO, *settings, "--json"
        self._submitted = lab.submit(*self._command)

    def strike(self, phase, victim):
        self._see(lambda now: now.has_reached(phase))
        time.sleep(self.random.uniform(0, LONGEST_DELAY[phase]))
        before, started = Sight.of(self.lab, self.storage), time.monotonic()
        fix, gone = getattr(self, f"_{victim.replace(' ', '_')}")(), before.workers
        if before.phase == "recording":
            after = self.result and before
        elif victim == "tracking server":
            after, gone = self._see(lambda now: now.saved != before.saved), set()
        elif before.phase in TRAINING:  # a checkpoint counts only if new workers wrote it
            restarted = self._see(lambda now: now.workers - gone)
            after = self._see(lambda now: now.saved != restarted.saved)
        else:
            after = self._see(lambda now: now.outputs - before.outputs)
        workers = len(after.workers - gone) if before.phase in TRAINING else None
        seconds = round(time.monotonic() - started, 1)
        self.recoveries.append(Recovery(victim, before.phase, before.epoch, seconds, workers))
        print(self.recoveries[-1], flush=True)
        if fix:
            fix()

    @cached_property
    def result(self):
        return result_of(self.lab, self._submitted)

    def _worker(self):
        def busy(_):
            titles = "ray::RayTrainWorker", "ray::Map"
            found.extend(pid for node in NODES for title in titles for pid in self.lab.processes(node, title))
            return found

        found = []
        self._see(busy)
        os.kill(self.random.choice(found), signal.SIGKILL)

    def _driver(self):
        os.kill(self.lab.processes(HEAD, "python -m orchestrator")[0], signal.SIGKILL)
        self._submit_again(128 + signal.SIGKILL)

    def _stop(self):
        stopping = self.lab.submit("--stop", re.findall(r"Following (\S+)\.", self.lab.log)[-1])
        assert "has stopped" in stopping.communicate()[0]
        self._submit_again(130)
        assert "Saving a checkpoint" in self.lab.log

    def _node(self):
        self.lab.kill(node := self.random.choice(NODES))
        return lambda: self._replace(node)

    def _silent_node(self):
        self.lab.freeze(node := self.random.choice(NODES))
        return lambda: (self.lab.kill(node), self._replace(node))

    def _tracking_server(self):
        """It stays down until all but the recording is done."""
        self.lab.kill("mlflow")
        return lambda: (self._see(lambda now: now.phase == "recording"), self.lab.start_mlflow())

    def _replace(self, node):
        """Training is to take up the new node by itself."""
        self.lab.start_node(node)
        self.lab.wait_for_nodes()
        grown = self._see(lambda now: now.phase not in TRAINING or len(now.workers) == 2)
        self._see(lambda now: now.phase not in TRAINING or now.saved != grown.saved)

    def _submit_again(self, status):
        assert self._submitted.wait(120) == status
        self._submitted = self.lab.submit(*self._command)

    def _see(self, wanted):
        def look():
            assert self._submitted.poll() is None, self.lab.log[-6000:]
            sights.append(Sight.of(self.lab, self.storage))
            return wanted(sights[-1])

        sights = []
        wait_until(look, 300, PAUSE)
        return sights[-1]
