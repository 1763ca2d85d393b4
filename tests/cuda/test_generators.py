"""Random operators under a region, on CUDA's own generator."""

import torch

from driver import Trace, traced
from harness import Case, Net, Wrapper, leaf, plain, region


def draws(trace: Trace) -> list[tuple[int, int]]:
    return [(call.details["seed"], call.details["offset"]) for call in trace.of("draw")]


def offset() -> int:
    return torch.cuda.default_generators[0].get_offset()


class Generators(Case):
    def test_dropout_draws_what_the_plain_step_draws(self) -> None:
        net = Net(dropout=0.1)
        budget = net.warm_up() // 3

        def drawn(whole: Wrapper, each: Wrapper) -> object:
            torch.manual_seed(7)
            with traced() as trace:
                net.step(whole, each)
            self.assertEqual(len(set(draws(trace))), len(net.weights))
            return set(draws(trace)), offset()

        expected = drawn(plain, plain)
        self.assertEqual(drawn(plain, region()), expected)
        self.assertEqual(drawn(region(budget), plain), expected)

    def test_a_replay_draws_forwards_numbers_and_moves_no_generator(self) -> None:
        x, own = leaf(1024, 1024), torch.Generator("cuda").manual_seed(3)

        def noisy() -> torch.Tensor:
            return x * torch.randn_like(x) * torch.rand(x.shape, generator=own, device="cuda")

        with traced() as forward:
            loss = region()(noisy).sum()
        torch.manual_seed(11)
        before = offset(), own.get_offset()
        with traced() as backward:
            loss.backward()
        self.assertEqual(len(set(draws(forward))), 2)
        self.assertCountEqual(draws(backward), draws(forward))
        self.assertEqual((offset(), own.get_offset()), before)
