"""A small model, and the comparison of its step with the plain one."""

import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import remat

SWAP_ALL = "[group.default]\nmin_size = 0"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.mlp = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 32))

    def forward(self, x: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
        """Adds to `x`."""
        self.calls += 1
        return x + scale * self.mlp(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm = nn.BatchNorm1d(32)
        self.layers = nn.ModuleList(Block() for _ in range(8))

    def forward(self, x):
        x = self.norm(x)
        for layer in self.layers:
            x = layer(x)
        return x.square().mean()


def with_checkpoints(**keys):
    model = Model()
    for layer in model.layers:
        remat.checkpoint(layer, **keys)
    return model


def bits(tensors):
    return [it.detach().flatten().view(torch.uint8).numpy().tobytes() for it in tensors]


def data(report):
    return json.loads(report.to_json())


@dataclass
class Step:
    bits: list[bytes]
    report: remat.Report

    @property
    def regions(self):
        return [(it["name"], it["mode"], it["calls"]) for it in data(self.report)["regions"]]

    def total(self, key):
        return sum(region[key] for region in data(self.report)["regions"])

    def assert_saves(self, share, plain=None):
        plain = plain or step(Model())
        assert self.bits == plain.bits
        actual = self.report.peak_bytes / plain.report.peak_bytes
        assert actual < share, actual


def step(model, forward=None):
    torch.manual_seed(1)
    x = torch.randn(512, 32)
    # Older tensors that were freed during the step would count against its peak.
    gc.collect(1)
    with remat.profile() as report:
        loss = (model if forward is None else forward)(x)
        loss.backward()
    gradients = [weight.grad for weight in model.parameters()]
    return Step(bits([loss, *gradients, *model.buffers(), torch.get_rng_state()]), report)


def is_recording():
    """The recorder has one of these two keys, by the version of torch."""
    keys = torch._C._dispatch_tls_local_include_set()
    return "Fake" in str(keys) or "Python" in str(keys)


def assert_can_train():
    """No region, policy or profile has been left open."""
    ours = step(with_checkpoints())
    ours.assert_saves(0.4)
    assert ours.report.warnings == []
    assert not is_recording()


def in_child(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
