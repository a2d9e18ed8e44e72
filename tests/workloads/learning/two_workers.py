"""What a worker computes, observed alone or in one of two processes."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from tests.workloads.learning.made import plan
from workloads.cohort.store import Cohort
from workloads.learning.batches import read_ahead
from workloads.learning.learner import Learner
from workloads.learning.loop import train_stage
from workloads.learning.sampling import Sampler
from workloads.learning.scoring import score
from workloads.learning.world import World
from workloads.storage import Location


def observe(cohort, folder, world):
    seen = {}
    for name, batch_size, fit in ("frozen", 7, 3), ("shared and uneven", 11, 16), ("batch norm", 32, 8):
        (stage,) = plan(cohort, folder, batch=batch_size, images_per_pass=fit, curriculum=False, rate=1e-3)
        learner, batches = Learner(stage, cohort.findings, world, 1), Sampler(stage, cohort).batches(1)
        scores = score(learner.network, cohort, [case for case in cohort.cases if case.split == "test"], world)
        learner.backward(batches[0], read_ahead(cohort, learner.passes(batches[0]), world.device), cohort.image_size)
        gradients = [each.grad.flatten() for each in learner.network.parameters() if each.requires_grad]
        seen[name] = torch.cat(gradients).cpu()
        seen[f"{name}, statistics"] = torch.cat([each.flatten() for each in learner.network.buffers()]).cpu()
    train_stage(stage, cohort, world)
    (compiled,) = plan(cohort, folder, batch=32, images_per_pass=8, curriculum=False, compile=world.size > 1)
    # Inductor would spend a minute in the C++ compiler. The graphs, and where DDP cuts them, are the same.
    with mock.patch("torch.compile", partial(torch.compile, backend="aot_eager")):
        learner = Learner(compiled, cohort.findings, world, 1)
    learner.backward(batches[0], read_ahead(cohort, learner.passes(batches[0]), world.device), cohort.image_size)
    seen["compiled"] = torch.cat([each.grad.flatten() for each in learner.network.parameters()]).cpu()
    seen["graphs"] = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return seen | {
        "order": [[e.case.image_id for part in learner.passes(batch) for e in part] for batch in batches],
        "scored": scores and scores.image_ids.tolist(),
        "logits": scores and scores.logits.tolist(),
        "losses": [epoch.loss for epoch in stage.history().epochs],
    }


def observe_in_processes(cohort, folder, device="cpu"):
    folder.mkdir()
    command = [sys.executable, "-m", __name__, str(cohort.location), str(folder), device]
    workers = [subprocess.Popen([*command, str(rank)], cwd=Path(__file__).parents[3]) for rank in range(2)]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


if __name__ == "__main__":
    location, folder, device, rank = sys.argv[1:]
    world = World(torch.device(device, int(rank)) if device == "cuda" else torch.device(device), int(rank), 2)
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(world.device)
    backend = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, f"file://{folder}/meeting", rank=world.rank, world_size=2)
    torch.save(observe(Cohort.open(Location(location)), folder, world), f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()
