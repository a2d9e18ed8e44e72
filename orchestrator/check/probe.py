"""Try on every node what a job will need there."""

import logging
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from orchestrator.cluster.requirements import INSTALL_SECONDS
from orchestrator.study import Study
from workloads.cohort.archives import is_zip
from workloads.errors import InputError
from workloads.storage import UNFINISHED, Location

log = logging.getLogger(__name__)

# A checkpoint, a pickle or a decoded image could differ between two versions of these.
PACKAGES = ("cxr-curriculum", "imagecodecs", "numpy", "pyarrow", "pydantic", "pydicom", "timm", "torch")
ANSWER_SECONDS = 30
NAMED_NODES = 5
SHARE = "Use an object store, or a folder that every node mounts, and give every node the same keys."


def node_faults(study: Study) -> tuple[int, list[str]]:
    """How many nodes answered, and each fault once, with the nodes that have it. Nothing is left in the storage."""
    import ray
    from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError

    samples = {name: file for name, centre in study.centres.items() if (file := _first_file(centre.images))}
    marker = probe_file(study.storage)
    try:
        marker.write_bytes(b"")
    except OSError as error:
        raise InputError(f"storage: cannot write to {study.storage}: {error}. Choose another storage.") from error
    try:
        task, own = ray.remote(num_cpus=0, max_retries=0)(_probe), _versions()
        asked = {
            task.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote(marker, samples, own): node
            for node in ray.nodes()
            if node["Alive"]
        }
        installing = "pip" in ray.get_runtime_context().runtime_env  # each node does, before its first task
        if installing:
            log.info("Waiting for every node to have the job's packages.")
        seconds = INSTALL_SECONDS if installing else ANSWER_SECONDS
        ready, silent = ray.wait(list(asked), num_returns=len(asked), timeout=seconds)
    finally:
        marker.delete()
    for each in silent:
        ray.cancel(each)
    answered, nodes = 0, defaultdict(list)
    for answer in ready:
        with suppress(RayError):  # the node has just been lost, which a job survives
            try:
                faults = ray.get(answer)
            except RayTaskError as error:
                faults = [f"cannot run cxr ({str(error).splitlines()[-1]}). Give every node the same image."]
            except RuntimeEnvSetupError as error:
                faults = [f"cannot install the job's packages ({str(error).strip()[-300:]}). Give it a package index."]
            answered += 1
            for fault in faults:
                nodes[fault].append(asked[answer]["NodeManagerAddress"])
    return answered, [f"{_name(sorted(addresses))}: {fault}" for fault, addresses in nodes.items()]


def probe_file(storage: Location) -> Location:
    """A name to try writing to. A storage that is not yet made is judged by the folder that will hold it."""
    return nearest_existing(storage) / f".{uuid.uuid4().hex}{UNFINISHED}"


def nearest_existing(folder: Location) -> Location:
    return nearest_existing(folder.parent) if folder.is_local and not folder.exists() else folder


def _first_file(images: Location) -> Location | None:
    if is_zip(images):
        return images
    if not images.is_local:
        return next((images / file.path for file in images.files()), None)
    files = (Path(folder, name) for folder, _, names in os.walk(images.uri) for name in names)
    return next((Location.of(file) for file in files if file.is_file() and os.access(file, os.R_OK)), None)


def _probe(marker: Location, samples: Mapping[str, Location], versions: Mapping[str, str]) -> list[str]:
    return [*_storage_faults(marker), *_image_faults(samples), *_version_faults(versions)]


def _storage_faults(marker: Location) -> Iterator[str]:
    try:
        marker.read_bytes()
    except OSError:
        yield f"the storage in {marker.parent} does not show what the driver wrote there. {SHARE}"
        return
    try:
        (own := probe_file(marker.parent)).write_bytes(b"")
        own.delete()
    except OSError as error:
        yield f"cannot write to {marker.parent} ({error.strerror or 'refused'}). Give the node write permission."


def _image_faults(samples: Mapping[str, Location]) -> Iterator[str]:
    for centre, file in samples.items():
        try:
            with file.reading() as stream:
                stream.read(1)
        except OSError:  # the message would hold the file's name, which may be a patient's
            yield f"cannot read centres.{centre}.images. {SHARE}"


def _version_faults(drivers: Mapping[str, str]) -> Iterator[str]:
    for name, version in _versions().items():
        if version != drivers[name]:
            yield f"{name} is {version}, and the driver's is {drivers[name]}. Give every node the same image."


def _versions() -> dict[str, str]:
    """Without a build's suffix, such as torch's +cpu on a head node. Ray itself refuses another Ray or Python."""
    found = {name: next((each.version for each in distributions(name=name)), "missing") for name in PACKAGES}
    return {name: text.partition("+")[0] for name, text in found.items()}


def _name(addresses: list[str]) -> str:
    more = f" and {len(addresses) - NAMED_NODES} more" * (len(addresses) > NAMED_NODES)
    return f"node{'s' * (len(addresses) > 1)} {', '.join(addresses[:NAMED_NODES])}{more}"
