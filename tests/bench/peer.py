"""PyTorch's side of the benchmarks. It answers each line of JSON with one of its own."""

import functools
import json
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy
import torch
import torch._functorch.config
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

MATMULS = ["mm", "addmm", "bmm", "convolution"]
ATTENTION = [
    f"_scaled_dot_product_{kind}"
    for kind in [
        "flash_attention_for_cpu",
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
    ]
]
CHUNK_POSITIONS = 256

Run = Callable[..., Tensor]


class Model:
    """The twin of a model in tests/src/workloads.rs, or of the demo's GPT-2."""

    def __init__(self, file: str, device: str, block: str, heads: int, depth: int) -> None:
        self.tensors = {k: torch.from_numpy(v).to(device) for k, v in numpy.load(file).items()}
        self.input = self.tensors.pop("input")
        self.weights = [v.requires_grad_() for k, v in self.tensors.items() if "running" not in k]
        self.block, self.heads, self.depth = block, heads, depth
        self.dropout = 0.0 if block == "fused" else 0.1
        self.future = self.mask(self.input.shape[1])

    def mask(self, length: int) -> Tensor:
        return torch.ones(length, length, dtype=torch.bool, device=self.input.device).triu(1)

    def pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, *self.pair(name))

    def norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.pair(name))

    def convolve(self, x: Tensor, block: int, half: int) -> Tensor:
        x = F.conv2d(x, self.tensors[f"{block}.conv{half}.weight"], padding=1)
        name = f"{block}.norm{half}"
        mean, variance = (self.tensors[f"{name}.running_{key}"] for key in ["mean", "var"])
        return F.batch_norm(x, mean, variance, *self.pair(name), training=True)

    def residual(self, x: Tensor, index: int) -> Tensor:
        return (x + self.convolve(self.convolve(x, index, 1).relu(), index, 2)).relu()

    def attend(self, x: Tensor, project: str, out: str) -> Tensor:
        batch, length, width = x.shape
        parts = self.linear(x, project).view(batch, length, 3, self.heads, -1)
        parts = parts.permute(2, 0, 3, 1, 4)
        q, k, v = (parts[0], parts[1], parts[2]) if self.block == "gpt2" else parts.unbind(0)
        if self.block == "fused":
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            if self.block == "gpt2":
                scores, future = q / q.shape[-1] ** 0.5 @ k.mT, self.mask(length)
            else:
                scores, future = q @ k.mT * q.shape[-1] ** -0.5, self.future
            scores = scores.masked_fill(future, -torch.inf)
            scores = scores.softmax(-1)
            mixed = F.dropout(scores, self.dropout) @ v
        return self.linear(mixed.transpose(1, 2).reshape(batch, length, width), out)

    def transformer(self, x: Tensor, index: int) -> Tensor:
        path, curve = str(index), "none"
        names = ["norm1", "qkv", "out", "norm2", "up", "down"]
        if self.block == "gpt2":
            path, curve = f"transformer.h.{index}", "tanh"
            names = ["ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]
        norm1, qkv, out, norm2, up, down = (f"{path}.{name}" for name in names)
        x = x + F.dropout(self.attend(self.norm(x, norm1), qkv, out), self.dropout)
        hidden = F.gelu(self.linear(self.norm(x, norm2), up), approximate=curve)
        return x + F.dropout(self.linear(hidden, down), self.dropout)

    def chunk_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        logits = F.linear(hidden, self.tensors["transformer.wte.weight"])
        return F.cross_entropy(logits, targets, reduction="sum")

    def loss(self, run: Run) -> Tensor:
        """`run` calls each block, plainly or in a checkpoint."""
        x = self.input
        if self.block == "gpt2":
            positions = torch.arange(x.shape[1], device=x.device)
            x = F.embedding(x, self.tensors["transformer.wte.weight"])
            x = x + F.embedding(positions, self.tensors["transformer.wpe.weight"])
            x = F.dropout(x, self.dropout)
        for index in range(self.depth):
            x = run(self.residual if self.block == "residual" else self.transformer, x, index)
        if self.block != "gpt2":
            return x.square().mean()
        hidden = self.norm(x, "transformer.ln_f").flatten(0, 1).split(CHUNK_POSITIONS)
        chunks = zip(hidden, self.input.flatten().split(CHUNK_POSITIONS), strict=True)
        losses = [run(self.chunk_loss, *chunk) for chunk in chunks]
        return torch.stack(losses).sum() / self.input.numel()


def plainly(function: Run, *arguments: Any) -> Tensor:
    return function(*arguments)


def on_host(function: Run, *arguments: Any) -> Tensor:
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return function(*arguments)


@functools.cache
def forward(model: Model, way: str) -> Callable[[], Tensor]:
    """`way` is plain, checkpoint, selective, save_on_cpu, or the memory budget of a compile."""
    kept = [getattr(torch.ops.aten, name).default for name in MATMULS + ATTENTION]
    full = functools.partial(checkpoint, use_reentrant=False)
    runs: dict[str, Run] = {
        "plain": plainly,
        "checkpoint": full,
        "selective": functools.partial(
            full, context_fn=functools.partial(create_selective_checkpoint_contexts, kept)
        ),
        "save_on_cpu": on_host,
    }
    if way in runs:
        return lambda: model.loss(runs[way])
    # A function of its own, since compiled graphs are cached by their code.
    compiled = torch.compile(eval("lambda: model.loss(plainly)", globals() | {"model": model}))

    def with_budget() -> Tensor:
        with torch._functorch.config.patch(activation_memory_budget=float(way)):
            loss: Tensor = compiled()
        return loss

    return with_budget


def seconds(model: Model, way: str) -> float:
    started = time.perf_counter()
    forward(model, way)().backward()
    if model.input.is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def peak_and_matmuls(model: Model, way: str) -> tuple[int, int]:
    seconds(model, way)
    if model.input.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        seconds(model, way)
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
            if way[0].isdigit():
                # Compiled code allocates beforehand.
                matmuls += 1
            else:
                end = event.end_ns()
    return torch.cuda.max_memory_allocated() - before if model.input.is_cuda else peak, matmuls


def fingerprint(model: Model) -> tuple[float, float]:
    torch.manual_seed(1)
    loss = model.loss(plainly)
    loss.backward()
    squares = [w.grad.double().square().sum().item() for w in model.weights if w.grad is not None]
    return loss.item(), sum(squares) ** 0.5


def main() -> None:
    # Keeps the profiler's notices out of the tables, and a compile's time free of earlier runs.
    os.environ["KINETO_LOG_LEVEL"] = "6"
    warnings.filterwarnings("ignore", "dynamo_pgo force disabled")
    torch.compiler.config.force_disable_caches = True
    request = json.loads(input())
    torch.set_num_threads(request["threads"])
    model = Model(request["load"], request["device"], **request["model"])
    print(json.dumps(fingerprint(model)), flush=True)
    for line in sys.stdin:
        ((kind, way),) = json.loads(line).items()
        answer = seconds(model, way) if kind == "time" else peak_and_matmuls(model, way)
        print(json.dumps(answer), flush=True)


main()
