"""Time `cxr predict` beside MONAI with pytorch-grad-cam, and see how well the ways of predicting agree.

python benchmarks/predict.py speed MODEL IMAGES [--peer-images N]    MODEL is a ResNet's folder, IMAGES holds DICOMs
python benchmarks/predict.py start MODEL FILE
python benchmarks/predict.py agreement RUN IMAGES                    IMAGES holds some of the run's test images
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import orchestrator  # noqa: F401  (MONAI imports MLflow, which this keeps from sending telemetry)

IMAGES = 1000
PEER_BATCH = 8
CXR = Path(sys.executable).with_name("cxr")


def timed(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def ours(model: Path, files: list[Path], *options: str) -> float:
    with TemporaryDirectory() as out:
        seconds, printed = timed(CXR, "predict", model, *files, "--out", out, "--json", *options)
    assert json.loads(printed)["scored"] == len(files), printed
    return seconds


def peer(model: Path, files: list[Path], frozen: bool) -> None:
    """Scores and a map for each finding. Prints the seconds that an image took once the first batch was done."""
    import numpy as np
    import torch
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose, LoadImage, NormalizeIntensity, Resize, ToTensor
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    from workloads.prediction import load_model

    predictor = load_model(model, "cpu")
    network, size = predictor.network, predictor.model.network.image_size
    network.register_forward_hook(lambda module, images, output: output.logits)
    last = network.backbone.layer4[-1]
    if frozen:  # so that the backward pass ends at the layer that is explained
        network.requires_grad_(False)
        last.bn2.requires_grad_(True)
    load = LoadImage(reader="PydicomReader", ensure_channel_first=True, image_only=True, swap_ij=False)
    steps = Compose([load, Resize((size, size)), NormalizeIntensity(), ToTensor(track_meta=False)])
    cam, ends = GradCAM(network, [last]), []
    with TemporaryDirectory() as out:
        for number, images in enumerate(DataLoader(Dataset(list(map(str, files)), steps), batch_size=PEER_BATCH)):
            targets = ([ClassifierOutputTarget(i)] * len(images) for i in range(len(predictor.model.findings)))
            maps = np.stack([cam(images, each) for each in targets], 1)
            np.savez(Path(out, str(number)), scores=torch.sigmoid(cam.outputs).detach(), maps=maps[..., ::16, ::16])
            ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) / (len(files) - PEER_BATCH))


def speed(model: Path, images: Path, peer_images: int) -> None:
    files = sorted(images.iterdir())[:IMAGES]
    runs = [ours(model, files, "--maps") for _ in range(3)]
    print(f"cxr predict --maps, {len(files)} images: {', '.join(f'{seconds:.1f}' for seconds in runs)} s")
    for options in ("--overlays",), ("--maps", "--ray"):
        print(f"cxr predict {' '.join(options)}: {ours(model, files, *options):.1f} s")
    for mode in "peer", "frozen-peer":
        seconds, printed = timed(sys.executable, __file__, mode, model, images, "--peer-images", peer_images)
        whole = seconds + float(printed) * (len(files) - peer_images)
        print(
            f"{mode}: {seconds:.1f} s for {peer_images} images, {1000 * float(printed):.0f} ms an image, "
            f"so {whole:.0f} s for all: {whole / statistics.median(runs):.1f} times ours"
        )


def start(model: Path, file: Path) -> None:
    print("one image:", ", ".join(f"{ours(model, [file]):.1f}" for _ in range(3)), "s")
    print("cxr --help:", ", ".join(f"{timed(CXR, '--help')[0]:.2f}" for _ in range(5)), "s")


def agreement(run: Path, images: Path, count: int = 100) -> None:
    """The largest difference of each way's probabilities from those of the run's own evaluation."""
    import mlflow.pyfunc
    import numpy as np
    import onnxruntime
    import pandas as pd

    from orchestrator.tracking.experiment import Experiment
    from orchestrator.tracking.model import log_model
    from workloads.cohort.decode import identify
    from workloads.cohort.radiograph import read_radiograph, resize
    from workloads.prediction import load_model

    predictor, evaluated = load_model(run), pd.read_parquet(run / "predictions.parquet").set_index("image_id")
    outcomes, files, squares, expected = [*predictor.model.findings, "abnormal"], [], [], []
    for file in sorted(images.iterdir()):
        pixels = read_radiograph(file.read_bytes()).pixels
        if (image_id := identify(pixels)) in evaluated.index:
            files.append(file)
            squares.append(resize(pixels, predictor.model.network.image_size))
            expected.append(evaluated.loc[image_id, outcomes])
        if len(files) == count:
            break
    found = {"Python": [list(predictor.predict(file).probabilities.values()) for file in files]}
    with TemporaryDirectory() as out:
        timed(CXR, "predict", run, *files, "--out", out)
        rows = csv.DictReader(Path(out, "predictions.csv").read_text("utf-8-sig").splitlines())
        found["cxr predict"] = [[row[name] for name in outcomes] for row in rows]
        timed(CXR, "export", run, "--out", f"{out}/model.onnx")
        session = onnxruntime.InferenceSession(f"{out}/model.onnx")
        found["ONNX Runtime"] = session.run(["probabilities"], {"pixels": np.stack(squares)})[0]
        entry = Experiment.open(f"sqlite:///{out}/mlflow.db", "agreement").entry("model", "model")
        log_model(entry, predictor.model.folder)
        logged = mlflow.pyfunc.load_model(f"{entry.run.info.artifact_uri}/model")
        found["MLflow model"] = logged.predict({"image": [file.read_bytes() for file in files]})[outcomes]
    for way, probabilities in found.items():
        gap = np.abs(np.array(probabilities, float) - np.array(expected, float)).max()
        print(f"{way}: {gap:.1e} over {len(files)} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("speed", "start", "agreement", "peer", "frozen-peer"))
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--peer-images", type=int, default=IMAGES, help="time the peer on this many, and extrapolate")
    given = parser.parse_args()
    if given.mode == "speed":
        speed(given.model, given.images, given.peer_images)
    elif given.mode.endswith("peer"):
        peer(given.model, sorted(given.images.iterdir())[: given.peer_images], given.mode == "frozen-peer")
    else:
        {"start": start, "agreement": agreement}[given.mode](given.model, given.images)


if __name__ == "__main__":
    main()
