"""Trains under fully_shard in every way, and saves what each gave. `torchrun` starts it."""

import itertools
import json
import sys
from functools import partial

import torch
import torch.distributed as dist
from support import in_checkpoint
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import checkpoint

import remat

# The weights are larger than the activations, so that a copy of them would show.
WIDTH, BLOCKS, ROWS, STEPS = 128, 8, 256, 5
SWAP = "[[rule]]\nmatch = '*'\nmode = 'swap'\n[group.default]\nmin_size = 0\nin_flight = 0\nprefetch = 0"


def directly(body):
    return body()


class Block(nn.Module):
    def __init__(self, around):
        super().__init__()
        self.around = around
        self.layers = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(4 * WIDTH, WIDTH),
            nn.Dropout(0.1),
        )

    def forward(self, x):
        return self.around(lambda: x + self.layers(x))


class Model(nn.Module):
    def __init__(self, inside=directly, outside=directly, whole=directly):
        super().__init__()
        self.outside, self.whole = outside, whole
        self.first, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.blocks = nn.ModuleList(Block(inside) for _ in range(BLOCKS))

    def loss(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = self.outside(partial(block, x))
        return self.last(x).float().square().mean()

    def forward(self, x):
        return self.whole(lambda: self.loss(x))


def train(reshards, dtype, **regions):
    torch.manual_seed(0)
    model = Model(**regions)
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=reshards, mp_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    torch.manual_seed(1 + dist.get_rank())

    def step():
        loss = model(torch.randn(ROWS, WIDTH))
        loss.backward()
        return loss.detach()

    tensors, peaks = [], []
    for _ in range(STEPS):
        optimizer.zero_grad()
        with remat.profile() as report:
            loss = step()
        optimizer.step()
        tensors.append(loss)
        peaks.append(report.peak_bytes)
    for weight in model.parameters():
        tensors += [weight.detach().to_local(), weight.grad.to_local()]
    # The first step makes the optimiser's state and FSDP's own.
    peak = min(peaks[1:])
    return {"tensors": tensors, "peak": peak, "report": json.loads(report.to_json())}


def main():
    dist.init_process_group("gloo")
    runs = {}
    for reshards, dtype in itertools.product((True, False), (torch.float32, torch.bfloat16)):
        run = partial(train, reshards, dtype)
        budget = 10 * ROWS * WIDTH * dtype.itemsize * 3
        runs[reshards, str(dtype)] = {
            "plain": run(),
            "pytorch": run(inside=partial(checkpoint, use_reentrant=False)),
            "inside": run(inside=in_checkpoint),
            "outside": run(outside=in_checkpoint),
            "budget": run(whole=partial(in_checkpoint, budget=budget // 2)),
            "with swap": run(inside=partial(in_checkpoint, swap="blocks")),
        }
        with remat.Policy.parse(SWAP):
            runs[reshards, str(dtype)]["swap"] = run(inside=in_checkpoint)
    torch.save(runs, f"{sys.argv[1]}/rank-{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
