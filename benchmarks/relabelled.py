"""Finished runs, judged on the labels that Google's radiologists gave to some of NIH's images (Majkowska et al. 2020).

    python -m benchmarks.relabelled radiologists.csv RUN...

The sheet has `image`, `nodule`, `airspace_opacity` and `pneumothorax`. Only validation and test images count.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from orchestrator.runs import Run
from workloads.evaluation.metrics import auc
from workloads.storage import Location

COLUMNS = {"nodule": "nodule", "consolidation": "airspace_opacity", "pneumothorax": "pneumothorax"}


def labels_by_id(sheet: Path, storage: Location) -> pd.DataFrame:
    (listing,) = Path(storage.path).glob("private/studies/*/files.csv")
    files = pd.read_csv(listing).dropna(subset="image_id")
    files["image"] = [PurePath(path).name for path in files.path]
    return pd.read_csv(sheet).merge(files[["image", "image_id"]], on="image").set_index("image_id")


def macro_auc(labels: pd.DataFrame, ids: Sequence[str], scores: Mapping[str, np.ndarray]) -> float:
    truth = labels.reindex(ids)
    return float(np.mean([auc(truth[column].to_numpy(float), scores[finding]) for finding, column in COLUMNS.items()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("runs", nargs="+", type=Location.of)
    given = parser.parse_args()
    print("| run | images | macro AUC |\n|---|---|---|")
    for run in map(Run.open, given.runs):
        labels, table = labels_by_id(given.sheet, run.storage), pd.read_parquet(run.predictions.path)
        labels = labels[labels.split != "train"]
        area = macro_auc(labels, table.image_id, {finding: table[finding].to_numpy() for finding in COLUMNS})
        print(f"| {run.title} | {table.image_id.isin(labels.index).sum()} | {area:.3f} |")


if __name__ == "__main__":
    main()
