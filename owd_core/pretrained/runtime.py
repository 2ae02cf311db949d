"""Where, and in which precision, models run."""

import ctypes
import os
import sys
from contextlib import AbstractContextManager
from functools import cache

import torch

from owd_core.params import Precision

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def best_precision() -> Precision:
    """bf16 where the hardware multiplies in it; emulated, it is several times slower than fp32."""
    if device().type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def dtype(precision: Precision) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32


def autocast(precision: Precision) -> AbstractContextManager[object]:
    return torch.autocast(device().type, torch.bfloat16, enabled=precision == "bf16")


def upload(tensor: torch.Tensor) -> torch.Tensor:
    """Copy to the device; on CUDA through pinned memory, so that the copy overlaps with compute."""
    if device().type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device(), non_blocking=True)
    return tensor


def reuse_freed_memory() -> None:
    """Stop glibc from unmapping each large activation, only to fault its pages in again for the next."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 29)
