"""What the commands return. Each prints its verdict, and shows it with a table in a notebook."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING, Any

from cxr.model import Model
from cxr.process import own_environment
from workloads.storage import Location

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from cxr.dataset import CohortDataset
    from orchestrator import runs


def frame(rows: Iterable[dict[str, Any]]) -> "DataFrame":
    """Nested values get dotted columns."""
    import pandas

    return pandas.json_normalize(list(rows))


class _Shown:
    _numbers = "{:.3f}"

    def _lines(self) -> Sequence[str]:
        raise NotImplementedError

    def _table(self) -> "DataFrame | None":
        return None

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        title, *lines = (escape(line) for line in self._lines())
        table = "" if (rows := self._table()) is None else rows.to_html(float_format=self._numbers.format, na_rep="")
        said = "".join(f"<p>{line}</p>" for line in lines)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b></p>{said}{table}</div>'


class Run(_Shown):
    """A run in its storage. `json` is what the command printed, where a command returned it."""

    def __init__(self, folder: str, json: dict[str, Any] | None = None) -> None:
        with own_environment():
            from orchestrator import runs

        self._run, self.folder, self.json = runs.Run.open(Location.of(folder)), folder, json or {}
        self.id, self.name, self.settings = self._run.id, self._run.title, self._run.settings
        self.report = self._run.report.uri

    @cached_property
    def _results(self) -> "runs.Results":
        return self._run.results()

    @property
    def verdict(self) -> list[str]:
        return self._results.verdict

    @property
    def warnings(self) -> list[str]:
        return self.json.get("warnings", self._results.warnings)

    @property
    def metrics(self) -> "DataFrame":
        """On the test split. A row for each centre, and a column for each of MLflow's keys, such as `auc/macro`."""
        import pandas

        return pandas.DataFrame.from_dict(self._results.centres, "index", float).rename_axis("centre")

    @property
    def predictions(self) -> "DataFrame":
        """A row for each validation and test image, with each finding's probability and label."""
        import pandas

        self._results  # noqa: B018  (refuses a run that is unfinished or damaged)
        return pandas.read_parquet(BytesIO(self._run.predictions.read_bytes()))

    @property
    def gaps(self) -> "DataFrame":
        """A row for each pair of centres, finding and metric, with the difference and its two parts."""
        return frame(self._results.gaps)

    @property
    def history(self) -> "DataFrame":
        """A row for each epoch of each stage."""
        from dataclasses import asdict

        return frame({"stage": each.stage} | asdict(epoch) for each in self._run.histories() for epoch in each.epochs)

    @cached_property
    def model(self) -> Model:
        return Model(self._run.model.uri)

    @cached_property
    def cohort(self) -> "Cohort":
        return Cohort(self._run.open_cohort().location.uri)

    def _lines(self) -> list[str]:
        if not self._run.is_finished:
            return [f"Run {self.name} ({self.id})", (self._run.failure() or {}).get("reason", "It has not finished.")]
        return [f"Run {self.name} ({self.id})", *(f"Warning: {each}" for each in self.warnings), *self.verdict]

    def _table(self) -> "DataFrame | None":
        if not self._run.is_finished:
            return None
        areas = self.metrics.filter(regex="^auc/").rename(columns=lambda key: key.removeprefix("auc/"))
        return areas.rename_axis(index=None, columns="test AUC")


class Comparison(_Shown):
    def __init__(self, json: dict[str, Any]) -> None:
        self.json, self.id, self.report, self.verdict = json, json["run_id"], json["report"], json["verdict"]

    @property
    def contrasts(self) -> "DataFrame":
        """Each arm against the first: a row for each centre, metric and outcome."""
        return frame(self.json["contrasts"])

    def _lines(self) -> list[str]:
        return [f"Comparison with {self.json['reference']}", *self.verdict]

    def _table(self) -> "DataFrame":
        areas = self.contrasts.query("metric == 'auc'").set_index(["arm", "centre", "outcome"])
        names = {"difference.value": "AUC difference", "difference.low": "95% from", "difference.high": "to"}
        return areas[list(names)].astype(float).rename(columns=names)


class Search(_Shown):
    """`best` and `own` are study files, which `run` and `compare` take. They reuse the search's training."""

    _numbers = "{:.3g}"  # a learning rate is small

    def __init__(self, json: dict[str, Any]) -> None:
        self.json, self.id, self.report, self.verdict = json, json["run_id"], json["report"], json["verdict"]
        self.best, self.own = json["best"], json["own"]

    @property
    def trials(self) -> "DataFrame":
        """A row for each trial, with its validation score and a column for each setting that was searched."""
        rows = (
            {key: each[key] for key in ("number", "status", "score")} | each["values"] for each in self.json["trials"]
        )
        return frame(rows).set_index("number")

    def _lines(self) -> list[str]:
        return ["Search", *self.verdict]

    def _table(self) -> "DataFrame":
        return self.trials.sort_values("score", ascending=False).head()


class Checks(_Shown):
    """True if nothing stops a run."""

    def __init__(self, json: dict[str, Any]) -> None:
        self.json, self.ok, self.estimate = json, bool(json["ok"]), json.get("estimate")

    def __bool__(self) -> bool:
        return self.ok

    @property
    def checks(self) -> "DataFrame":
        return frame(self.json["checks"])

    def _lines(self) -> list[str]:
        said = (f"{each['level']}: {each['message']}" for each in self.json["checks"])
        return ["The study can run." if self.ok else "The study has errors.", *said]


class Cohort(_Shown):
    """Ingested images with their labels, split by patient."""

    def __init__(self, folder: str) -> None:
        from workloads.cohort import store

        self._cohort = store.Cohort.open(Location.of(folder))
        self.folder, self.findings, self.centres = folder, self._cohort.findings, self._cohort.centres

    @property
    def cases(self) -> "DataFrame":
        """A row for each image. A finding's column is 1, 0, or NaN where its label is unknown."""
        import pandas

        from workloads.cohort.case import label_matrix

        facts = "image_id", "patient", "centre", "split", "view", "sex", "age", "vendor"
        table = pandas.DataFrame({name: [getattr(case, name) for case in self._cohort.cases] for name in facts})
        labels = pandas.DataFrame(label_matrix(self._cohort.cases), columns=self.findings)
        return table.join(labels, rsuffix="_label")

    def dataset(
        self, split: str, centre: str | None = None, transform: "Callable[[Tensor], Any] | None" = None
    ) -> "CohortDataset":
        """A PyTorch `Dataset` of the `train`, `validation` or `test` images, of one centre or of all."""
        from cxr.dataset import CohortDataset

        return CohortDataset(self._cohort, split, centre, transform)

    def _lines(self) -> list[str]:
        from workloads.cohort.summary import cohort_warnings

        title = f"Cohort of {len(self._cohort.cases):,} images at {self._cohort.image_size} px"
        return [title, *(f"Warning: {each}" for each in cohort_warnings(self._cohort.summary))]

    def _table(self) -> "DataFrame":
        groups = (cases := self.cases).groupby(["centre", "split"])
        positives = groups[list(cases.columns[-len(self.findings) :])].sum().astype(int)
        return groups.size().to_frame("images").join(positives, rsuffix=" (finding)")
