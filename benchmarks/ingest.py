"""Time `cxr ingest`: beside MONAI on full-size files, and alone on very many small ones.

python benchmarks/ingest.py make DIR      writes the full-size files, about 1.7 GB
python benchmarks/ingest.py peer DIR      beside MONAI, with the fastest of the decoders that pydicom finds
python benchmarks/ingest.py scale DIR     writes and ingests 3,000 and 30,000 small images
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from timeit import repeat

import numpy as np

ROWS, COLUMNS, SIZE = 2500, 2250, 1024
# More than a batch holds, so that no batch meets a picture twice. Further files are hard links to these.
PICTURES = 65
# About three minutes of MONAI's time each.
FILES = {"uncompressed": 3000, "JPEG Lossless": 1000, "JPEG-LS": 1000, "JPEG 2000": 280}
START_FILES = 4  # a run this short is all start-up
SCALES = (3_000, 30_000)
CXR = Path(sys.executable).with_name("cxr")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of the largest process that the command waited for, which is the driver
    printed: str


def timed(*command: object) -> Timing:
    os.sync()  # so that no command pays for the writes of the one before
    start = time.perf_counter()
    quiet = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{command} failed")
        return Timing(seconds, usage.ru_maxrss / 1024, process.stdout.read())


def dicom(pixels: np.ndarray, syntax: str) -> bytes:
    import imagecodecs
    from pydicom import Dataset, uid
    from pydicom.encaps import encapsulate

    data = Dataset()
    data.SOPClassUID, data.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
    data.ViewPosition, data.PatientID, data.PixelSpacing = "PA", "patient", [0.15, 0.15]
    data.set_pixel_data(pixels, "MONOCHROME2", 12)
    if syntax != "uncompressed":
        data.file_meta.TransferSyntaxUID, encode, options = {
            "JPEG Lossless": (
                uid.JPEGLosslessSV1,
                imagecodecs.jpeg8_encode,
                {"lossless": True, "predictor": 1, "bitspersample": 12},
            ),
            "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode, {}),
            "JPEG 2000": (
                uid.JPEG2000Lossless,
                imagecodecs.jpeg2k_encode,
                {"codecformat": "j2k", "bitspersample": 12, "reversible": True},
            ),
        }[syntax]
        data.PixelData = encapsulate([bytes(encode(pixels, **options))])
        data["PixelData"].VR = "OB"
    data.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def chests() -> Iterable[np.ndarray]:
    """Phantom chests at 12 bits, with noise that makes them compress about as badly as real ones."""
    import cv2

    from workloads.phantom.cohort import plan_exams
    from workloads.phantom.exposure import expose

    rng = np.random.default_rng(0)
    for exam in plan_exams(PICTURES, 0):
        smooth = cv2.resize(expose(exam, 0, 500)[0].astype(np.float32), (COLUMNS, ROWS))
        noise = rng.standard_normal(smooth.shape, np.float32)
        yield np.clip(200 + 3600 * smooth + 20 * noise, 0, 4095).astype(np.uint16)


def write_study(folder: Path, names: list[str], size: int) -> None:
    rows = (f"{name},p{n // 2},{int(n % 7 == 0)},{int(n % 11 == 0)}\n" for n, name in enumerate(names))
    (folder / "labels.csv").write_text("image,patient,nodule,effusion\n" + "".join(rows))
    centres = {"A": {"images": "images", "labels": "labels.csv"}}
    study = {"findings": ["nodule", "effusion"], "centres": centres, "model": {"image_size": size}}
    (folder / "study.yaml").write_text(json.dumps(study))


def make(root: Path) -> None:
    for name in *FILES, "start":
        (root / name / "images").mkdir(parents=True)

    def write(number: int, pixels: np.ndarray) -> None:
        for syntax in FILES:
            (root / syntax / "images" / f"{number:04}.dcm").write_bytes(dicom(pixels, syntax))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(write, range(PICTURES), chests()))
    for name, count in (FILES | {"start": START_FILES}).items():
        source = root / (name if name in FILES else "uncompressed") / "images"
        names = [f"{number:04}.dcm" for number in range(count)]
        for number, file in enumerate(root / name / "images" / each for each in names):
            if not file.exists():
                file.hardlink_to(source / f"{number % PICTURES:04}.dcm")
        write_study(root / name, names, SIZE)


def make_small(folder: Path, count: int) -> None:
    import cv2

    rng = np.random.default_rng(0)
    header = dicom(np.zeros((40, 40), np.uint16), "uncompressed")[: -2 * 40 * 40]
    chest = cv2.resize(next(iter(chests())), (40, 40), interpolation=cv2.INTER_AREA) // 2
    names = [f"{n // 1000:03}/{n:06}.dcm" for n in range(count)]
    for file in (folder / "images" / name for name in names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(header + (chest + rng.integers(0, 200, chest.shape, np.uint16)).tobytes())
    write_study(folder, names, 32)


def fastest_decoder(folder: Path) -> str:
    """Of the plugins that pydicom has for these files. Empty where they are not compressed."""
    from pydicom import dcmread
    from pydicom.pixels import get_decoder, pixel_array

    data, seconds = dcmread(min((folder / "images").iterdir())), {}
    for plugin in get_decoder(data.file_meta.TransferSyntaxUID).available_plugins:
        with suppress(RuntimeError):  # not at this depth
            seconds[plugin] = min(repeat(partial(pixel_array, data, decoding_plugin=plugin), number=1, repeat=3))
    return min(seconds, key=seconds.__getitem__, default="")


def monai(folder: Path) -> None:
    """Fill a PersistentDataset's cache, with a worker on every core and nothing sent back."""
    import torch
    from monai.data import PersistentDataset
    from monai.transforms import CastToType, Compose, LoadImage, Resize
    from pydicom import dcmread
    from pydicom.pixels import get_decoder

    decoder = get_decoder(dcmread(min((folder / "images").iterdir())).file_meta.TransferSyntaxUID)
    for plugin in set(decoder.available_plugins) - {os.environ["DECODER"]}:
        decoder.remove_plugin(plugin)
    load = LoadImage(reader="PydicomReader", ensure_channel_first=True, image_only=True)
    steps = Compose([load, Resize((SIZE, SIZE)), CastToType(torch.int16)])
    files = sorted(map(str, (folder / "images").iterdir()))
    dataset = PersistentDataset(files, steps, folder / "runs")
    loader = torch.utils.data.DataLoader(dataset, num_workers=len(os.sched_getaffinity(0)), collate_fn=len)
    assert sum(loader) == len(files)


