"""Regions beside PyTorch's own ways to change what autograd saves, or what an operator does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from support import (
    OFF,
    SWAP_ALL,
    Block,
    Case,
    Net,
    checkpointed_block,
    in_checkpoint,
    run,
    swapped_block,
    total,
)
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint


def python_block(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return x + torch.dropout((x @ up).tanh(), 0.1, True) @ down


def in_pytorchs(block: Block, reentrant: bool) -> Block:
    return partial(checkpoint, block, use_reentrant=reentrant)


def in_remats(block: Block) -> Block:
    return lambda *tensors: in_checkpoint(lambda: block(*tensors))


def both(first: Block, second: Block) -> Block:
    return lambda x, up, down: second(first(x, up, down), up, down)


def stepper(block: Block) -> Callable[[], list[Tensor]]:
    return lambda: Net().step(block)


class Checkpoints(Case):
    def test_side_by_side(self) -> None:
        for reentrant in (False, True):
            block = both(checkpointed_block, in_pytorchs(python_block, reentrant))
            self.compare(stepper(block), share=0.5)

    def test_pytorchs_inside_remats(self) -> None:
        for reentrant in (False, True):
            block = in_remats(both(python_block, in_pytorchs(python_block, reentrant)))
            self.compare(stepper(block), share=0.5)

    def test_remats_inside_a_reentrant_one(self) -> None:
        for block in (checkpointed_block, swapped_block):

            def program(block: Block = block) -> list[Tensor]:
                net = Net(16)
                checkpoint(lambda _: net.loss(block), net.x, use_reentrant=True).backward()
                return net.gradients()

            self.compare(program, SWAP_ALL, share=0.5)

    def test_remats_inside_the_other_kind_which_stops_early(self) -> None:
        for block in (checkpointed_block, swapped_block):
            expected, plain = run(stepper(block), OFF)
            actual, report = run(stepper(in_pytorchs(block, False)), SWAP_ALL)
            self.assert_same(actual, expected)
            self.assertLess(report["peak_bytes"], 0.4 * plain["peak_bytes"])
            self.assertIn("saves no memory inside PyTorch's checkpoint", report["warnings"][0])

    def test_a_policy_that_treats_the_second_run_otherwise(self) -> None:
        block = in_pytorchs(both(checkpointed_block, both(checkpointed_block, python_block)), False)
        self.compare(stepper(block), "[[rule]]\nmatch = '*block'\nevery = 3\nmode = 'off'")


class Hooks(Case):
    def test_hooks_get_what_they_get_in_the_plain_program(self) -> None:
        def hooked(block: Block, shapes: list[int]) -> Block:
            def pack(tensor: Tensor) -> Tensor:
                shapes.extend(tensor.shape)
                return tensor.detach().half()

            def call(*tensors: Tensor) -> Tensor:
                with saved_tensors_hooks(pack, lambda tensor: tensor.float()):
                    return block(*tensors)

            return call

        def program() -> list[Tensor]:
            shapes: list[int] = []
            around = hooked(checkpointed_block, shapes)
            within = in_remats(both(python_block, hooked(python_block, shapes)))
            gradients = Net().step(both(both(around, within), checkpointed_block))
            return [*gradients, torch.tensor(shapes)]

        self.compare(program, share=0.6)

    def test_a_function_of_pythons_saves_on_the_tape(self) -> None:
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                square = x * x
                ctx.save_for_backward(x, square)
                return square * x

            @staticmethod
            def backward(ctx: Any, gradient: Tensor) -> Tensor:
                x, square = ctx.saved_tensors
                result: Tensor = gradient * (2 * square + x * x)
                return result

        block = in_remats(lambda x, up, down: x + Cube.apply(x @ up).tanh() @ down)
        self.compare(stepper(block), share=0.4)


class Doubling(TorchDispatchMode):
    """Changes what an operator gives."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return 2 * result if func is torch.ops.aten.gelu.default else result


class Transforms(Case):
    def test_a_mode_in_forward_only(self) -> None:
        def block(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
            with Doubling():
                return checkpointed_block(x, up, down)

        self.compare(stepper(both(block, checkpointed_block)), share=0.7)

    def test_a_mode_in_backward_sees_no_replay(self) -> None:
        def program() -> list[Tensor]:
            net = Net()
            loss = net.loss()
            with Doubling():
                loss.backward()
            return net.gradients()

        self.compare(program, share=0.4)

    def test_torch_func(self) -> None:
        def gradient() -> list[Tensor]:
            net = Net(1)
            return [torch.func.grad(lambda x: checkpointed_block(x, *net.weights[0]).sum())(net.x)]

        def mapped(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
            block = torch.vmap(checkpointed_block, (0, None, None), randomness="different")
            result: Tensor = block(x.unflatten(0, (4, -1)), up, down).flatten(0, 1)
            return result

        self.compare(gradient)
        self.assertGreater(total(self.compare(stepper(mapped), share=0.5), "matmuls_rerun"), 0)
