"""The oracle: the same program and seed with every region off must give the same bits."""

import json
import os
import subprocess
import sys
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import remat

OFF = "[[rule]]\nmatch = '*'\nmode = 'off'"
SWAP_ALL = "[group.default]\nmin_size = 0"
ROWS, WIDTH, HIDDEN = 512, 32, 128
# Only a deadlock takes this long.
PATIENCE = 300
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]

Block = Callable[[Tensor, Tensor, Tensor], Tensor]
Report = dict[str, Any]


def plain_block(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    hidden = torch.nn.functional.gelu(torch.layer_norm(x, x.shape[-1:]) @ up)
    return x + torch.dropout(hidden, 0.1, True) @ down


checkpointed_block = remat.checkpoint(plain_block)
swapped_block = remat.swap(plain_block)


def in_checkpoint(body: Callable[[], Any], budget: int | None = None, swap: str | None = None):
    with remat.checkpoint(name="python", budget=budget, swap=swap):
        return body()


class Net:
    """An input and the weights of some blocks, the same each time."""

    def __init__(self, blocks: int = 8, rows: int = ROWS) -> None:
        generator = torch.Generator().manual_seed(1)

        def leaf(*shape: int) -> Tensor:
            return (torch.randn(shape, generator=generator) / 8).requires_grad_()

        self.x = leaf(rows, WIDTH)
        self.weights = [(leaf(WIDTH, HIDDEN), leaf(HIDDEN, WIDTH)) for _ in range(blocks)]
        self.leaves = [self.x, *(weight for pair in self.weights for weight in pair)]

    def loss(self, block: Block = checkpointed_block) -> Tensor:
        x = self.x
        for up, down in self.weights:
            x = block(x, up, down)
        return x.square().mean()

    def gradients(self) -> list[Tensor]:
        gradients = [leaf.grad for leaf in self.leaves if leaf.grad is not None]
        assert gradients
        return gradients

    def step(self, block: Block = checkpointed_block) -> list[Tensor]:
        self.loss(block).backward()
        return self.gradients()


def run(program: Callable[[], Sequence[Tensor]], policy: str) -> tuple[list[Tensor], Report]:
    torch.manual_seed(0)
    with remat.Policy.parse(policy), remat.profile() as report:
        tensors = program()
    return [*tensors, torch.get_rng_state()], json.loads(report.to_json())


def total(report: Report, key: str) -> int:
    return sum(region[key] for region in report["regions"])


def in_child(code: str, **environment: str) -> subprocess.CompletedProcess[str]:
    """Runs `code` in a new interpreter, which has this module's names."""
    return subprocess.run(
        [sys.executable, "-c", f"from support import *\n{code}"],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE - 10,
        check=False,
    )


class Case(unittest.TestCase):
    def assert_same(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        self.assertGreater(len(expected), 0)
        self.assertEqual(len(actual), len(expected))
        for index, (ours, plain) in enumerate(zip(actual, expected, strict=True)):
            bits = [tensor.detach().flatten().view(torch.uint8) for tensor in (ours, plain)]
            self.assertTrue(torch.equal(*bits), f"tensor {index} differs")

    def compare(
        self, program: Callable[[], Sequence[Tensor]], policy: str = "", share: float | None = None
    ) -> Report:
        """Checks the bits, and that the peak is at most `share` of the plain program's."""
        expected, plain = run(program, OFF)
        actual, report = run(program, policy)
        self.assert_same(actual, expected)
        if share is not None:
            self.assertLess(report["peak_bytes"], share * plain["peak_bytes"])
        return report
