"""Whether the nodes and the tracking server can carry a study. Embedded, finding out starts no Ray."""

import logging
from collections.abc import Callable, Iterator
from typing import Literal

from orchestrator.check.probe import node_faults
from orchestrator.cluster import gauges, runtime
from orchestrator.cluster.resources import (
    GPU_GROUP,
    Load,
    cluster_nodes,
    declared_nodes,
    limits_are_unknown,
    live_nodes,
    plan_workers,
    spare_gpus,
)
from orchestrator.pretrained import first_weights
from orchestrator.study import Study
from orchestrator.tracking.address import SQLITE, require_sound_database, tracking_uri
from workloads.errors import InputError

log = logging.getLogger(__name__)

Level = Literal["ok", "warning", "error"]
Remarks = Iterator[tuple[Level, str]]


def require_ready(study: Study) -> None:
    """Before every job. A tracking server that is merely down does not hold it up, since MLflow is caught up later."""
    require(study, check_nodes, check_workers, lambda study: check_tracking(study, if_down="warning"))


def require(study: Study, *checks: Callable[[Study], Remarks]) -> None:
    errors = []
    for level, message in (remark for check in checks for remark in check(study)):
        if level == "error":
            errors.append(message)
        elif level == "warning":
            log.warning("%s", message)
    if errors:
        raise InputError("\n".join(errors))
    gauges.export_driver(study.name)


def check_nodes(study: Study) -> Remarks:
    if runtime.is_embedded():
        return
    runtime.connect()
    answered, faults = node_faults(study)
    yield from (("error", fault) for fault in faults)
    if not faults:
        yield "ok", f"{answered} nodes have this one's versions, read the images, and write and read the storage"
    if answered < len(live_nodes()):
        yield "warning", "some node did not answer, and is unchecked. `ray status` shows whether it is alive."
    places = (study.storage, *(centre.images for centre in study.centres.values()))
    if declared_nodes() and (folders := [str(place) for place in places if place.is_local]):
        yield "warning", f"nodes that start later are unchecked, and must also mount {', '.join(folders)}"


def check_network(study: Study) -> Remarks:
    weights = first_weights(study)  # before the slow import, so that a typo is answered at once

    from workloads.learning.network import Network

    parameters = sum(each.numel() for each in Network(study.model, len(study.findings), weights).parameters())
    yield "ok", f"{study.model.backbone} ({parameters / 1e6:.1f} million parameters) can be built with its weights"


def check_workers(study: Study) -> Remarks:
    wanted = study.train.workers
    if runtime.is_embedded() and wanted in ("auto", 1):
        return  # these fit any machine
    if not runtime.is_embedded():
        runtime.connect()
    nodes, load = cluster_nodes(), Load.of(study.model, study.train)
    declare = (
        f"If it can add GPU nodes, set {GPU_GROUP} on the head to their most nodes, cores and GPUs, such as 4,16,2."
    )
    unknown = limits_are_unknown()
    try:
        workers = plan_workers(wanted, nodes, load)
    except InputError as error:
        yield "error", f"{error} {declare}" if unknown else str(error)
        return
    if workers.gpu or wanted != "auto":
        yield "ok", (wanted == "auto" and spare_gpus(workers, nodes, load)) or f"there is room for {workers}"
    elif unknown:
        yield "error", f"train.workers: the cluster has no GPU now. {declare} To train on CPU, give a number."
    else:
        yield "warning", f"the cluster has no GPU, so train.workers=auto means {workers}"


def check_tracking(study: Study, if_down: Level = "error") -> Remarks:
    uri = tracking_uri(study.tracking.uri, study.storage)
    require_sound_database(uri)
    if not uri.startswith(SQLITE):
        from orchestrator.tracking.rehearsal import ServerDown, rehearse

        try:
            yield "ok", rehearse(uri, study.name)
        except (ServerDown, InputError) as error:
            yield if_down if isinstance(error, ServerDown) else "error", str(error)
    elif not runtime.is_embedded():
        runtime.connect()
        if len(live_nodes()) > 1 or declared_nodes():
            yield (
                "error",
                "tracking.uri: SQLite is not safe on a disk that nodes share, and is lost with a node that keeps it. "
                "Set tracking.uri or MLFLOW_TRACKING_URI to a tracking server.",
            )
