"""What suits the device at hand: whether it works at all, its precision, and whether to compile."""

import ctypes
import logging
import platform
from contextlib import AbstractContextManager
from functools import cache

import torch

from workloads.errors import HardwareError

log = logging.getLogger(__name__)

# Compiling for one image size takes a minute or two and saves perhaps a quarter of each step. An H100 should need
# about seven minutes for so many pixels, which are 100,000 images at 1024 px.
PIXELS_THAT_REPAY_COMPILING = 1e11


def require_cuda() -> None:
    """Ray counts any maker's GPUs, and NVIDIA's whatever their driver. So try one operation, and name the fix."""
    try:
        ones = torch.ones(1, 1, 4, 4, device="cuda")
        (torch.conv2d(ones, ones) @ ones[..., :1, :]).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise HardwareError(f"PyTorch {torch.__version__} cannot use the GPU ({cause}). {_cuda_fix()}") from error


def _cuda_fix() -> str:
    if not torch.version.cuda:
        return (
            "This build has no CUDA. For an NVIDIA GPU, install a build that has. Other GPUs are not supported: "
            "start Ray with --num-gpus=0 to train on CPU."
        )
    if not torch.cuda.is_available():
        driver = {"12": "525", "13": "580"}.get(torch.version.cuda.partition(".")[0], "a recent version")
        return (
            f"It needs an NVIDIA GPU with driver {driver} or later, and in a container NVIDIA's container toolkit. "
            "Check with nvidia-smi, and update the driver or install PyTorch for an older CUDA."
        )
    major, minor = torch.cuda.get_device_capability()
    built = [int("".join(filter(str.isdigit, name))) for name in torch.cuda.get_arch_list()]
    if 10 * major + minor < min(built, default=0):
        return (
            f"{torch.cuda.get_device_name()} is sm_{major}{minor}, and this build starts at sm_{min(built)}. "
            "Use a newer GPU, or install PyTorch for an older CUDA, such as 12.6."
        )
    return "Check with nvidia-smi that the GPU is healthy and that no other process fills it."


def precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # oneDNN also accepts bf16 on processors that only emulate it, where it is slower than fp32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device, one_cell: bool = False) -> torch.autocast:
    """`one_cell`: the backbone shrinks these images to 1 x 1, where a strided bf16 convolution on CPU is wrong."""
    dtype = torch.float32 if one_cell and device.type == "cpu" else precision(device)
    return torch.autocast(device.type, None if dtype == torch.float32 else dtype, dtype != torch.float32)


def without_tf32() -> AbstractContextManager[None]:
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)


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


def compiling_pays(device: torch.device, pixels: float) -> bool:
    """For so many pixels at one image size, on one worker. It gains nothing on CPU."""
    return device.type == "cuda" and pixels >= PIXELS_THAT_REPAY_COMPILING


@cache
def can_compile(device: torch.device) -> bool:
    """Trying is the only sure test of the C compiler, Python.h, libcuda and Triton."""
    try:
        torch.compile(lambda values: values.sin() + 1, fullgraph=True)(torch.ones(8, device=device))
    except Exception as error:  # each of those fails with an error of its own
        log.warning("torch.compile does not work here, so training goes on without it: %.300s", error)
        return False
    return True
