"""PyTorch on the stream-ordered allocator, with a side stream and a graph. Prints its answers."""

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"

import torch


def show(tensor: torch.Tensor) -> None:
    print(tensor.double().sum().item().hex())


assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
torch.manual_seed(0)
weights = torch.randn(256, 256, device="cuda") / 16
state = torch.randn(256, 256, device="cuda")
main, side = torch.cuda.current_stream(), torch.cuda.Stream()

for _ in range(300):
    side.wait_stream(main)
    with torch.cuda.stream(side):
        branch = torch.tanh(state @ weights)
    state.record_stream(side)
    main.wait_stream(side)
    branch.record_stream(main)
    state = torch.sin(state) + branch
show(state)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = torch.tanh(state * weights) + 1
for _ in range(50):
    graph.replay()
    state.copy_(torch.cos(output) * 2)
show(state)

start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
show(state @ weights)
end.record()
end.synchronize()
assert start.elapsed_time(end) > 0

torch.cuda.empty_cache()
show(state + 1)
