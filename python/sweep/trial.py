"""Trains one architecture in each way, and compares it with the plain step."""

import contextlib
import gc
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from subjects import Subject
from torch import Tensor

import remat

# The models are so small that their values would all stay.
SWAP_ALL = "[group.default]\nmin_size = 0"
# A budget warns above this share of itself.
BUDGET_SLACK = 1.05
MOST_OF_OWN_PEAK = 1.1


@dataclass
class Step:
    tensors: dict[str, Tensor]
    calls: Counter[str]
    report: remat.Report


@dataclass
class Outcome:
    """Peaks are shares of the plain one."""

    own: float = 0
    checkpoint: float = 0
    swap: float = 0
    budget: float = 0
    # The size that the budget's warning gave, if there was one.
    advised: float | None = None
    faults: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, make: Callable[[], Subject]) -> None:
        torch.manual_seed(0)
        self.subject, self.outcome = make(), Outcome()
        self.model = self.subject.model.train()
        self.calls: Counter[str] = Counter()
        for path, module in self.model.named_modules():
            module.register_forward_pre_hook(lambda *_, path=path: self.calls.update([path]))
        # The first step makes the gradients, and whatever the model caches.
        self.subject.loss().backward()
        self.buffers = {name: it.clone() for name, it in self.model.named_buffers()}
        self.plain = self.step()

    def step(self, region: contextlib.AbstractContextManager[Any] | None = None) -> Step:
        self.model.zero_grad(set_to_none=False)
        for name, buffer in self.model.named_buffers():
            buffer.detach().copy_(self.buffers[name])
        self.calls.clear()
        torch.manual_seed(1)
        # Audio models mask their input with numpy's generator.
        numpy.random.seed(1)
        with remat.profile() as report:
            with region or contextlib.nullcontext():
                loss = self.subject.loss()
            loss.backward()
        gradients = {name: it.grad for name, it in self.model.named_parameters()}
        tensors = {"loss": loss, "random state": torch.get_rng_state()}
        tensors |= {f"{name}.grad": it for name, it in gradients.items() if it is not None}
        tensors |= dict(self.model.named_buffers())
        bits = {
            name: it.detach().flatten().clone().view(torch.uint8) for name, it in tensors.items()
        }
        return Step(bits, self.calls.copy(), report)

    def check(self, is_right: bool, fault: str) -> None:
        self.outcome.faults += [] if is_right else [fault]

    def compare(self, way: str, step: Step) -> float:
        expected = self.plain.tensors
        differing = [
            name for name, it in expected.items() if not torch.equal(step.tensors[name], it)
        ]
        self.check(
            not differing, f"{way}: {len(differing)} tensors differ, such as {differing[:3]}"
        )
        self.check(
            step.calls == self.plain.calls, f"{way}: a forward has run another number of times"
        )
        return step.report.peak_bytes / self.plain.report.peak_bytes

    def with_budget(self, way: str, size: int | str) -> tuple[int, str | None]:
        """The peak of a first call and of one with a plan, and the size that a warning gives."""
        region = remat.checkpoint(budget=size)
        steps = [self.step(region) for _ in range(2)]
        for step in steps:
            self.compare(way, step)
        said = " ".join(warning for step in steps for warning in step.report.warnings)
        advice = re.search(r"would work is ([\d.]+ \w+)", said)
        peak = max(step.report.peak_bytes for step in steps)
        allowed = json.loads(steps[0].report.to_json())["regions"][0]["budget_bytes"]
        is_met = peak <= BUDGET_SLACK * allowed
        self.check(is_met or bool(advice), f"{way}: {peak / allowed:.2f} of it, and no warning")
        return peak, advice[1] if advice else None

    def run(self, blocks: list[str]) -> None:
        outcome, whole = self.outcome, self.plain.report.peak_bytes
        for path in blocks:
            remat.checkpoint(self.model.get_submodule(path))
        outcome.checkpoint = self.compare("checkpoint", self.step())
        for path in blocks:
            remat.swap(self.model.get_submodule(path))
        with remat.Policy.parse(SWAP_ALL):
            swapped = self.step()
        outcome.swap = self.compare("swap", swapped)
        moved = json.loads(swapped.report.to_json())["groups"][0]["bytes_moved"]
        self.check(moved > 0, "swap: nothing has moved")
        remat.remove(self.model)

        peak, advice = self.with_budget("budget", whole // 2)
        outcome.budget = peak / whole
        if advice:
            peak, again = self.with_budget("advised budget", advice)
            outcome.advised = peak / whole
            self.check(again is None, f"the advised budget of {advice} asks for {again}")

        self.subject.use_own_checkpoints()
        self.step()
        outcome.own = self.step().report.peak_bytes / whole
        ratio = outcome.checkpoint / outcome.own
        self.check(ratio <= MOST_OF_OWN_PEAK, f"checkpoint: {ratio:.2f} of the library's own peak")


def blocks_of(subject: Subject) -> list[str]:
    """The outermost modules that the library's own checkpoints cover."""
    if subject.block is not None:
        return [path for path, it in subject.model.named_modules() if isinstance(it, subject.block)]
    blocks: dict[str, None] = {}
    depth = 0

    def enter(path: str) -> None:
        nonlocal depth
        is_covered = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        if is_covered and depth == 0:
            blocks[path] = None
        depth += is_covered

    def leave(*_: object) -> None:
        nonlocal depth
        depth = max(depth - 1, 0)

    subject.use_own_checkpoints()
    for path, module in subject.model.train().named_modules():
        module.register_forward_pre_hook(lambda *_, path=path: enter(path))
        module.register_forward_hook(leave)
    subject.loss()
    if not blocks:
        raise RuntimeError("the library has checkpointed nothing")
    return list(blocks)


def try_architecture(make: Callable[[], Subject]) -> Outcome:
    with warnings.catch_warnings():
        # remat's are in the reports.
        warnings.simplefilter("ignore")
        blocks, trial = blocks_of(make()), Trial(make)
        # Older tensors that were freed during a step would count against its peak.
        gc.disable()
        try:
            trial.run(blocks)
        finally:
            gc.enable()
    return trial.outcome
