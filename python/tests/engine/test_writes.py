"""Python changes what a region has read: the gradient is the plain one, or there is an error."""

import ctypes
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from support import OFF, Case, Net, in_checkpoint, run, total
from torch import Tensor

# Given a tensor before forward, it returns what changes that after forward.
Writer = Callable[[Tensor], Callable[[], object]]


def optimizer_step(tensor: Tensor) -> Callable[[], object]:
    tensor.grad = torch.ones_like(tensor)
    return torch.optim.AdamW([tensor], lr=1, fused=True).step


def zeros_like(tensor: Tensor) -> torch.UntypedStorage:
    return torch.zeros_like(tensor).untyped_storage()


WRITERS: dict[str, Writer] = {
    "in place": lambda tensor: lambda: tensor.detach().mul_(2),
    "an optimiser": optimizer_step,
    "foreach": lambda tensor: lambda: torch._foreach_add_([tensor.detach()], 1),
    "data": lambda tensor: lambda: tensor.data.zero_(),
    "new data": lambda tensor: lambda: setattr(tensor, "data", torch.zeros_like(tensor)),
    "an item": lambda tensor: lambda: tensor.data.__setitem__((0, 0), 9),
    "the storage": lambda tensor: lambda: tensor.untyped_storage().copy_(zeros_like(tensor)),
    "a new array": lambda tensor: lambda: tensor.detach().numpy().fill(1),
    "an earlier array": lambda tensor: partial(tensor.detach().numpy().fill, 1),
    "shared memory": lambda tensor: lambda: tensor.share_memory_().data.zero_(),
}


def shifted(bias: Tensor, write: Callable[[], object]) -> list[Tensor]:
    """Autograd does not save `bias`, but a replay reads it."""
    net = Net(1)
    loss = in_checkpoint(lambda: (net.x + bias).sin().cos().sum())
    write()
    loss.backward()
    return [*net.gradients(), bias]


def new_bias() -> Tensor:
    return torch.randn(Net(1).x.shape, requires_grad=True)


class Writes(Case):
    def test_to_what_only_a_replay_reads(self) -> None:
        for name, writer in WRITERS.items():

            def program(writer: Writer = writer) -> list[Tensor]:
                bias = new_bias()
                return shifted(bias, writer(bias))

            with self.subTest(name):
                self.assertGreater(total(self.compare(program), "operators_rerun"), 0)

    def test_to_the_array_that_a_tensor_was_made_from(self) -> None:
        def program() -> list[Tensor]:
            array = new_bias().detach().numpy().copy()
            return shifted(torch.from_numpy(array), partial(array.fill, 1))

        self.compare(program)

    def test_by_another_process_to_shared_memory(self) -> None:
        def program() -> list[Tensor]:
            bias = new_bias().share_memory_()
            address = bias.data_ptr()

            def write() -> None:
                if (child := os.fork()) == 0:
                    ctypes.memset(address, 0, bias.nbytes)
                    os._exit(0)
                os.waitpid(child, 0)
                self.assertEqual(bias.count_nonzero(), 0)

            return shifted(bias, write)

        self.assertGreater(total(self.compare(program), "operators_rerun"), 0)

    def test_to_a_saved_weight(self) -> None:
        for name, writer in WRITERS.items():

            def program(writer: Writer = writer) -> list[Tensor]:
                net = Net(2)
                write = writer(net.weights[0][0])
                loss = net.loss()
                write()
                loss.backward()
                return net.gradients()

            with self.subTest(name):
                if name in ("in place", "foreach"):
                    for policy in (OFF, ""):
                        with self.assertRaisesRegex(RuntimeError, "modified by an inplace"):
                            run(program, policy)
                elif name == "an earlier array":
                    with self.assertRaisesRegex(RuntimeError, "a pointer taken earlier"):
                        run(program, "")
                else:
                    self.compare(program)

    def test_a_weight_that_has_an_array_is_not_copied(self) -> None:
        def program() -> list[Tensor]:
            net = Net()
            arrays = [weight.detach().numpy() for weight in net.leaves[1:]]
            return [*net.step(), torch.tensor(len(arrays))]

        report = self.compare(program, share=0.4)
        self.assertEqual(total(report, "kept_bytes"), total(run(Net().step, "")[1], "kept_bytes"))

    def test_by_a_backward_to_what_it_saved(self) -> None:
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx: Any, gradient: Tensor) -> Tensor:
                return ctx.saved_tensors[0].square_().mul_(3).mul_(gradient)

        def program() -> list[Tensor]:
            net = Net(1)
            x = net.x + 1
            in_checkpoint(lambda: (x * 3).cos() + Cube.apply(x)).sum().backward()
            return net.gradients()

        self.assertEqual(total(self.compare(program), "operators_rerun"), 1)

    def test_of_new_data_to_a_saved_tensor_that_is_then_dropped(self) -> None:
        def program() -> list[Tensor]:
            net, scales = Net(1), [torch.randn(32)]
            loss = in_checkpoint(lambda: (net.x * scales[0]).sin().sum())
            scales.pop().data = torch.ones(32)
            loss.backward()
            return net.gradients()

        self.assertEqual(total(self.compare(program), "operators_rerun"), 1)

    def test_an_input_whose_storage_is_freed(self) -> None:
        def free(bias: Tensor) -> None:
            bias.untyped_storage().resize_(0)

        def refill(bias: Tensor) -> None:
            free(bias)
            # It takes the old place, which the allocator might otherwise give back.
            other = torch.zeros(bias.shape)
            bias.untyped_storage().resize_(other.nbytes)
            bias.data.copy_(other)

        for write in (free, refill):
            bias = new_bias()
            with self.assertRaisesRegex(RuntimeError, "freed by resizing its storage"):
                shifted(bias, partial(write, bias))
