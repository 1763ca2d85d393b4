"""An output layer and its loss, by `linear_cross_entropy`."""

import time

import torch

import measure
from model import read


class Loss:
    def __init__(self, file: str, device: str, chunk_rows: int) -> None:
        self.tensors = read(file, device)
        self.inputs = [self.tensors[name].requires_grad_() for name in ("hidden", "weight")]
        self.options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=chunk_rows)

    def step(self) -> float:
        hidden, weight = self.inputs
        loss = torch.nn.functional.linear_cross_entropy(
            hidden, weight, self.tensors["targets"], options=self.options
        )
        torch.autograd.grad(loss, self.inputs)
        return loss.item()

    def seconds(self) -> float:
        """On a CPU, processor time."""
        clock = time.perf_counter if self.inputs[0].is_cuda else time.process_time
        started = clock()
        self.step()
        return clock() - started

    def peak(self) -> int:
        return measure.peak_and_matmuls_of(self.step, self.inputs[0].is_cuda, False)[0]
