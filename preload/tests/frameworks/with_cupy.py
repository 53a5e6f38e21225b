"""CuPy on the stream-ordered allocator, with two streams and fresh events. Prints its answers."""

import cupy

cupy.cuda.set_allocator(cupy.cuda.malloc_async)
streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
with streams[0]:
    state = cupy.arange(1 << 16, dtype=cupy.int64)
kept: list[cupy.ndarray] = []

for step in range(600):
    stream, next_stream = streams[step % 2], streams[1 - step % 2]
    # CuPy frees an array on the stream that made it, whoever reads it.
    kept.append(state)
    with stream:
        state = (state * 31 + step) % 1_000_003
        done = cupy.cuda.Event(disable_timing=True)
        done.record(stream)
    next_stream.wait_event(done)
    if step % 100 == 99:
        with next_stream:
            print(int(state.sum()))
        kept.clear()
