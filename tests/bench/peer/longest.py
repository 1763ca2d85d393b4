"""The twin of ../large/lora.rs, with PyTorch's own checkpoint, offload and `linear_cross_entropy`.

Usage: longest.py SIDE LENGTH STEPS. The side `pytorch-pieces` has the twin's pieces, each in a checkpoint.
"""

import json
import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from large import rms_norm, rotate

DEPTH, WIDTH, HEAD, KEYS, HIDDEN, CLASSES, RANK, PIECE = (
    32,
    4096,
    128,
    1024,
    14336,
    128256,
    16,
    32768,
)
# As many as remat's loss takes.
LOSS_ROWS = 523

Body = Callable[..., list[Tensor]]


def frozen(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(0, 0.02)


def whole(body: Body, *inputs: Tensor) -> list[Tensor]:
    return body(*inputs)


def in_pieces(body: Body, *inputs: Tensor) -> list[Tensor]:
    sets = zip(*(it.split(PIECE, 1) for it in inputs), strict=True)
    pieces = [checkpoint(body, *it, use_reentrant=False) for it in sets]
    return [torch.cat(it, 1) for it in zip(*pieces, strict=True)]


class Adapted:
    def __init__(self, source: int, target: int) -> None:
        self.frozen = frozen(target, source)
        self.a, self.b = (
            frozen(RANK, source).requires_grad_(),
            frozen(target, RANK).requires_grad_(),
        )

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.frozen) + F.linear(F.linear(x, self.a), self.b)


class Block:
    def __init__(self, run: Body) -> None:
        self.run, self.norms = run, [frozen(WIDTH), frozen(WIDTH)]
        self.qkv, self.out = (
            [Adapted(WIDTH, it) for it in (WIDTH, KEYS, KEYS)],
            Adapted(WIDTH, WIDTH),
        )
        self.gate, self.up, self.down = (
            Adapted(WIDTH, HIDDEN),
            Adapted(WIDTH, HIDDEN),
            Adapted(HIDDEN, WIDTH),
        )

    def before_attention(self, x: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
        x = rms_norm(x, self.norms[0])
        q, k, v = (layer(x).unflatten(2, (-1, HEAD)) for layer in self.qkv)
        return [rotate(q, cos, sin), rotate(k, cos, sin), v]

    def after_attention(self, x: Tensor, mixed: Tensor) -> list[Tensor]:
        x = x + self.out(mixed)
        hidden = rms_norm(x, self.norms[1])
        return [x + self.down(F.silu(self.gate(hidden)) * self.up(hidden))]

    def attention(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        q, k, v = (it.transpose(1, 2) for it in self.run(self.before_attention, x, cos, sin))
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            .transpose(1, 2)
            .flatten(2)
        )

    def __call__(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return self.run(self.after_attention, x, self.attention(x, cos, sin))[0]


class Llama:
    def __init__(self, length: int, run: Body) -> None:
        self.tokens = torch.randint(CLASSES, (1, length)).cuda()
        self.table, self.head, self.norm = (
            frozen(CLASSES, WIDTH),
            frozen(CLASSES, WIDTH),
            frozen(WIDTH),
        )
        self.cos, self.sin = frozen(1, length, 1, HEAD), frozen(1, length, 1, HEAD)
        self.run, self.blocks = run, [Block(run) for _ in range(DEPTH)]

    def loss(self) -> Tensor:
        x = F.embedding(self.tokens, self.table)
        # A checkpoint saves only its arguments, so the blocks' inputs are all that goes to the host.
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            for block in self.blocks:
                x = checkpoint(partial(block, cos=self.cos, sin=self.sin), x, use_reentrant=False)
        (x,) = self.run(lambda x: [rms_norm(x, self.norm)], x)
        options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=LOSS_ROWS)
        return F.linear_cross_entropy(
            x.flatten(0, 1), self.head, self.tokens.flatten(), options=options
        )


def main(side: str, length: str, steps: str) -> None:
    model = Llama(int(length), in_pieces if side == "pytorch-pieces" else whole)
    for _ in range(int(steps)):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["num_alloc_retries"]
        model.loss().backward()
    flushes = torch.cuda.memory_stats()["num_alloc_retries"] - before
    pinned = torch.cuda.host_memory_stats()["allocated_bytes.peak"]
    print(json.dumps([flushes, torch.cuda.max_memory_reserved(), pinned]))


if __name__ == "__main__":
    main(*sys.argv[1:])
