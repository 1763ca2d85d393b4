"""Times remat beside transformers' own checkpointing, and the cost of a region. Ways take turns."""

import copy
import statistics
import time
import timeit
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import remat

ROUNDS = 21
LLAMA: dict[str, Any] = {
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "use_cache": False,
}
BATCH = (4, 256)


def step(model: nn.Module, words: Tensor) -> None:
    model.zero_grad(set_to_none=False)
    model(words, labels=words).loss.backward()


def peak_of(model: nn.Module, words: Tensor) -> int:
    for _ in range(2):
        step(model, words)
    with remat.profile() as report:
        step(model, words)
    return report.peak_bytes


def time_llama() -> None:
    torch.manual_seed(0)
    plain: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA)).train()
    words = torch.randint(LLAMA["vocab_size"], BATCH)
    own, each, half = (copy.deepcopy(plain) for _ in range(3))
    own.gradient_checkpointing_enable()
    for layer in each.model.layers:
        remat.checkpoint(layer)
    remat.checkpoint(half, budget=peak_of(plain, words) // 2)
    ways = {
        "plain": plain,
        "gradient_checkpointing_enable()": own,
        "a checkpoint on each layer": each,
        "a budget of half": half,
    }
    peaks = {way: peak_of(model, words) for way, model in ways.items()}
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way, model in ways.items():
            start = time.process_time()
            step(model, words)
            times[way].append(time.process_time() - start)
    print(f"{'way':32} peak, MiB  CPU time, ms  of plain")
    for way, own_times in times.items():
        share = statistics.median(a / b for a, b in zip(own_times, times["plain"], strict=True))
        median = statistics.median(own_times) * 1e3
        print(f"{way:32} {peaks[way] / 2**20:9.1f} {median:13.0f} {share:9.3f}")


def time_regions() -> None:
    def enter(region: Any) -> None:
        with region:
            pass

    def make_and_enter() -> None:
        with remat.checkpoint():
            pass

    def microseconds(call: Any) -> float:
        return min(timeit.repeat(call, timer=time.process_time, number=10_000, repeat=9)) * 100

    x = torch.ones(1)
    plain, marked = (partial(it, x) for it in (nn.Identity(), remat.checkpoint(nn.Identity())))
    costs = {
        "with a checkpoint": microseconds(partial(enter, remat.checkpoint())),
        "with a budget": microseconds(partial(enter, remat.checkpoint(budget="1GiB"))),
        "with a swap": microseconds(partial(enter, remat.swap())),
        "with a new checkpoint": microseconds(make_and_enter),
        "a module's checkpoint": microseconds(marked) - microseconds(plain),
    }
    for what, cost in costs.items():
        print(f"{what:32} {cost:5.1f} µs to enter and leave")


def compare_speed() -> None:
    time_llama()
    time_regions()
