"""The benchmarks' ResNet-50 under autocast, with libtorch's own convolutions for cuDNN's."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from harness import Model, Wrapper, plain

BATCH, SIDE, DEPTHS, CLASSES = 256, 224, (3, 4, 6, 3), 1000


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False, device="cuda"),
        nn.BatchNorm2d(outputs, device="cuda"),
    )


class Bottleneck:
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        self.narrow = convolution(inputs, width, 1)
        self.mix = convolution(width, width, 3, stride)
        self.widen = convolution(width, 4 * width, 1)
        is_same = inputs == 4 * width
        self.skip = nn.Identity() if is_same else convolution(inputs, 4 * width, 1, stride)

    def __call__(self, x: Tensor) -> Tensor:
        y: Tensor = self.widen(self.mix(self.narrow(x).relu_()).relu_())
        return y.add_(self.skip(x)).relu_()


class ResNet(Model):
    def __init__(self) -> None:
        torch.backends.cudnn.enabled = False
        self.images = torch.empty(BATCH, 3, SIDE, SIDE, device="cuda")
        self.first, self.blocks, inputs = convolution(3, 64, 7, 2), [], 64
        for stage, depth in enumerate(DEPTHS):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(Bottleneck(inputs, 64 << stage, stride))
                inputs = 256 << stage
        self.head = nn.Linear(inputs, CLASSES, device="cuda")

    def stem(self) -> Tensor:
        return F.max_pool2d(self.first(self.images[: self.part_of(BATCH)]).relu_(), 3, 2, 1)

    def loss(self, each: Wrapper = plain) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            x = each(self.stem)
            for block in self.blocks:
                x = each(partial(block, x))
            scores: Tensor = self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))
            return scores.float().square().mean()
