"""Measures a model's step."""

import time
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

from model import Model
from ways import MATMULS, forward, is_compiled, plainly


def seconds(model: Model, way: str) -> float:
    started = time.perf_counter()
    forward(model, way)().backward()
    if model.input.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def peak_and_matmuls(model: Model, way: str) -> tuple[int, int]:
    return peak_and_matmuls_of(lambda: seconds(model, way), model.input.is_cuda, is_compiled(way))


def peak_and_matmuls_of(
    step: Callable[[], object], is_cuda: bool, compiled: bool
) -> tuple[int, int]:
    step()
    if is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    assert profiler.profiler is not None
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    now = peak = matmuls = end = 0
    for event in events:
        if event.name() == "[memory]":
            now += event.nbytes()
            peak = max(peak, now)
            # A call that a checkpoint cuts short, or answers from its cache, allocates nothing.
            if event.nbytes() > 0 and event.start_ns() < end:
                matmuls, end = matmuls + 1, 0
        elif event.name().removeprefix("aten::") in MATMULS:
            if compiled:
                # Compiled code allocates beforehand.
                matmuls += 1
            else:
                end = event.end_ns()
    return torch.cuda.max_memory_allocated() - before if is_cuda else peak, matmuls


def alone(model: Model, way: str, steps: int) -> tuple[list[float], int, int]:
    """Each step's seconds, the peak, and the bytes reserved, as `Cost::of` measures them."""
    if not model.input.is_cuda:
        return [seconds(model, way) for _ in range(steps)], peak_and_matmuls(model, way)[0], 0
    # What compiling allocates is no part of a step.
    if is_compiled(way):
        seconds(model, way)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    times = [seconds(model, way) for _ in range(steps)]
    reserved = torch.cuda.max_memory_reserved() - before
    # The profiler can leave launches slower, so it is not used here.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds(model, way)
    return times, torch.cuda.max_memory_allocated() - before, reserved


def fingerprint(model: Model) -> tuple[float, float]:
    torch.manual_seed(1)
    loss = model.loss(plainly)
    loss.backward()
    gradients = [w.grad for w in model.tensors.values() if w.grad is not None]
    return loss.item(), sum(each.double().square().sum().item() for each in gradients) ** 0.5
