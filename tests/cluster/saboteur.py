"""Break a submitted run at seeded moments, submit it again where a user would have to, and note what followed."""

import os
import random
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.cluster.lab import HEAD, NODES
from tests.cluster.studies import DEMO, result_of, study_file
from tests.command import wait_until
from workloads.storage import Location

# Each phase lasts until the storage holds a file like this. Recording, the last, has none.
ENDS = {
    "ingest": r"runs/.*/run\.json",
    "patch": r"stages/patch-.*/weights",
    "whole": r"stages/whole-.*/weights",
    "scoring": r"stages/.*/scores",
    "judging": r"runs/.*/results",
}
PHASES = (*ENDS, "recording")
LONGEST_DELAY = {"ingest": 0.3, "patch": 0.8, "whole": 0.8, "scoring": 0.05, "judging": 1.5, "recording": 0.5}
PAUSE = 0.1


@dataclass(frozen=True)
class Outcome:
    victim: str
    phase: str
    moment: str
    seconds: float  # until the work moved again
    workers: int | None


class Saboteur:
    def __init__(self, lab, name, seed):
        self.lab, self.random, self.outcomes = lab, random.Random(seed), []
        self.storage = Location(f"s3://studies/{name}")
        self._command = "run", study_file(lab), f"name={name}", f"storage={self.storage}", *DEMO, "--json"
        self._submitted = lab.submit(*self._command)

    def strike(self, phase, victim):
        self._wait(lambda: PHASES.index(self._phase()) >= PHASES.index(phase) and self._is_under_way())
        time.sleep(self.random.uniform(0, LONGEST_DELAY[phase]))
        phase, moment, group = self._phase(), self._moment(), self._posted().get("group")
        started = time.monotonic()
        mend = getattr(self, f"_{victim.replace(' ', '_')}")()
        written = self._written()
        if victim == "tracking server":
            self._wait(lambda: self._phase() == "recording")
        elif phase in ("patch", "whole"):
            self._wait(lambda: (now := self._posted()).get("group") not in (group, None) and now["tasks"])
        elif phase != "recording":
            self._wait(lambda: self._written() - written)
        workers = self._posted().get("workers") if phase in ("patch", "whole") else None
        self.outcomes.append(outcome := Outcome(victim, phase, moment, time.monotonic() - started, workers))
        print(outcome, flush=True)
        if mend:
            mend()

    def finish(self):
        return result_of(self.lab, self._submitted)

    def _worker(self):
        def busy():
            titles = "ray::RayTrainWorker", "ray::Map"
            return [pid for node in NODES for title in titles for pid in self.lab.processes(node, title)]

        found = []
        self._wait(lambda: found.extend(busy()) or found)
        os.kill(self.random.choice(found), signal.SIGKILL)

    def _driver(self):
        os.kill(self.lab.processes(HEAD, "python -m orchestrator")[0], signal.SIGKILL)
        self._submit_again(128 + signal.SIGKILL)

    def _stop(self):
        stopping = self.lab.submit("--stop", re.findall(r"Following (\S+)\.", self.lab.log)[-1])
        assert "has stopped" in stopping.communicate()[0]
        assert "Saving a checkpoint" in self.lab.log
        self._submit_again(130)

    def _node(self):
        self.lab.kill(node := self.random.choice(NODES))
        return lambda: self._replace(node)

    def _silent_node(self):
        self.lab.freeze(node := self.random.choice(NODES))
        return lambda: (self.lab.kill(node), self._replace(node))

    def _tracking_server(self):
        self.lab.kill("mlflow")
        return self.lab.start_mlflow

    def _replace(self, node):
        """Training is to take up the new node by itself."""
        self.lab.start_node(node)
        self.lab.wait_for_nodes()
        if self._phase() in ("patch", "whole"):
            self._wait(lambda: (now := self._posted()).get("workers") == 2 and now["tasks"])

    def _submit_again(self, status):
        assert self._submitted.wait(120) == status
        self._submitted = self.lab.submit(*self._command)

    def _wait(self, condition):
        wait_until(lambda: self._submitted.poll() is not None or condition(), 300, PAUSE)
        assert self._submitted.poll() is None, self.lab.log[-6000:]

    def _paths(self):
        return [file.path for file in self.storage.files()]

    def _written(self):
        """The files that only progress makes or changes."""
        return {file for file in self.storage.files() if re.search(r"\.(parquet|npz)$|results|/run\.json", file.path)}

    def _phase(self):
        paths = "\n".join(self._paths())
        return next((phase for phase, end in ENDS.items() if not re.search(end, paths)), "recording")

    def _posted(self):
        with suppress(StopIteration, FileNotFoundError):
            return (self.storage / next(path for path in self._paths() if path.endswith("progress.json"))).read_json()
        return {}

    def _is_under_way(self):
        if (phase := self._phase()) == "ingest":
            return bool(self._written())
        task = {"patch": "Patches", "whole": "Whole images"}.get(phase)
        return task is None or task in self._posted().get("tasks", ())

    def _moment(self):
        if self._phase() == "ingest":
            return f"{len(self._written())} files written"
        tasks = list(self._posted().get("tasks", {}).values())
        return f"step {tasks[-1][0]} of {tasks[-1][1]}" if self._phase() in ("patch", "whole") else ""
