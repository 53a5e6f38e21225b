"""The CUDA runtime's own calls, between resets of the device. Prints what each block held."""

import ctypes

from cuda.pathfinder import load_nvidia_dynamic_lib

runtime = ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path)
DEVICE_TO_HOST = 2


def call(name: str, *arguments: object) -> None:
    status = getattr(runtime, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


for _ in range(3):
    for step in range(10):
        block, stream, event, word = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()
        call("cudaMalloc", ctypes.byref(block), ctypes.c_size_t(4 << 20))
        call("cudaStreamCreate", ctypes.byref(stream))
        call("cudaEventCreate", ctypes.byref(event))
        call("cudaMemcpy", ctypes.byref(word), block, ctypes.c_size_t(4), DEVICE_TO_HOST)
        call("cudaMemsetAsync", block, step + 1, ctypes.c_size_t(4), stream)
        call("cudaEventRecord", event, stream)
        call("cudaEventDestroy", event)
        call("cudaStreamDestroy", stream)
        call("cudaFree", block)
        print(word.value)
    call("cudaDeviceReset")
