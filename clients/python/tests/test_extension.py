"""Rust's attributes inside Python. The package's tests cover what the two share."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import rust_model


def step(block=rust_model.block, backward=torch.Tensor.backward):
    torch.manual_seed(0)
    x, weights = torch.randn(512, 32), torch.randn(8, 2, 32, 128) / 8
    leaves = [
        (up.clone().requires_grad_(), down.T.clone().requires_grad_()) for up, down in weights
    ]
    for up, down in leaves:
        x = block(x, up, down)
    backward(x.square().mean())
    return [weight.grad.numpy().tobytes() for pair in leaves for weight in pair]


@pytest.mark.parametrize(
    "way",
    [
        {},
        {"backward": rust_model.backward},
        # It ends its second run with an exception, which must not reach tch.
        {"block": partial(checkpoint, rust_model.block, use_reentrant=False)},
    ],
    ids=["backward from Python", "backward from Rust", "inside a checkpoint that stops early"],
)
def test_the_plain_bits_in_less_memory(way):
    off = "[[rule]]\nmatch = '*'\nmode = 'off'"
    expected, plain = rust_model.with_policy(off, lambda: rust_model.profile(step))
    actual, report = rust_model.profile(partial(step, **way))
    assert actual == expected
    assert report.peak_bytes() < plain.peak_bytes() / 2


def run(code):
    """Returns what an interpreter has printed, which must name both copies of the engine."""
    ended = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stderr
    assert rust_model.__file__ in ended.stdout
    assert "remat/_native" in ended.stdout
    return ended.stdout


def test_the_package_does_not_load_after_an_extension():
    printed = run("""
import torch, rust_model
try:
    import remat
except ImportError as error:
    print(error)
x = torch.ones(4, 4, requires_grad=True)
rust_model.block(x, x, x).sum().backward()
""")
    assert f"another copy of remat is at work, in {rust_model.__file__}" in printed


def test_an_extension_has_no_region_after_the_package():
    printed = run("""
import torch, remat, rust_model
x = torch.ones(4, 4, requires_grad=True)
try:
    rust_model.block(x, x, x)
except BaseException as error:
    print(error)
remat.checkpoint(torch.sin)(x).sum().backward()
""")
    assert f"so the one in {rust_model.__file__} cannot be" in printed
