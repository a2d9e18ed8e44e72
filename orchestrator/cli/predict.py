"""`cxr predict` and `cxr export`."""

import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli.options import AsJson, emit, stdout_to_stderr
from orchestrator.cli.read_options import Accept, Negative, Polarity, Turned
from workloads.errors import InputError
from workloads.prediction.extras import require_extra
from workloads.storage import Location

if TYPE_CHECKING:
    from orchestrator.predict.run import Predicted
    from workloads.learning.model import SavedModel
    from workloads.prediction.folder import OutFolder

log = logging.getLogger(__name__)
app = typer.Typer()

Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model's or run's folder, a run's id, or models:/NAME@ALIAS."),
]
Centre = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this centre's calibration and thresholds, from evaluation.per_centre."),
]
Storage = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where to look for an id or a name. By default ./runs and ./demo/runs."),
]


@app.command()
def predict(
    model: Model,
    places: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or s3:// addresses.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for predictions.csv and all else.")],
    overlays: Annotated[bool, typer.Option("--overlays", help="Draw each finding's map on each image.")] = False,
    maps: Annotated[bool, typer.Option("--maps", help="Save each image's maps as numbers.")] = False,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="Write an overlay and a structured report for each image's own study.")
    ] = False,
    centre: Centre = None,
    polarity: Polarity = None,
    negative: Negative = False,
    turned: Turned = 0,
    accept: Accept = None,
    ray: Annotated[
        bool | None, typer.Option(help="By default Ray is used for many files, given a cluster or several GPUs.")
    ] = None,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Score DICOM, PNG or JPEG files with a trained model. The same command resumes it."""
    from orchestrator.predict.run import predict as predict_files
    from workloads.cohort.radiograph import ReadOptions
    from workloads.prediction.folder import OutFolder
    from workloads.prediction.reading import Wanted

    options = ReadOptions(polarity, negative, turned)
    if dicom:
        require_extra("dicom")
    if (root := Location.of(out)).is_local and Path(root.uri).is_file():
        raise InputError(f"--out {out} is a file. Name a folder.")
    with stdout_to_stderr():
        saved = _find(model, storage, centre).at(centre)
        folder = OutFolder.of(root, saved, options, Wanted(maps, overlays, dicom), accept or ())
        summary = _summary(predict_files(saved, places, folder, ray), saved, folder)
    emit(summary, as_json, lambda: _show(summary))


@app.command()
def export(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write.")] = "model.onnx",
    centre: Centre = None,
    storage: Storage = None,
    as_json: AsJson = False,
) -> None:
    """Write a trained model as ONNX, with its window, calibration, thresholds and maps."""
    from orchestrator.console import stdout

    require_extra("onnx")
    if not (file := Location.of(out)).name.endswith(".onnx"):
        raise InputError(f"--out {out} should name a file that ends in .onnx.")
    with stdout_to_stderr():
        saved = _find(model, storage, centre)

        from workloads.prediction.export import to_onnx

        data, gap = to_onnx(saved, centre)
        file.write_bytes(data)
    message = f"Wrote {file}. On trial pictures, its probabilities are within {gap:.0e} of PyTorch's."
    emit({"onnx": file, "difference": gap}, as_json, lambda: stdout.print(message, soft_wrap=True))


def _find(reference: str, storage: str | None, centre: str | None) -> "SavedModel":
    from orchestrator.references import find_model

    model = find_model(reference, Location.of(storage) if storage else None)
    if (own := model.operating_points.centres) and not centre:
        log.info("Using the shared thresholds. For a centre's own, give --centre with one of: %s.", ", ".join(own))
    return model


def _summary(predicted: "Predicted", model: "SavedModel", folder: "OutFolder") -> dict[str, Any]:
    from workloads.evaluation.settings import ABNORMAL

    scored = [row for row in predicted.rows if not row.reason]
    outcomes = (*model.findings, ABNORMAL)
    summary = {
        "predictions": folder.table,
        "outputs": folder.own,
        "files": len(predicted.rows),
        "scored": len(scored),
        "reused": predicted.reused,
        "positive": {name: sum(row.cells[f"{name}_positive"] for row in scored) for name in outcomes},
        "not_scored": dict(Counter(row.reason for row in predicted.rows if row.reason).most_common()),
    }
    if folder.wanted.dicom:
        summary["without_dicom"] = sum(not any(name.endswith(".dcm") for name in row.files) for row in scored)
    return summary


def _show(summary: dict[str, Any]) -> None:
    from orchestrator.console import stdout

    earlier = f", {summary['reused']} of them earlier" if summary["reused"] else ""
    lines = [f"Scored {summary['scored']} of {summary['files']} files{earlier}."]
    lines += [f"{count:>7}  called positive: {name}" for name, count in summary["positive"].items()]
    lines += [f"{count:>7}  not scored: {reason}" for reason, count in summary["not_scored"].items()]
    if count := summary.get("without_dicom"):
        lines.append(f"{count:>7}  got no DICOM results: not DICOM, or its UIDs or study tags are missing or damaged")
    lines += [f"Predictions: {summary['predictions']}", "For research use. Not a medical device."]
    stdout.print("\n".join(lines), soft_wrap=True)
