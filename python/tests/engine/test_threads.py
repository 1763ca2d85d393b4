"""Python's threads, and references whose last owner needs the GIL."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch
from support import (
    PATIENCE,
    SWAP_ALL,
    Case,
    Net,
    in_checkpoint,
    run,
    swapped_block,
)
from torch import Tensor


def steady_block(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """It draws no random numbers, which threads would take in any order."""
    return x + (x @ up).tanh() @ down


class Threads(Case):
    def test_backward_on_another_thread_than_forward(self) -> None:
        def program() -> list[Tensor]:
            net = Net()
            loss = net.loss(swapped_block) + net.loss()
            with ThreadPoolExecutor(1) as pool:
                pool.submit(loss.backward).result()
            return net.gradients()

        self.compare(program, SWAP_ALL, share=0.5)

    def test_threads_share_weights(self) -> None:
        net = Net(rows=64)
        expected = torch.autograd.grad(net.loss(steady_block), net.leaves)

        def train(budget: int | None) -> int:
            def step() -> list[Tensor]:
                loss = in_checkpoint(lambda: net.loss(steady_block), budget, "default")
                # It takes a pointer, with the GIL, to what the other threads are replaying from.
                net.weights[3][0].data_ptr()
                return list(torch.autograd.grad(loss, net.leaves))

            reruns = 0
            for _ in range(20):
                (*gradients, _), report = run(step, SWAP_ALL)
                self.assert_same(gradients, expected)
                reruns += report["regions"][0]["operators_rerun"]
            return reruns

        with ThreadPoolExecutor(4) as pool:
            self.assertGreater(sum(pool.map(train, [None, None, 1 << 19, 1 << 30])), 0)

    def test_a_thread_with_the_gil_waits_for_one_that_needs_it(self) -> None:
        """Backward drops an input under the tape's lock, and with it an object of Python's."""
        is_dying, has_asked = threading.Event(), threading.Event()

        class Rider:
            def __del__(self) -> None:
                is_dying.set()
                # To return from this wait, it needs the GIL.
                has_asked.wait(PATIENCE)

        x, bias = torch.ones(64, requires_grad=True), torch.ones(64)
        inputs = [torch.ones(64)]
        vars(inputs[0].untyped_storage())["rider"] = Rider()
        loss = in_checkpoint(lambda: ((x + bias).sin() + inputs.pop()).sin().sum())
        self.assertFalse(is_dying.is_set())
        with ThreadPoolExecutor(1) as pool:
            backward = pool.submit(loss.backward)
            self.assertTrue(is_dying.wait(PATIENCE / 2))
            has_asked.set()
            bias.data_ptr()
            backward.result()
        assert x.grad is not None
        self.assert_same([x.grad], torch.autograd.grad(((x + bias).sin() + 1).sin().sum(), x))
