"""Trains a Llama on several ranks, with and without regions. `torchrun` starts it."""

import contextlib

import torch
import torch.distributed as dist
import transformers
from models import SWAP_ALL, bits
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import remat

CONFIG = transformers.LlamaConfig(
    vocab_size=128,
    hidden_size=32,
    intermediate_size=128,
    num_hidden_layers=6,
    num_attention_heads=4,
    attention_dropout=0.1,
    use_cache=False,
)
WAYS = {
    "checkpoints": lambda model: [remat.checkpoint(layer) for layer in model.model.layers],
    "swaps": lambda model: [remat.swap(layer) for layer in model.model.layers],
    "a budget": lambda model: remat.checkpoint(model, budget="4MiB"),
}


def sharded(model):
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    return model


def train(parallel, mark):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(CONFIG)
    mark(model)
    remat.name_modules(model)
    model = parallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(2):
        optimizer.zero_grad()
        with remat.Policy.parse(SWAP_ALL), remat.profile() as report:
            for scope in (
                getattr(model, "no_sync", contextlib.nullcontext),
                contextlib.nullcontext,
            ):
                words = torch.randint(128, (4, 64))
                with scope():
                    with torch.autocast("cpu"):
                        loss = model(words, labels=words).loss
                    loss.backward()
        optimizer.step()
    weights = [it.to_local() if parallel is sharded else it for it in model.parameters()]
    return bits([loss, *weights, torch.get_rng_state()]), report.peak_bytes


dist.init_process_group("gloo")
for parallel in (DistributedDataParallel, sharded):
    expected, plain = train(parallel, lambda _: None)
    for way, mark in WAYS.items():
        actual, peak = train(parallel, mark)
        assert actual == expected, (parallel, way)
        assert peak < 0.7 * plain, (parallel, way, peak / plain)
        print(f"{parallel.__name__} with {way} is equal, at {peak / plain:.2f}\n", end="")
dist.destroy_process_group()
