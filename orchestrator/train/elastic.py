"""A worker group that goes on with the nodes that are left, and grows again when more come.

Ray's own elastic policy looks at the cluster every 20 s, keeps a killed driver's share reserved for three minutes,
and grows at moments that lose work. This one reads the nodes when it decides, and grows just after a checkpoint.
"""

import logging
import time
from contextlib import suppress
from typing import Any

from ray.train.v2._internal.execution.controller import controller
from ray.train.v2._internal.execution.controller.state import ReschedulingState
from ray.train.v2._internal.execution.failure_handling import default as failure_policy
from ray.train.v2._internal.execution.scaling_policy import NoopDecision, ResizeDecision, ScalingDecision
from ray.train.v2._internal.execution.scaling_policy.fixed import FixedScalingPolicy

from orchestrator.cluster.resources import Workers, free_nodes, live_nodes
from orchestrator.train.job import Bulletin, Job

SECONDS_BETWEEN_LOOKS = 2.0
SECONDS_BETWEEN_BIDS = 30.0  # with no room at all
SETTLING_SECONDS = 1.0  # until what a failed group held shows as free


class AllAtOnce(FixedScalingPolicy):
    """For one machine. The base class would start an actor to talk to an autoscaler, and wait for it."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class AsManyAsFit(FixedScalingPolicy):
    """The base class keeps asking the autoscaler for the whole group."""

    def __init__(self, scaling_config: Any, workers: Workers, job: Job) -> None:
        super().__init__(scaling_config)
        self._workers, self._job = workers, job
        self._did_not_start = False
        self._next_look = self._next_bid = 0.0
        self._saved_at: float | None = None  # as of the last look that found room

    def after_controller_start(self, train_run_context: Any) -> None:
        for module in controller, failure_policy:
            module.logger.addFilter(is_news)
        super().after_controller_start(train_run_context)

    def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
        self._did_not_start = isinstance(current_state, ReschedulingState)

    def make_decision_for_non_running_worker_group(self) -> ScalingDecision:
        self._maybe_send_resource_request()
        self._saved_at = None
        if not self._did_not_start:
            return self._resize(self._workers.room(live_nodes()))  # the old group has not yet let go of its share
        time.sleep(SETTLING_SECONDS)
        if not (room := self._workers.room(free_nodes())):
            with suppress(OSError):
                self._job.post(Bulletin())
        return self._resize(room) if room or time.monotonic() > self._next_bid else NoopDecision()

    def make_decision_for_running_worker_group(self, worker_group_state: Any, worker_group_status: Any) -> Any:
        self._maybe_send_resource_request()
        size = worker_group_state.num_workers
        if size < self._workers.count and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
            room = self._workers.room(free_nodes())
            before, self._saved_at = self._saved_at, None
            with suppress(OSError):
                self._saved_at = self._job.saved_at if room else None
            if before is not None and self._saved_at not in (None, before):
                self._saved_at = None
                return self._resize(size + room)
        return NoopDecision()

    def _resize(self, room: int) -> ResizeDecision:
        """With no room, one worker waits for its place, and so shows the autoscaler what is wanted."""
        self._next_bid = time.monotonic() + SECONDS_BETWEEN_BIDS
        return ResizeDecision(max(min(room, self._workers.count), 1), self._workers.resources)


def is_news(record: logging.LogRecord) -> bool:
    """Ray logs each bid that finds no room as a failure of the training, with two screens of traceback."""
    return "The worker group startup timed out" not in record.getMessage()
