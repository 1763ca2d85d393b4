"""Measures what budgets do to CUDA's caching allocator. These are its figures, and not a GPU's."""

import argparse
import gc
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

import driver
from gpt import Gpt
from harness import MIB, Model, region, statistic
from llama import Llama
from resnet import ResNet

MODELS: dict[str, Callable[[], Model]] = {
    "llama1b": Llama,
    "resnet50": ResNet,
    "gpt2": Gpt,
    # The logits of gpt2 alone take 38% of its plain peak.
    "gpt2-8k": partial(Gpt, classes=8192),
}
UNCOUNTED_STEPS = 2
SAME_LENGTHS = (1.0,) * 5
CHANGING_LENGTHS = (1.0, 0.8, 0.93, 0.66, 1.0, 0.87, 0.74, 0.97)


@dataclass(frozen=True)
class Way:
    """`"auto"` with `percent` of the plain peak free, or a budget of that size on an empty card."""

    percent: int
    is_auto: bool = True
    swap: str | None = None
    lengths: tuple[float, ...] = SAME_LENGTHS
    # Where the weights' gradients are: together, among the gaps of a plain step, or made anew by each step.
    gradients: Literal["", "gaps", "anew"] = ""

    def __str__(self) -> str:
        name = f"auto {self.percent}%" if self.is_auto else f"budget {self.percent}%"
        name += " swap" * bool(self.swap) + " lengths" * (self.lengths != SAME_LENGTHS)
        return f"{name} {self.gradients}".strip()


WAYS = [
    *(Way(percent) for percent in (50, 30, 22)),
    *(Way(percent, swap="default") for percent in (50, 30, 22)),
    *(Way(percent, lengths=CHANGING_LENGTHS) for percent in (50, 30, 22)),
    *(Way(percent, gradients="gaps") for percent in (50, 30, 22)),
    *(Way(percent, gradients="anew") for percent in (50, 30, 22)),
    *(Way(percent, is_auto=False) for percent in (50, 30)),
]


@dataclass(frozen=True)
class Step:
    """Peaks are shares of the free memory, or of the budget."""

    flushes: int
    allocated: float
    reserved: float
    copied_bytes: int


def drop_gradients(weights: list[torch.Tensor]) -> None:
    for weight in weights:
        weight.grad = None


def measure(model: Model, way: Way) -> list[Step]:
    """The steps from the third on. It needs a process of its own."""
    size = model.warm_up() * way.percent // 100
    weights = [
        it
        for it in gc.get_objects()
        if type(it) is torch.Tensor and it.is_leaf and it.grad is not None
    ]
    if way.gradients != "gaps":
        drop_gradients(weights)
        torch.cuda.empty_cache()
        for weight in weights:
            weight.grad = torch.empty_like(weight)
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    if way.is_auto:
        driver.leave_free(size)
        size, reserved = size + reserved - allocated, allocated
    steps = []
    for model.share in way.lengths:
        if way.gradients == "anew":
            drop_gradients(weights)
        torch.cuda.reset_peak_memory_stats()
        flushes, copied = statistic("num_alloc_retries"), driver.copied_on_device()
        model.step(region("auto" if way.is_auto else size, way.swap))
        steps.append(
            Step(
                statistic("num_alloc_retries") - flushes,
                (torch.cuda.max_memory_allocated() - allocated) / size,
                (torch.cuda.max_memory_reserved() - reserved) / size,
                driver.copied_on_device() - copied,
            )
        )
    return steps[UNCOUNTED_STEPS:]


def cells(name: str, way: Way) -> list[str]:
    try:
        steps = measure(MODELS[name](), way)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        return ["runs out", "", "", ""]
    return [
        " ".join(str(step.flushes) for step in steps),
        f"{min(step.allocated for step in steps):.0%} to {max(it.allocated for it in steps):.0%}",
        f"{max(step.reserved for step in steps):.2f}",
        str(max(step.copied_bytes for step in steps) // MIB),
    ]


def print_row(*row: str) -> None:
    widths = (8, 16, 17, 12, 8, 10)
    print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("./x bench allocator", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS, help="these models")
    parser.add_argument("--ways", default="", metavar="TEXT", help="those with this in their name")
    options = parser.parse_args()
    print(f"CUDA's allocator in libtorch {torch.__version__} on the stand-in, from the third step.")
    print(
        "Allocated and reserved are peaks over the free memory with the cache, or over the budget."
    )
    print("Copied is the most that a step copies within the device, the model's own copies too.\n")
    print_row("Model", "Way", "Flushes by step", "Allocated", "Reserved", "Copied MiB")
    print_row(*["---"] * 6)
    for name in options.only:
        for way in (way for way in WAYS if options.ways in str(way)):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                print_row(name, str(way), *process.submit(cells, name, way).result())


if __name__ == "__main__":
    main()
