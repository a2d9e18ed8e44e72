"""One function for each command. `settings` are its `key.path=value` arguments."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cxr.model import Model
from cxr.process import call, own_environment
from cxr.results import Checks, Cohort, Comparison, Run, Search, frame
from workloads.errors import InputError
from workloads.storage import Location

if TYPE_CHECKING:
    from pandas import DataFrame

Place = str | os.PathLike[str]
Settings = Mapping[str, Any] | None


def check(study: Place, settings: Settings = None) -> Checks:
    """Say what would go wrong, and how long a run would take."""
    return Checks(call(["check", *_study(study, settings)], despite_errors=True))


def ingest(study: Place, settings: Settings = None) -> Cohort:
    """Turn the centres' images and sheets into a cohort. Only new or changed files are decoded."""
    return Cohort(call(["ingest", *_study(study, settings)])["cohort"])


def run(study: Place | Run, settings: Settings = None, *, name: str | None = None, resume: str | None = None) -> Run:
    """Ingest, train, and judge the model at each centre. The same call resumes it. A run, or runs:/ID, is repeated."""
    done = call(["run", *_options(name=name, resume=resume), *_study(study, settings)])
    return Run(done["folder"], done)


def tune(study: Place, settings: Settings = None) -> Search:
    """Search loss weights and learning rates. The same call resumes it."""
    return Search(call(["tune", *_study(study, settings)]))


def compare(
    *arms: Place | Run | Sequence[Place | Run],
    settings: Settings = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | None = None,
    storage: Place | None = None,
) -> Comparison:
    """Test whether runs differ at each centre, the reference first. An arm is a run, a list of seeds, or a study."""
    varied = [f"--vary={key}={','.join(map(_value, _several(key, values)))}" for key, values in (vary or {}).items()]
    given = [",".join(map(_name, arm)) if isinstance(arm, list | tuple) else _name(arm) for arm in arms]
    return Comparison(
        call(["compare", *varied, *_options(seeds=seeds, storage=storage), "--", *given, *_set(settings)])
    )


def evaluate(model: Place | Run | Model, study: Place, settings: Settings = None, *, all_images: bool = False) -> Run:
    """Judge a trained model on another cohort, with its thresholds unchanged. Or judge a table of scores."""
    words = ["evaluate", *["--all-images"] * all_images, "--", _name(model), _name(study), *_set(settings)]
    return Run((done := call(words))["folder"], done)


def runs(storage: Place | None = None) -> "DataFrame":
    """A storage's runs, as `cxr runs` lists them."""
    with own_environment():
        from orchestrator.listing import list_runs
        from orchestrator.references import find_storage

        listed = list_runs(find_storage(_name(storage) if storage else None))
    return frame([vars(each) | {"folder": each.folder.uri} for each in listed])


def open_run(reference: Place, storage: Place | None = None) -> Run:
    """A run by its folder or its id. An id is looked for in `storage`, by default ./runs, and then in MLflow."""
    with own_environment():
        from orchestrator.references import find_run

        return Run(find_run(_name(reference), _storage(storage)).folder.uri)


def load_model(reference: Place | Run, storage: Place | None = None, *, device: str | None = None) -> Model:
    """A model by its folder, its run, or its name in MLflow's registry."""
    with own_environment():
        from orchestrator.references import find_model

        return Model(find_model(_name(reference), _storage(storage)).folder.uri, device)


def _storage(place: Place | None) -> Location | None:
    return Location.of(_name(place)) if place else None


def _name(given: object) -> str:
    if isinstance(given, Run | Model):
        return given.folder
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Expected a path or a run, and got a {type(given).__name__}. Settings go in `settings`.")
    return os.fspath(given)


def _study(study: Place | Run, settings: Settings) -> list[str]:
    return ["--", _name(study), *_set(settings)]


def _set(settings: Settings) -> list[str]:
    if not isinstance(settings, Mapping | None):
        raise InputError("Give settings as a dict, such as {'train.whole.epochs': 8}.")
    return [f"{key}={_value(value)}" for key, value in (settings or {}).items()]


def _several(key: str, values: Iterable[Any]) -> Iterable[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"vary: give {key} a list of values.")
    return values


def _value(value: Any) -> str:
    """As YAML, of which JSON is a part. Plain words go unquoted, since they come to name a run."""
    text = json.dumps(value, ensure_ascii=False, default=_plain)
    word = json.loads(text)
    return (
        word if isinstance(word, str) and word != "null" and word.replace("_", "").replace("-", "").isalnum() else text
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else _name(value)  # NumPy's numbers and arrays


def _options(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]
