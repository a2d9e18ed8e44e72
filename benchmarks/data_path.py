"""Images a second that reach the network, with the network replaced by nothing, at 1024 px with transplants.

python -m benchmarks.data_path          from a local disk, on one core
python -m benchmarks.data_path --s3     from SeaweedFS (`weed`) with a cold cache and 50 ms added to each request
"""

import argparse
import asyncio
import multiprocessing
import os
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from benchmarks.throughput import PICTURES, made_cohort, stages
from workloads.cohort.store import Cohort
from workloads.learning import hardware
from workloads.learning.batches import read_ahead
from workloads.learning.sampling import Sampler

SHARDS, DELAY = 24, 0.05


def measure(cohort: Cohort, folder: Path) -> None:
    (stage,) = stages(cohort, folder, "resnet50", 32)
    hardware.prepare(device := torch.device("cpu"))
    torch.set_num_threads(1)
    print("| pictures | images/s | images for each second of this process's CPU time |\n|---|--:|--:|")
    for name, half in ("full size", False), ("half size", True):
        began, cpu = time.perf_counter(), time.process_time()
        groups = (batch[i : i + 8] for batch in Sampler(stage, cohort).batches(1) for i in range(0, 32, 8))
        images = sum(
            len(batch.pixels) for batch in read_ahead(cohort, groups, device, partial(cohort.fetch, half=half))
        )
        print(f"| {name} | {images / (time.perf_counter() - began):.0f} | {images / (time.process_time() - cpu):.0f} |")


def delay_requests(listener: socket.socket, port: int) -> None:
    async def pipe(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**21):
                await asyncio.sleep(DELAY if data.startswith((b"GET /", b"HEAD /")) else 0)
                sink.write(data)
        sink.close()

    async def relay(request: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answer, server = await asyncio.open_connection("127.0.0.1", port, limit=2**21)
        await asyncio.gather(pipe(request, server), pipe(answer, client))

    async def serve() -> None:
        await (await asyncio.start_server(relay, sock=listener)).serve_forever()

    asyncio.run(serve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--s3", action="store_true")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        if not parser.parse_args().s3:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            return measure(made_cohort(name, 1024, SHARDS * PICTURES, 4), Path(name))
        from tests import s3

        s3.client(endpoint := s3.serve(Path(name, "s3"))).create_dir("bucket")
        server = {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET, "AWS_REGION": s3.REGION}
        server["AWS_EC2_METADATA_DISABLED"] = "true"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = int(endpoint.rpartition(":")[2])
            multiprocessing.Process(target=delay_requests, args=(listener, port), daemon=True).start()
            slow = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}", "CXR_CACHE_GB": "0"}
            os.environ.update(server | slow)
            return measure(made_cohort("s3://bucket/runs", 1024, SHARDS * PICTURES, SHARDS), Path(name))


if __name__ == "__main__":
    main()
