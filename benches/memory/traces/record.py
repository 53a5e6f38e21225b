"""Records what real PyTorch models ask of the device allocator, and replays it through PyTorch's own.

    record.py record NAME FILE   runs a workload (generate, finetune, resnet) and writes its trace
    record.py replay FILE...     prints the most reserved over the peak requested, for both allocators

A trace is xz-compressed text, one operation a line, all on one stream. `+ BYTES` allocates a block, whose
id is its ordinal among the + lines, from 0. `- ID` frees it. Sizes are as requested, not rounded. The
weights are included, and every block is freed by the end.
"""
import lzma
import os
import random
import subprocess
import sys
from collections.abc import Callable

import torch

MAX_OPS = 60_000
VOCABULARY = 32_000


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (batch, length), device="cuda")


def llama(layers: int, width: int) -> torch.nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    return LlamaForCausalLM(LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=layers, hidden_size=width, intermediate_size=4 * width,
        num_attention_heads=width // 128, num_key_value_heads=width // 256, pad_token_id=0))


def step(optimizer: torch.optim.Optimizer, loss: Callable[[], torch.Tensor]) -> None:
    """One training step in mixed precision. `loss` runs the forward pass."""
    with torch.autocast("cuda", torch.bfloat16):
        value = loss()
    value.backward()
    optimizer.step()
    optimizer.zero_grad()


def images(batch: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")


def generate() -> None:
    """Greedy decoding. The KV cache grows by a token at each step."""
    model = llama(layers=4, width=2048).bfloat16().cuda().eval()
    for batch, prompt in (32, 310), (16, 1270), (48, 90), (24, 700), (8, 1900):
        ids = tokens(batch, prompt)
        model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False,
                       min_new_tokens=24, max_new_tokens=24)


def finetune() -> None:
    """AdamW on every weight, with a new sequence length at each step."""
    model = llama(layers=8, width=1024).cuda().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    for _ in range(16):
        ids = tokens(4, random.randint(96, 768))
        step(optimizer, lambda: model(ids, labels=ids, use_cache=False).loss)


def resnet() -> None:
    """ResNet-50 under SGD, with a batch size that varies."""
    from torchvision.models import resnet50

    model = resnet50().cuda().train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    for batch in 64, 64, 37, 96, 24, 80, 51, 96, 37, 64, 24, 80:
        x, y = images(batch)
        step(optimizer, lambda: torch.nn.functional.cross_entropy(model(x), y))


def record(workload: Callable[[], None], path: str) -> None:
    random.seed(0)
    torch.manual_seed(0)
    torch.cuda.init()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a plan for every length
    torch.cuda.memory._record_memory_history(context=None, max_entries=1_000_000)
    workload()
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    lines, live, count = [], {}, 0
    for event in events:
        if 2 * (count + 1) >= MAX_OPS:
            print(f"{path}: cut short at {len(lines)} of {len(events)} events", file=sys.stderr)
            break
        if event["action"] == "alloc":
            lines.append(f"+ {event['size']}")
            live[event["addr"]] = count
            count += 1
        elif event["action"] == "free_requested":
            lines.append(f"- {live.pop(event['addr'])}")
    lines += [f"- {block}" for block in live.values()]
    with lzma.open(path, "wt") as file:
        file.write("\n".join(lines) + "\n")


def replay(path: str) -> None:
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.memory_reserved() == 0
    blocks, in_use, peak = [], 0, 0
    with lzma.open(path, "rt") as file:
        for sign, number in map(str.split, file):
            if sign == "+":
                blocks.append((torch.cuda.caching_allocator_alloc(int(number)), int(number)))
                in_use += int(number)
                peak = max(peak, in_use)
            else:
                address, size = blocks[int(number)]
                torch.cuda.caching_allocator_delete(address)
                in_use -= size
    kind = "expandable" if torch.cuda.memory_snapshot()[0]["is_expandable"] else "default"
    ratio = torch.cuda.max_memory_reserved() / peak
    print(f"{os.path.basename(path)}: {2 * len(blocks)} ops, peak {peak >> 20} MiB, {kind} {ratio:.3f}")


def main(*workloads: Callable[[], None]) -> None:
    match sys.argv[1:]:
        case ["record", name, path]:
            record({each.__name__: each for each in workloads}[name], path)
        case ["replay", *paths]:
            for expandable in False, True:  # PyTorch reads the setting once, so each takes a process
                setting = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
                subprocess.run([sys.executable, __file__, "replay-as-set", *paths], env=os.environ | setting, check=True)
        case ["replay-as-set", *paths]:
            torch.cuda.init()
            for path in paths:
                replay(path)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(generate, finetune, resnet)
