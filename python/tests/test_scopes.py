"""A region as a decorator and as a context manager."""

import asyncio
import functools
import inspect
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import Block, Model, assert_can_train, bits, data, is_recording, step

import remat


def with_each_layer(call):
    model = Model()

    def forward(x):
        x = model.norm(x)
        for layer in model.layers:
            x = call(layer, x)
        return x.square().mean()

    return step(model, forward)


@remat.checkpoint
def bare(layer: Block, x: torch.Tensor, *, scale: float = 1.0) -> torch.Tensor:
    """Calls it."""
    return layer(x, scale)


class Holder:
    @remat.checkpoint(keep=["conv"])
    def method(self, layer, x):
        return layer(x)

    @remat.checkpoint
    @staticmethod
    def static(layer, x):
        return layer(x)

    def __call__(self, layer, x):
        return layer(x)


def in_a_block(layer, x):
    with remat.checkpoint():
        return layer(x)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (bare, "bare"),
        (Holder().method, "Holder.method"),
        (Holder().static, "Holder.static"),
        (remat.checkpoint(Holder()), "Holder"),
        (remat.checkpoint(functools.partial(Block.forward, scale=1.0)), "Block.forward"),
        (remat.checkpoint(name="own")(Holder()), "own"),
        (in_a_block, "in_a_block"),
    ],
)
def test_a_callable_saves_memory_under_its_name(call, name):
    ours = with_each_layer(call)
    ours.assert_saves(0.4)
    assert ours.regions == [(name, "checkpoint", 8)]


def test_a_wrapper_looks_the_same():
    expected = "(layer: models.Block, x: torch.Tensor, *, scale: float = 1.0) -> torch.Tensor"
    assert (str(inspect.signature(bare)), bare.__doc__) == (expected, "Calls it.")
    assert pickle.loads(pickle.dumps(bare)) is bare


def test_one_object_decorates_modules_and_is_entered_again_and_again():
    region = pickle.loads(pickle.dumps(remat.checkpoint(name="it", allow_nested=True)))

    def twice(layer, x):
        with region, region:
            return layer(x)

    ours = with_each_layer(twice)
    ours.assert_saves(0.4)
    assert (ours.regions, ours.report.warnings) == ([("it", "checkpoint", 16)], [])
    model = Model()
    assert all(region(layer) is layer for layer in model.layers)
    step(model).assert_saves(0.4)


def test_threads_share_one_object():
    region, all_inside = remat.checkpoint(), threading.Barrier(3)
    x = torch.randn(64, requires_grad=True)

    def train(_):
        with remat.profile() as report:
            with region:
                all_inside.wait()
                loss = x.sin().sin().sum()
            gradients = torch.autograd.grad(loss, x)
        return bits(gradients), data(report)["regions"][0]["operators_rerun"]

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(train, range(3)))
    assert results == [(bits(torch.autograd.grad(x.sin().sin().sum(), x)), 1)] * 3


def test_a_generator_is_in_the_region_only_while_it_runs():
    @remat.checkpoint
    def generator():
        try:
            sent = yield is_recording()
            yield sent
        except KeyError:
            return is_recording()

    running = generator()
    assert (next(running), is_recording(), running.send(7)) == (True, False, 7)
    with pytest.raises(StopIteration, match="True"):
        running.throw(KeyError())
    abandoned = generator()
    next(abandoned)
    abandoned.close()
    assert inspect.isgeneratorfunction(generator)


def test_a_coroutine_is_in_the_region_only_while_it_runs():
    async def look():
        await asyncio.sleep(0)
        return is_recording()

    async def both():
        return await asyncio.gather(remat.checkpoint(look)(), look())

    assert asyncio.run(both()) == [True, False]


@pytest.mark.parametrize("make", [remat.checkpoint, remat.Policy.off, remat.profile])
def test_blocks_that_end_out_of_order_or_never_began(make):
    def suspended():
        with make():
            yield

    with pytest.warns() if make is remat.checkpoint else remat.region():
        first, second = suspended(), suspended()
        next(first), next(second)
    first.close(), second.close()
    with pytest.raises(RuntimeError, match="has not entered"):
        make().__exit__(None, None, None)
    assert_can_train()


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, StopIteration])
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_an_exception_goes_through_as_it_is(error, phase):
    def fail(*_):
        raise error("mine")

    model = remat.checkpoint(Model(), budget="3MiB")
    layer = remat.checkpoint(model.layers[4])
    (layer.mlp.register_forward_hook if phase == "forward" else layer.mlp[0].bias.register_hook)(
        fail
    )
    with pytest.raises(error, match="mine"), remat.Policy.parse(""):
        step(model)
    assert_can_train()


def test_ctrl_c_at_any_moment():
    region, policy, x = (
        remat.checkpoint(),
        remat.Policy.parse(""),
        torch.ones(8, requires_grad=True),
    )
    module, function = remat.swap(torch.nn.Tanh()), remat.checkpoint(torch.sin)
    previous = signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for moment in range(500):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + moment * 2e-6)
                while True:
                    with policy, region:
                        y = x * x
                    function(module(y)).sum().backward()
            assert not is_recording()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        signal.signal(signal.SIGINT, interrupt)
    assert_can_train()
