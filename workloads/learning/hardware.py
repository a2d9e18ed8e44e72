"""What suits the device at hand: precision, the images that fit in one pass, and whether to compile."""

import ctypes
import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from workloads.learning.world import World

CPU_PASS = 16  # more images at once only miss the cache
USABLE_MEMORY = 0.6  # the rest is for weights, optimiser, gradients in flight and workspaces
STEPS_THAT_REPAY_COMPILING = 500


def precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # oneDNN also accepts bf16 on processors that only emulate it, where it is slower than fp32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device, one_cell: bool = False) -> torch.autocast:
    """`one_cell`: the backbone shrinks these images to 1 x 1, where a strided bf16 convolution on CPU is wrong."""
    dtype = torch.float32 if one_cell and device.type == "cpu" else precision(device)
    return torch.autocast(device.type, None if dtype == torch.float32 else dtype, dtype != torch.float32)


def describe(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return f"{name}, {str(precision(device)).removeprefix('torch.')}"


def prepare(device: torch.device) -> None:
    """Process-wide settings that make every step faster."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped afresh and handed back, and the step waits for page faults.
        libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)


def compiling_pays(device: torch.device, steps: int) -> bool:
    """It gains nothing on CPU. On CUDA, Triton needs a C compiler and a card from Volta on."""
    return (
        device.type == "cuda"
        and steps >= STEPS_THAT_REPAY_COMPILING
        and torch.cuda.get_device_capability(device) >= (7, 0)
        and shutil.which(os.environ.get("CC", "gcc")) is not None
    )


def images_that_fit(network: nn.Module, side: int, world: World) -> int:
    """How many images every worker can take in one pass, by total memory so that a resumed run agrees."""
    if world.device.type == "cuda":
        fit = USABLE_MEMORY * torch.cuda.get_device_properties(world.device).total_memory
        fit /= activation_bytes(network, side, world.device)
    else:
        fit = min(
            CPU_PASS,
            USABLE_MEMORY * _memory() / world.neighbours / activation_bytes(network, side, world.device),
        )
    return min(world.gather(max(int(fit), 1)))


def activation_bytes(network: nn.Module, side: int, device: torch.device) -> float:
    """What one image makes autograd keep, scaled up from a small picture so that measuring cannot run out."""
    probe = 128

    def kept(images: int) -> int:
        storages = {}

        def note(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), mixed_precision(device):
            network.eval()(torch.zeros(images, 1, probe, probe, device=device))
        return sum(storages.values())

    return (kept(2) - kept(1)) * (side / probe) ** 2


def _memory() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no container, or "max"
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory
