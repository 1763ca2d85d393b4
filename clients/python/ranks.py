"""Trains a Rust model on several ranks, under DistributedDataParallel. `torchrun` starts it.

Each rank prints its losses, its peak, and how many collectives it has run. With --out, it also
saves those with its weights and gradients.
"""

import argparse
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import rust_model

WIDTH, HIDDEN, BLOCKS = 64, 256, 12


class AllReduce(torch.autograd.Function):
    """A sum over the ranks. Each goes on to use it, so its gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return AllReduce.apply(gradient, ctx.group), None


class Weights(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.randn(WIDTH, hidden) / WIDTH**0.5)
        self.down = nn.Parameter(torch.randn(hidden, WIDTH) / HIDDEN)


class Model(nn.Module):
    """Every rank has all the blocks but the middle one, of which it has a shard."""

    def __init__(self, budget: int | None) -> None:
        super().__init__()
        self.budget = budget
        self.place = (dist.get_rank(), dist.get_world_size())
        # With a group of its own, the block's collectives need no order with the gradients'.
        self.group: Any = dist.new_group()
        self.blocks = [Weights(HIDDEN) for _ in range(BLOCKS)]
        self.replicated = nn.ModuleList(self.blocks)
        self.shard = Weights(HIDDEN // self.place[1])

    def all_reduce(self, x: Tensor) -> Tensor:
        total: Tensor = AllReduce.apply(x, self.group)
        return total

    def run_blocks(self, x: Tensor) -> Tensor:
        for index, weights in enumerate(self.blocks):
            if index == BLOCKS // 2:
                shard = self.shard
                x = rust_model.parallel_block(x, shard.up, shard.down, self.place, self.all_reduce)
            x = rust_model.block(x, weights.up, weights.down)
        return x

    def forward(self, x: Tensor) -> Tensor:
        if self.budget is None:
            return self.run_blocks(x)
        return rust_model.checkpoint(lambda: self.run_blocks(x), budget=self.budget)


@dataclass
class Outcome:
    losses: list[float]
    peak_bytes: int
    collectives: dict[str, int]
    tensors: dict[str, Tensor]


def train(device: torch.device, budget: int | None, steps: int, rows: int) -> Outcome:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = Model(budget).to(device)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        model, ["shard.up", "shard.down"]
    )
    # A shard's gradient is of the sum of all the losses, and DistributedDataParallel takes means.
    for weight in model.shard.parameters():
        weight.register_hook(lambda gradient: gradient / ranks)
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def step() -> float:
        x = torch.randn(rows, WIDTH, device=device)
        loss: Tensor = (parallel(x) - x.sin()).square().mean()
        loss.backward()
        return loss.item()

    losses, peak = [], 0
    for _ in range(steps):
        optimizer.zero_grad()
        loss, report = rust_model.profile(step)
        optimizer.step()
        losses.append(loss)
        peak = max(peak, report.peak_bytes())
        if rank == 0:
            print(f"step {len(losses)}: loss {loss:.6f}", flush=True)

    groups = {"data-parallel": dist.group.WORLD, "tensor-parallel": model.group}
    collectives = {name: group._get_sequence_number_for_group() for name, group in groups.items()}
    tensors: dict[str, Tensor] = {}
    for name, weight in model.named_parameters():
        assert weight.grad is not None
        tensors |= {name: weight.detach().cpu(), f"{name}.grad": weight.grad.cpu()}
    return Outcome(losses, peak, collectives, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./x ranks", description=__doc__)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--rows", type=int, default=2048, help="the size of each rank's batch")
    parser.add_argument("--budgets", type=float, nargs="+", metavar="MIB", help="one for each rank")
    parser.add_argument("--cpu", action="store_true", help="use Gloo even where there are GPUs")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="write rank-N.pt there")
    arguments = parser.parse_args()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if arguments.budgets and (len(arguments.budgets) != ranks or min(arguments.budgets) <= 0):
        parser.error(f"--budgets needs {ranks} sizes above zero")
    if min(arguments.steps, arguments.rows) < 1:
        parser.error("--steps and --rows must be at least 1")

    device = torch.device("cpu")
    if not arguments.cpu and torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl")
    budget = int(arguments.budgets[rank] * 2**20) if arguments.budgets else None
    outcome = train(device, budget, arguments.steps, arguments.rows)
    dist.destroy_process_group()

    counts = ", ".join(f"{count} {name}" for name, count in outcome.collectives.items())
    peak = outcome.peak_bytes / 2**20
    print(f"rank {rank} on {device}: peak {peak:.1f} MiB; collectives: {counts}\n", end="")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        torch.save(asdict(outcome), arguments.out / f"rank-{rank}.pt")


if __name__ == "__main__":
    main()
