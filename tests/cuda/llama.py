"""The benchmarks' Llama of 1.1 billion weights, whose tensors have many sizes."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness import Model, Wrapper, leaf, plain

BATCH, LENGTH, DEPTH, WIDTH, HEAD, KEYS, HIDDEN, CLASSES = 4, 2048, 22, 2048, 64, 256, 5632, 32000
SHAPES = {
    "q": (WIDTH, WIDTH),
    "k": (KEYS, WIDTH),
    "v": (KEYS, WIDTH),
    "out": (WIDTH, WIDTH),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}
weight = partial(leaf, dtype=torch.bfloat16)


class Llama(Model):
    def __init__(self) -> None:
        self.tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long, device="cuda")
        self.table, self.head = weight(CLASSES, WIDTH), weight(CLASSES, WIDTH)
        self.scale, self.angles = weight(WIDTH), weight(LENGTH, HEAD).detach()
        self.blocks = [{name: weight(*it) for name, it in SHAPES.items()} for _ in range(DEPTH)]

    def norm(self, x: Tensor) -> Tensor:
        exact = x.float()
        return (exact * (exact.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x) * self.scale

    def rotate(self, x: Tensor) -> Tensor:
        turned = torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1)
        angles = self.angles[: x.shape[2]]
        return x * angles + turned * angles

    def attention(self, x: Tensor, own: dict[str, Tensor]) -> Tensor:
        q, k, v = (F.linear(x, own[it]).unflatten(2, (-1, HEAD)).transpose(1, 2) for it in "qkv")
        q, k = self.rotate(q), self.rotate(k)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return F.linear(mixed.transpose(1, 2).flatten(2), own["out"])

    def block(self, x: Tensor, own: dict[str, Tensor]) -> Tensor:
        x = x + self.attention(self.norm(x), own)
        hidden = self.norm(x)
        hidden = F.silu(F.linear(hidden, own["gate"])) * F.linear(hidden, own["up"])
        return x + F.linear(hidden, own["down"])

    def loss(self, each: Wrapper = plain) -> Tensor:
        tokens = self.tokens[:, : self.part_of(LENGTH)]
        x = F.embedding(tokens, self.table)
        for own in self.blocks:
            x = each(partial(self.block, x, own))
        hidden = self.norm(x).flatten(0, 1)
        return F.cross_entropy(F.linear(hidden, self.head).float(), tokens.flatten())
