"""The benchmarks' GPT-2, with float weights under autocast, dropout and a tied head."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness import Model, Wrapper, leaf, plain

BATCH, LENGTH, DEPTH, WIDTH, HEADS, CLASSES, DROPOUT = 16, 1024, 24, 1024, 16, 50304, 0.1
SHAPES = {
    "norm1": (WIDTH,),
    "qkv": (3 * WIDTH, WIDTH),
    "out": (WIDTH, WIDTH),
    "norm2": (WIDTH,),
    "up": (4 * WIDTH, WIDTH),
    "down": (WIDTH, 4 * WIDTH),
}
Layer = tuple[Tensor, Tensor]


def layer(*shape: int) -> Layer:
    return leaf(*shape), leaf(shape[0])


class Gpt(Model):
    def __init__(self, classes: int = CLASSES) -> None:
        self.tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long, device="cuda")
        self.table, self.positions = leaf(classes, WIDTH), leaf(LENGTH, WIDTH)
        self.norm = layer(WIDTH)
        self.blocks = [{name: layer(*it) for name, it in SHAPES.items()} for _ in range(DEPTH)]

    def attention(self, x: Tensor, own: dict[str, Layer]) -> Tensor:
        q, k, v = F.linear(x, *own["qkv"]).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=DROPOUT, is_causal=True)
        return F.linear(mixed.transpose(1, 2).flatten(2), *own["out"])

    def block(self, x: Tensor, own: dict[str, Layer]) -> Tensor:
        x = x + F.dropout(self.attention(F.layer_norm(x, [WIDTH], *own["norm1"]), own), DROPOUT)
        hidden = F.layer_norm(x, [WIDTH], *own["norm2"])
        hidden = F.gelu(F.linear(hidden, *own["up"]), approximate="tanh")
        return x + F.dropout(F.linear(hidden, *own["down"]), DROPOUT)

    def loss(self, each: Wrapper = plain) -> Tensor:
        length = self.part_of(LENGTH)
        tokens = self.tokens[:, :length]
        with torch.autocast("cuda", torch.bfloat16):
            x = F.embedding(tokens, self.table) + self.positions[:length]
            for own in self.blocks:
                x = each(partial(self.block, x, own))
            hidden = F.layer_norm(x, [WIDTH], *self.norm).flatten(0, 1)
            return F.cross_entropy(F.linear(hidden, self.table).float(), tokens.flatten())
