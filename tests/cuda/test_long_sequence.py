"""A few layers of `./x bench longest`, whose tensors of 4 GiB nearly fill the card in attention's backward."""

import os
import re
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness import Case, leaf, region, statistic

LENGTH, PIECE, WIDTH, KEYS, HEAD, HIDDEN, DEPTH = 524_288, 32_768, 4096, 1024, 128, 14_336, 4
weight = partial(leaf, dtype=torch.bfloat16)


def in_pieces(body: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    sets = zip(*(it.split(PIECE, 1) for it in inputs), strict=True)
    return torch.cat([region()(partial(body, *it)) for it in sets], 1)


def project(by: Tensor, x: Tensor) -> Tensor:
    exact = x.float()
    return F.linear((exact * exact.pow(2).mean(-1, keepdim=True).rsqrt()).to(x), by)


class Block:
    def __init__(self) -> None:
        self.qkv = [weight(it, WIDTH) for it in (WIDTH, KEYS, KEYS)]
        self.out, self.up, self.down = (
            weight(WIDTH, WIDTH),
            weight(HIDDEN, WIDTH),
            weight(WIDTH, HIDDEN),
        )

    def attention(self, x: Tensor) -> Tensor:
        qkv = (in_pieces(partial(project, it), x).unflatten(2, (-1, HEAD)) for it in self.qkv)
        q, k, v = (it.transpose(1, 2) for it in qkv)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return mixed.transpose(1, 2).flatten(2)

    def rest(self, x: Tensor, mixed: Tensor) -> Tensor:
        x = x + F.linear(mixed, self.out)
        return x + F.linear(F.silu(project(self.up, x)), self.down)


class LongSequence(Case):
    def prepare(self) -> None:
        self.blocks = [Block() for _ in range(DEPTH)]
        # With these, the card holds as much as the whole model's weights.
        self.other_layers = torch.empty(13 << 30, dtype=torch.uint8, device="cuda")

    def step(self, length: int) -> None:
        def loss() -> Tensor:
            x = weight(WIDTH).expand(1, length, WIDTH) * 2
            for block in self.blocks:
                x = in_pieces(block.rest, x, block.attention(x))
            return in_pieces(lambda x: x.square().sum(-1), x).sum()

        region("auto", "default")(loss).backward()

    def test_a_million_tokens_soon_fail_and_are_told_more_than_the_card_has(self) -> None:
        os.environ["STAND_IN_HOST_GIB"] = "64"
        room = torch.cuda.mem_get_info()[0]
        with self.assertRaisesRegex(RuntimeError, "out of memory") as raised:
            self.step(2 * LENGTH)
        least = re.findall(r"needs ([\d.]+) GiB at the least", str(raised.exception))
        self.assertGreater(float(least[0]) * 2**30, room)
        self.assertLess(statistic("num_ooms"), 10)
        self.step(PIECE)

    def test_half_a_million_tokens_never_flush(self) -> None:
        os.environ["STAND_IN_HOST_GIB"] = "512"
        flushes = []
        for _ in range(4):
            self.step(LENGTH)
            flushes.append(statistic("num_alloc_retries"))
        self.assertEqual(flushes[3], flushes[1])
        self.assertGreater(torch.cuda.max_memory_allocated(), 60 << 30)
