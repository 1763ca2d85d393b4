"""Gives each test a process of its own, and a model to train there."""

import faulthandler
import json
import os
import sys
import tempfile
import traceback
import unittest
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

import rust_model

MIB = 1 << 20
# Only a deadlock takes this long.
PATIENCE = 300

Body = Callable[[], Tensor]
Wrapper = Callable[[Body], Tensor]


def plain(body: Body) -> Tensor:
    return body()


def region(budget: int | Literal["auto"] | None = None, swap: str | None = None) -> Wrapper:
    if budget == "auto":
        policy = "[[rule]]\nmatch = '*'\nbudget = 'auto'"
        return lambda body: rust_model.with_policy(policy, lambda: region(None, swap)(body))
    return lambda body: rust_model.checkpoint(body, budget, swap)


def leaf(*shape: int, device: int = 0, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, device=f"cuda:{device}", dtype=dtype, requires_grad=True)


class Model(ABC):
    # How much of its longest input the next step takes, if it can take less.
    share = 1.0

    def part_of(self, longest: int) -> int:
        return round(self.share * longest)

    @abstractmethod
    def loss(self, each: Wrapper = plain) -> Tensor:
        """Runs each block inside `each`."""

    def step(self, whole: Wrapper = plain, each: Wrapper = plain) -> None:
        whole(lambda: self.loss(each)).backward()

    def peak(self, whole: Wrapper = plain, each: Wrapper = plain, device: int = 0) -> int:
        """The most that a step allocates."""
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        self.step(whole, each)
        return torch.cuda.max_memory_allocated(device) - before

    def warm_up(self, device: int = 0) -> int:
        """Makes the gradients and cuBLAS's handles, empties the cache, and returns the plain peak."""
        self.step()
        peak = self.peak(device=device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
        return peak


class Net(Model):
    """Blocks whose activations are 32 and 96 MiB, shared evenly among some devices."""

    def __init__(self, blocks: int = 12, devices: int = 1, dropout: float = 0.0) -> None:
        places = [block * devices // blocks for block in range(blocks)]
        self.x = leaf(32768, 256)
        self.weights = [(leaf(256, 768, device=at), leaf(768, 256, device=at)) for at in places]
        self.dropout = dropout

    def block(self, x: Tensor, up: Tensor, down: Tensor) -> Tensor:
        x = x.to(up.device)
        hidden = torch.nn.functional.gelu(x @ up)
        return x + torch.nn.functional.dropout(hidden, self.dropout) @ down

    def loss(self, each: Wrapper = plain) -> Tensor:
        x = self.x
        for up, down in self.weights:
            x = each(partial(self.block, x, up, down))
        return x.square().mean()


def statistic(name: str, device: int = 0) -> int:
    return int(torch.cuda.memory_stats(device)[name])


def report_of(step: Callable[[], object]) -> Any:
    return json.loads(rust_model.profile(step)[1].to_json())


class Case(unittest.TestCase):
    """Runs each test in a fork, since allocators, handles, settings and plans belong to a process."""

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        name = self.id().rpartition(".")[2]
        setattr(self, name, partial(self._in_fork, getattr(self, name)))
        return super().run(result)

    def prepare(self) -> None:
        """Takes the place of `setUp`, which runs before the fork and so must not start CUDA."""

    def _in_fork(self, test: Callable[[], None]) -> None:
        with tempfile.NamedTemporaryFile("r") as self._log:
            if (child := os.fork()) == 0:
                os.dup2(os.open(self._log.name, os.O_WRONLY), sys.stderr.fileno())
                faulthandler.enable()
                faulthandler.dump_traceback_later(PATIENCE, exit=True)
                try:
                    self.prepare()
                    test()
                except BaseException:  # noqa: BLE001 (a panic in Rust is no Exception)
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status != 0:
                self.fail(f"its process ended with {status}:\n{self._log.read()}")

    def warnings(self) -> list[str]:
        """What remat has warned of so far."""
        with open(self._log.name) as log:
            return [line for line in log if line.startswith("remat: warning")]
