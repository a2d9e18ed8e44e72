"""What a good engineer would assemble from MONAI and timm to train the same classifier.

Decoded and resized images are cached in memory; the same backbone and first weights, mixed precision, channels-last,
fused AdamW in one cycle, whole images. It shares only the cohort's pixels and labels with the product.
"""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load

from workloads.cohort.case import Case, label_matrix
from workloads.cohort.store import Cohort
from workloads.learning import hardware
from workloads.storage import Location

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MONAI imports MLflow


@dataclass(frozen=True)
class PeerEpoch:
    images: int
    seconds: float  # training alone
    validation_seconds: float
    logits: np.ndarray  # of the validation images


def train_peer(
    cohort: Cohort, backbone: str, weights: Location | None, epochs: int, device: torch.device, batch_size: int = 32
) -> Iterator[PeerEpoch]:
    torch.manual_seed(0)
    training, validation = ([case for case in cohort.cases if case.split == split] for split in ("train", "validation"))
    batches = _loader(cohort, training, batch_size, device, training=True)
    held_out = _loader(cohort, validation, batch_size, device, training=False)
    source = {"state_dict": load(weights.read_bytes())} if weights else None
    network = timm.create_model(
        backbone, bool(source), pretrained_cfg_overlay=source, in_chans=1, num_classes=len(cohort.findings)
    )
    network.to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    steps = epochs * len(batches)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-4, steps, pct_start=max(0.1, 2 / steps))
    scaler = torch.GradScaler(enabled=hardware.precision(device) == torch.float16)
    torch.backends.cudnn.benchmark = True

    def forward(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        with hardware.mixed_precision(device):
            return network(batch["image"].to(device, non_blocking=True, memory_format=torch.channels_last)).float()

    for _ in range(epochs):
        network.train()
        started = time.perf_counter()
        for batch in batches:
            labels = batch["label"].to(device, non_blocking=True)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                forward(batch), labels.nan_to_num(), ~labels.isnan()
            )
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            schedule.step()
        loss.item()  # wait for the device
        trained = time.perf_counter()
        network.eval()
        with torch.no_grad():
            logits = torch.cat([forward(batch) for batch in held_out]).cpu().numpy()
        yield PeerEpoch(len(batches) * batch_size, trained - started, time.perf_counter() - trained, logits)


def _loader(cohort: Cohort, cases: Sequence[Case], batch_size: int, device: torch.device, training: bool) -> Any:
    from monai import data, transforms

    data.set_track_meta(False)
    steps: list[Any] = [
        transforms.Lambdad("image", lambda case: cohort.pixels(case)[None].astype(np.float32)),
        transforms.NormalizeIntensityd("image"),
    ]
    if training:
        side = cohort.image_size
        moves = {"rotate_range": np.radians(10), "translate_range": (side / 10,) * 2, "scale_range": (0.1,) * 2}
        steps += [
            transforms.RandFlipd("image", 0.5, spatial_axis=1),
            transforms.RandAffined("image", (side, side), 1.0, **moves, padding_mode="zeros", cache_grid=True),
        ]
    items = [{"image": case, "label": labels} for case, labels in zip(cases, label_matrix(cases), strict=True)]
    cached = data.CacheDataset(items, transforms.Compose(steps).set_random_state(0), progress=False)
    # On a processor the loader's workers would only take cores from the network.
    workers = min(os.cpu_count() or 1, 16) if device.type == "cuda" else 0
    return data.DataLoader(
        cached,
        workers,
        batch_size=batch_size,
        shuffle=training,
        drop_last=training,
        pin_memory=workers > 0,
        persistent_workers=workers > 0,
    )
