"""`cxr runs` and `cxr clean`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import AsJson, emit, stdout_to_stderr
from orchestrator.clock import spell
from workloads.errors import InputError

if TYPE_CHECKING:
    from orchestrator.clean.erase import Erased
    from orchestrator.clean.sweep import Cleaned
    from orchestrator.listing import Listed

app = typer.Typer()

Storage = Annotated[
    str | None, typer.Argument(metavar="[STORAGE|STUDY]", help="By default ./runs, or else ./demo/runs.")
]
MOST_CENTRES = 3  # in a run's line
MOST_PATHS = 5  # of each kind


@app.command()
def runs(storage: Storage = None, as_json: AsJson = False) -> None:
    """List a storage's runs: their state, progress, result and size."""
    from orchestrator.listing import list_runs
    from orchestrator.references import find_storage

    listed = list_runs(find_storage(storage))
    emit({"runs": list(map(vars, listed))}, as_json, lambda: _show_runs(listed))


@app.command()
def clean(
    storage: Storage = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete. Without it, only list what would go.")] = False,
    idle_days: Annotated[
        float, typer.Option(min=0, help="Unfinished work counts as abandoned after this many days without a change.")
    ] = 7,
    run: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Delete this run too, with its record in MLflow.")
    ] = None,
    patient: Annotated[
        str | None, typer.Option(metavar="ID", help="Erase this patient, and do nothing else. The hospital's id.")
    ] = None,
    centre: Annotated[str | None, typer.Option(metavar="NAME", help="The patient's, if several use that id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Free the space of what no run needs, or erase one patient."""
    from orchestrator.references import find_run, find_storage

    if (patient is None and centre) or (patient is not None and run):
        raise InputError("--centre goes with --patient, and --run does not. Give them in two commands.")
    place = find_storage(storage)
    if patient is not None:
        from orchestrator.clean.erase import erase

        with stdout_to_stderr():
            erased = erase(place, patient, centre, yes)
        result = {"deleted": yes, **asdict(erased)}
        return emit(result, as_json, lambda: _show_erased(erased, yes, place.is_local))

    from orchestrator.clean.sweep import clean as sweep

    unwanted = [find_run(each, place) for each in run or ()]
    if elsewhere := [each for each in unwanted if each.storage != place]:
        raise InputError(f"{elsewhere[0].folder} is not in {place}. Name its storage.")
    with stdout_to_stderr():
        done = sweep(place, yes, idle_days, unwanted)
    items = [{"kind": each.kind, "path": each.path, "bytes": size} for each, size in done.removals]
    freeable = sum(size for _, size in done.removals)
    result = {"deleted": yes, "freed_bytes": freeable, "items": items, "kept": done.kept, "busy": done.busy}
    return emit(result, as_json, lambda: _show_cleaned(done, yes))


def _show_runs(listed: Sequence["Listed"]) -> None:
    """As plain columns, since a table of Rich's takes seconds for a thousand rows."""
    if not listed:
        return print("This storage has no runs yet.")
    several = len({run.study for run in listed}) > 1
    rows = [("id", "began", "state", "size", "test macro AUC, or progress", "name")]
    for run in listed:
        began = f"{datetime.fromisoformat(run.began).astimezone():%Y-%m-%d %H:%M}" if run.began else ""
        name = f"{run.study}: {run.name}" if several else run.name
        rows.append((run.id[:8], began, run.state, _size(run.bytes), _standing(run), name))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, reason in zip(rows, ["", *(run.reason for run in listed)], strict=True):
        print(_plain("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))
        if reason:
            print(_plain(f"{'':10}{reason.splitlines()[0]}"))
    return None


def _standing(run: "Listed") -> str:
    if run.auc is None:
        return run.progress + (f", {spell(run.seconds_left)} left" if run.seconds_left is not None else "")
    said = [f"{centre} {'undefined' if auc is None else f'{auc:.3f}'}" for centre, auc in run.auc.items()]
    return ", ".join(said[:MOST_CENTRES]) + f" +{len(said) - MOST_CENTRES}" * (len(said) > MOST_CENTRES)


def _show_cleaned(done: "Cleaned", deleted: bool) -> None:
    if done.busy:
        return print("An ingest, search or comparison is running, and may come to use anything. Nothing can go yet.")
    kinds = defaultdict(list)
    for removal, size in done.removals:
        kinds[removal.kind].append((size, removal.path))
    for kind, items in kinds.items():
        print(f"{_size(sum(size for size, _ in items)):>9}  {kind}")
        for _, path in sorted(items, reverse=True)[:MOST_PATHS]:
            print(_plain(f"{'':13}{path}"))
        if len(items) > MOST_PATHS:
            print(f"{'':13}and {len(items) - MOST_PATHS:,} more, which --json lists")
    if done.kept:
        print("Kept because it is recent, unless you give --idle-days 0:", *map(_plain, done.kept), sep="\n  ")
    total = _size(sum(size for _, size in done.removals))
    if not kinds:
        return print("There is nothing to delete.")
    return print(f"Freed {total}." if deleted else f"This would free {total}. Add --yes to delete it.")


def _show_erased(erased: "Erased", deleted: bool, is_local: bool) -> None:
    whose = f"one patient at {', '.join(erased.centres)}, with {erased.images:,} of the stored images"
    lines = ["That patient was erased earlier." if erased.earlier else f"{'Erased' if deleted else 'Found'} {whose}."]
    if not (erased.images or erased.earlier):
        lines.append("No stored image goes by that id. If the patient has another id, erase that one too.")
    if erased.files:
        lines += ["", "Remove these files from the centre's folder yourself, and their rows from its sheets:"]
        lines += [f"  {path}" for path in erased.files]
    if erased.models:
        lines += ["", "These models learnt from the patient, and stay until you delete them with --run:"]
    for model in erased.models:
        about = [model.name, *model.registered, *["unfinished"] * (not model.finished)]
        lines.append(f"  {model.id}  {', '.join(about)}" + ", only in MLflow" * model.place.startswith("runs:/"))
    if not erased.models:
        lines += ["", "No model here learnt from the patient."]
    if not is_local:
        lines += ["", "Other machines that have read this storage keep pictures in CXR_CACHE. Empty those folders."]
    if not (deleted or erased.earlier):
        lines += ["", "Nothing was changed. Add --yes to erase the patient, which cannot be undone."]
    print(*map(_plain, lines), sep="\n")


def _plain(text: str) -> str:
    """A name must not steer the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else "?" for each in text)


def _size(count: float) -> str:
    for unit in "B", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
