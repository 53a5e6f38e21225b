#!/usr/bin/env python3
"""Ordinary Python programs, which know nothing of gpu-event-pool.

usage: frameworks.py cupy|numba|pytorch

For each line on its standard input it takes 16 steps. The answer is a line with the microseconds for each
step, and a checksum of their results.
"""

import sys
import time
import zlib
from collections.abc import Callable

STEPS = 16
ELEMENTS = 1 << 18

Step = Callable[[int], bytes]


def cupy_without_its_pool() -> Step:
    import cupy

    cupy.cuda.set_allocator(None)

    def step(index: int) -> bytes:
        values = cupy.arange(4 * ELEMENTS, dtype=cupy.int32)
        return bytes(((values * 31 + index) % 1009).sum().get().tobytes())

    return step


def numba_with_pinned_arrays() -> Step:
    import numpy

    # Numba's CUDA target still uses this name, which NumPy 2.5 has dropped.
    vars(numpy).setdefault("row_stack", numpy.vstack)
    from numba import cuda
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    @cuda.jit
    def double(values: DeviceNDArray) -> None:
        values[cuda.grid(1)] *= 2

    def step(index: int) -> bytes:
        host = cuda.pinned_array(ELEMENTS, dtype=numpy.int32)
        host[:] = index
        device = cuda.to_device(host)
        double[ELEMENTS // 256, 256](device)
        device.copy_to_host(host)
        return bytes(host[::4096].tobytes())

    return step


def pytorch_decoding() -> Step:
    """A step is one greedy token from eight layers of a transformer, over a window of 64."""
    import torch

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, norm_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(4096, 512), *[layer] * 8, torch.nn.Linear(512, 4096)).cuda().eval()
    window = list(range(64))

    def step(_index: int) -> bytes:
        logits = model(torch.tensor([window], device="cuda"))[0, -1].cpu()
        window[:] = [*window[1:], int(logits.argmax())]
        return bytes(logits.numpy().tobytes())

    return step


def main() -> None:
    programs = {"cupy": cupy_without_its_pool, "numba": numba_with_pinned_arrays, "pytorch": pytorch_decoding}
    if len(sys.argv) != 2 or sys.argv[1] not in programs:
        sys.exit(__doc__)
    step = programs[sys.argv[1]]()
    for turn, _ in enumerate(sys.stdin):
        begun = time.perf_counter()
        results = [step(turn * STEPS + index) for index in range(STEPS)]
        print((time.perf_counter() - begun) * 1e6 / STEPS, zlib.crc32(b"".join(results)), flush=True)


if __name__ == "__main__":
    main()
