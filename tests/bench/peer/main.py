"""PyTorch's side of the benchmarks. It answers each line of JSON with one of its own."""

import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch

import measure
from card import Card
from large import Gpt2, Llama, ResNet50
from loss import Loss
from model import Model, read
from stacks import Stack

TWINS: dict[str, Callable[..., Model]] = {
    "stack": Stack,
    "llama": Llama,
    "gpt2": Gpt2,
    "resnet50": ResNet50,
}


class Peer:
    """A request is the name of a method, and then its arguments."""

    model: Model
    loss: Loss

    def __init__(self, device: str) -> None:
        self.device = device

    def load(self, file: str, description: dict[str, Any]) -> tuple[float, float]:
        twin = TWINS[description.pop("twin")]
        self.model = twin(read(file, self.device), **description)
        return measure.fingerprint(self.model)

    def time(self, way: str) -> float:
        return measure.seconds(self.model, way)

    def profile(self, way: str) -> tuple[int, int]:
        return measure.peak_and_matmuls(self.model, way)

    def alone(self, way: str, steps: int) -> tuple[list[float], int, int]:
        return measure.alone(self.model, way, steps)

    def load_loss(self, file: str, chunk_rows: int) -> tuple[float, int] | None:
        """The loss and its peak, unless this PyTorch is too old."""
        if not hasattr(torch.nn, "LinearCrossEntropyOptions"):
            return None
        self.loss = Loss(file, self.device, chunk_rows)
        return self.loss.step(), self.loss.peak()

    def time_loss(self) -> float:
        return self.loss.seconds()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def card(self, shrink: bool) -> list[tuple[str, str]]:
        return Card(self.device, shrink).rows()


def main() -> None:
    # Keeps the profiler's notices out of the tables, and a compile's time free of earlier runs.
    os.environ["KINETO_LOG_LEVEL"] = "6"
    warnings.filterwarnings("ignore", "dynamo_pgo force disabled")
    torch.compiler.config.force_disable_caches = True
    device, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    peer = Peer(device)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            answer = {"result": getattr(peer, method)(*arguments)}
        except Exception as error:  # noqa: BLE001 (the other ways can still be measured)
            traceback.print_exc()
            answer = {"error": type(error).__name__}
        print(json.dumps(answer), flush=True)


main()
