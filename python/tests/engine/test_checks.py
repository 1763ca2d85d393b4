"""What no hook sees is found by a replay's checks: one backward fails, and later ones are right."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from support import Case, Net, in_checkpoint, in_child, total
from torch import Tensor

# remat learns for the whole process, so each of these has one of its own.
UNSTEADY = """
calls, is_unsteady = 0, {is_unsteady_at_first}

def sinh(x):
    global calls
    calls += is_unsteady
    return (x.exp() - (-x).exp()) / 2 + calls * 1e-3

library = torch.library.Library("aten", "IMPL")
library.impl("sinh", sinh, "CPU")

def step(wrap):
    global calls
    x, calls = Net(1).x, 0
    wrap(lambda: (x * 2).sinh().square().sum()).backward()
    return x.grad

def fails(budget=None):
    try:
        step(lambda body: in_checkpoint(body, budget=budget))
    except RuntimeError as error:
        print(error)
        return True
    return False
"""
AFTERWARDS = "assert torch.equal(step(in_checkpoint), step(lambda body: body()))"


class Kernels(Case):
    def assert_is_found(self, code: str, is_unsteady_at_first: bool = True) -> None:
        prelude = UNSTEADY.format(is_unsteady_at_first=is_unsteady_at_first)
        ended = in_child(f"{prelude}\n{code}\n{AFTERWARDS}")
        self.assertEqual(ended.returncode, 0, ended.stderr)
        self.assertRegex(
            ended.stdout, r"checkpoint `python` .* aten::sinh: .* not deterministic.*#\[exclude\]"
        )

    def test_one_that_varies_is_found_in_the_first_step(self) -> None:
        self.assert_is_found("assert fails()")

    def test_one_that_a_budget_first_replays_much_later(self) -> None:
        self.assert_is_found(
            "assert not any(fails(budget=1 << 30) for _ in range(3))\nassert fails()"
        )

    def test_one_that_begins_to_vary_is_found_by_chance(self) -> None:
        self.assert_is_found(
            "assert not any(fails() for _ in range(3))\n"
            "is_unsteady = True\n"
            "assert any(fails() for _ in range(500))",
            is_unsteady_at_first=False,
        )


POINTER = """
import ctypes

def step(wrap):
    x, bias = Net(1).x, torch.ones(WIDTH, requires_grad=True)
    write = {writer}
    loss = wrap(lambda: (x + bias).sin().sum())
    write()
    loss.backward()
    return x.grad

try:
    step(in_checkpoint)
except RuntimeError as error:
    print(error)
assert torch.equal(step(in_checkpoint), step(lambda body: body()))
"""


class Pointers(Case):
    def test_a_write_through_one_taken_before_forward(self) -> None:
        for writer in (
            "torch.from_dlpack(bias.detach()).zero_",
            "lambda address=bias.data_ptr(): ctypes.memset(address, 0, 4)",
        ):
            ended = in_child(POINTER.format(writer=writer))
            self.assertEqual(ended.returncode, 0, ended.stderr)
            self.assertRegex(ended.stdout, r"`python` .* aten::add: .* a pointer taken earlier")


@contextmanager
def precision(owner: Any) -> Iterator[None]:
    before, owner.fp32_precision = owner.fp32_precision, "bf16"
    try:
        yield
    finally:
        owner.fp32_precision = before


# Few processors have kernels for every setting, so this one says what it has seen.
SEEN = """
backends, seen = torch.backends, []
owners = (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn, backends.cudnn.conv)

def settings():
    return [*(owner.fp32_precision for owner in owners), torch._C._get_nnpack_enabled()]

library = torch.library.Library("aten", "IMPL")
library.impl("sinh", lambda x: (seen.append(settings()), x.exp())[1], "CPU")

before, x = settings(), Net(1).x
backends.mkldnn.matmul.fp32_precision = backends.mkldnn.conv.fp32_precision = "bf16"
backends.mkldnn.rnn.fp32_precision, backends.cudnn.conv.fp32_precision = "bf16", "ieee"
with backends.nnpack.flags(enabled=False):
    loss = in_checkpoint(lambda: x.sinh().sin().sum())
for owner, precision in zip(owners, before):
    owner.fp32_precision = precision
loss.backward()
assert all(ours != theirs for ours, theirs in zip(seen[0], before)), seen
assert seen == [seen[0]] * 2 and settings() == before, seen
"""


class Settings(Case):
    def test_a_replay_has_those_of_forward(self) -> None:
        ended = in_child(SEEN)
        self.assertEqual(ended.returncode, 0, ended.stderr)

    def test_a_precision_that_ends_before_backward(self) -> None:
        mkldnn = torch.backends.mkldnn

        def body(x: Tensor, weight: Tensor) -> Tensor:
            image = (x @ weight).view(16, 16, 16, 16)
            return torch.conv2d(image, weight.view(16, 16, 4, 4)).sin().sin().sum()

        for owner in (mkldnn, mkldnn.matmul, mkldnn.conv):

            def program(owner: Any = owner) -> list[Tensor]:
                net = Net(1)
                with precision(owner):
                    loss = in_checkpoint(lambda: body(net.x, net.weights[0][0]))
                loss.backward()
                # Both still inherit theirs.
                with precision(mkldnn):
                    self.assertEqual(mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision)
                return net.gradients()

            self.assertEqual(total(self.compare(program), "matmuls_rerun"), 2)

    def test_a_default_type_that_ends_before_backward(self) -> None:
        def program() -> list[Tensor]:
            x, counts = Net(1).x, torch.arange(2**24, 2**24 + 32)
            torch.set_default_dtype(torch.float64)
            try:
                loss = in_checkpoint(lambda: (x + (counts > 2**24 + 4.5)).sin().sum())
            finally:
                torch.set_default_dtype(torch.float32)
            return list(torch.autograd.grad(loss, x))

        self.assertEqual(total(self.compare(program), "operators_rerun"), 2)


class Tracing(Case):
    def test_a_compiled_function_meets_new_lengths(self) -> None:
        def function(x: Tensor, weight: Tensor) -> Tensor:
            return ((x @ weight).sin() + torch.arange(len(x))[:, None]).cos()

        for backend in ("eager", "aot_eager"):

            def program(backend: str = backend) -> list[Tensor]:
                torch.compiler.reset()
                net = Net(1)
                compiled: Callable[..., Tensor] = torch.compile(function, backend=backend)
                for length in (8, 9, 10):
                    x = net.x[:length].clone()
                    y = in_checkpoint(lambda x=x: compiled(x, net.weights[0][0]))
                    y.sum().backward()
                return net.gradients()

            with self.subTest(backend):
                self.assertEqual(total(self.compare(program), "matmuls_rerun"), 3)

    def test_tensors_with_no_data_or_no_shape(self) -> None:
        def body(x: Tensor) -> Tensor:
            shape = torch.ones(4, 8, device="meta", requires_grad=True)
            torch.dropout(shape + x.detach()[:4, :8].to("meta"), 0.5, True).sin().sum().backward()
            rows = torch.nested.as_nested_tensor([x[:2].sin(), x[:3]])
            return (x.sin().sin() * shape.shape[0]).sum() + rows.to_padded_tensor(0).sum()

        for budget in (None, 1 << 20):

            def program(budget: int | None = budget) -> list[Tensor]:
                net = Net(1)
                in_checkpoint(lambda: body(net.x), budget=budget).backward()
                return net.gradients()

            self.compare(program)
