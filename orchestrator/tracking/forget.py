"""Take out of MLflow what is taken out of a storage."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.entities import ViewType

from orchestrator.runs import Run
from orchestrator.tracking.address import SQLITE, database_file, embedded_uri, uri_beside
from orchestrator.tracking.experiment import TOKEN
from orchestrator.tracking.lookup import asking
from workloads.storage import Location

PARENT = "mlflow.parentRunId"


@dataclass(frozen=True)
class Logged:
    """One of our runs in MLflow, with its children. A child's files go by `/<its id>/<path>`."""

    uri: str
    run: MlflowRun
    children: list[str]

    @property
    def id(self) -> str:
        return self.run.info.run_id

    @property
    def name(self) -> str:
        return self.run.info.run_name or ""

    def registered(self) -> list[str]:
        with asking(self.uri, self.name) as client:
            versions = client.search_model_versions(f"run_id = '{self.id}'")
        return [f"models:/{each.name}/{each.version}" for each in versions]

    def paths(self) -> list[str]:
        """Of the files at the top of it and of its children, which is where our pages and galleries are."""
        with asking(self.uri, self.name) as client:
            own = [each.path for each in client.list_artifacts(self.id)]
            return own + [f"/{child}/{each.path}" for child in self.children for each in client.list_artifacts(child)]

    def read(self, path: str) -> bytes:
        """Empty if there is no such file."""
        run_id, folder, name = self._split(path)
        with asking(self.uri, self.name) as client, TemporaryDirectory() as scratch:
            if name not in (each.path for each in client.list_artifacts(run_id, folder)):
                return b""
            os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
            return Path(client.download_artifacts(run_id, name, scratch)).read_bytes()

    def write(self, path: str, data: bytes) -> None:
        run_id, folder, name = self._split(path)
        with asking(self.uri, self.name) as client, TemporaryDirectory() as scratch:
            (file := Path(scratch, Path(name).name)).write_bytes(data)
            client.log_artifact(run_id, str(file), folder)

    def delete(self) -> None:
        """As MLflow's own button does, which leaves the files."""
        with asking(self.uri, self.name) as client:
            for run_id in *self.children, self.id:
                if client.get_run(run_id).info.lifecycle_stage == "active":
                    client.delete_run(run_id)

    def _split(self, path: str) -> tuple[str, str | None, str]:
        run_id, name = path[1:].split("/", 1) if path.startswith("/") else (self.id, path)
        return run_id, name.rpartition("/")[0] or None, name


def logged_from(storage: Location, runs: Sequence[Run]) -> Iterator[Logged]:
    """All in the storage's own database, and on the servers that these runs went to, what came from this storage."""
    own = embedded_uri(storage) if storage.is_local else None
    tokens = {run.token for run in runs} | {file.path.partition("/")[0] for file in (storage / "comparisons").files()}
    addresses = {own, *(uri_beside(recorded, storage) for run in runs if (recorded := run.recorded_at()))}
    for uri in sorted(filter(None, addresses)):
        if uri.startswith(SQLITE) and not database_file(uri).exists():
            continue
        with asking(uri, "the runs of this storage") as client:
            found = list(_search(client, None if uri == own else {run.study for run in runs}))
        children: dict[str, list[str]] = {}
        for each in found:
            children.setdefault(each.data.tags.get(PARENT, ""), []).append(each.info.run_id)
        for each in (each for each in found if TOKEN in each.data.tags and PARENT not in each.data.tags):
            tags = each.data.tags
            if uri == own or tags[TOKEN] in tokens or tags.get("cxr.folder", "").startswith(f"{storage}/runs/"):
                yield Logged(uri, each, children.get(each.info.run_id, []))


def _search(client: MlflowClient, studies: set[str] | None) -> Iterator[MlflowRun]:
    """Deleted runs too, since they keep their files."""
    for experiment in client.search_experiments(ViewType.ALL, max_results=50_000):
        token, has_more = None, studies is None or experiment.name in studies
        while has_more:
            page = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from page
            token, has_more = page.token, bool(page.token)
