"""The first GPU's memory in use, by all processes, as `nvidia-smi` would show it."""

import ctypes
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Memory(ctypes.Structure):
    """`nvmlMemory_t`."""

    _fields_ = [("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong)]


def check(status: int) -> None:
    if status != 0:
        raise OSError(f"NVML gave error {status}")


@functools.cache
def first_gpu() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    nvml, gpu = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    check(nvml.nvmlInit_v2())
    check(nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu)))
    return nvml, gpu


def used_bytes() -> int:
    (nvml, gpu), memory = first_gpu(), Memory()
    check(nvml.nvmlDeviceGetMemoryInfo(gpu, ctypes.byref(memory)))
    return int(memory.used)


def peak_during(work: Callable[[], T]) -> tuple[T, int]:
    """What `work` gives, and the most bytes in use meanwhile, sampled every millisecond."""
    peak = used_bytes()
    with ThreadPoolExecutor(1) as executor:
        outcome = executor.submit(work)
        while not outcome.done():
            time.sleep(0.001)
            peak = max(peak, used_bytes())
    return outcome.result(), peak