def ingest(folder: Path, decoded: int) -> Timing:
    timing = timed(CXR, "ingest", folder / "study.yaml", "--json")
    result = json.loads(timing.printed)
    assert (result["decoded"], result["quarantined"]) == (decoded, 0), result
    return timing


def both(folder: Path, files: int) -> tuple[float, float, float]:
    """MONAI's seconds, ours, and our megabytes a stored picture."""
    import pyarrow.parquet as pq

    shutil.rmtree(folder / "runs", ignore_errors=True)
    os.environ["DECODER"] = fastest_decoder(folder)
    theirs = timed(sys.executable, __file__, "monai", folder).seconds
    shutil.rmtree(folder / "runs")
    ours = ingest(folder, files).seconds
    shards = list((folder / "runs" / "pixels").rglob("*.parquet"))
    size = sum(s.stat().st_size for s in shards) / sum(pq.read_metadata(s).num_rows for s in shards)
    shutil.rmtree(folder / "runs")
    return theirs, ours, size / 1e6


def peer(root: Path) -> None:
    their_start, our_start, _ = both(root / "start", START_FILES)
    print(f"Start-up: MONAI {their_start:.1f} s, cxr {our_start:.1f} s\n")
    print("| syntax | files | MONAI's decoder | MONAI s | cxr s | whole command | steady state | MB an image |")
    wholes, steadies = [], []
    for syntax in FILES:
        theirs, ours, megabytes = both(root / syntax, FILES[syntax])
        wholes.append(theirs / ours)
        steadies.append((theirs - their_start) / (ours - our_start))
        figures = f"{theirs:.1f} | {ours:.1f} | {wholes[-1]:.2f}x | {steadies[-1]:.2f}x | {megabytes:.2f}"
        print(f"| {syntax} | {FILES[syntax]} | {os.environ['DECODER']} | {figures} |", flush=True)
    whole, steady = map(statistics.geometric_mean, (wholes, steadies))
    print(f"| geometric mean | | | | | {whole:.2f}x | {steady:.2f}x | |")


def scale(root: Path) -> None:
    print("| images | first ingest s | nothing new s | driver's peak MB |")
    for count in SCALES:
        shutil.rmtree(root / str(count), ignore_errors=True)
        make_small(root / str(count), count)
        first, again = ingest(root / str(count), count), ingest(root / str(count), 0)
        peak = max(first.peak_mb, again.peak_mb)
        print(f"| {count:,} | {first.seconds:.1f} | {again.seconds:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (make, peer, scale, monai)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--syntax", action="append", choices=FILES, help="time only these")
    arguments = parser.parse_args()
    FILES = {syntax: FILES[syntax] for syntax in arguments.syntax or FILES}
    steps[arguments.step](arguments.folder.absolute())
