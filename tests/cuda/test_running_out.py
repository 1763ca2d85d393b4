"""Allocations that fail under a budget, in libtorch's allocator and beside it."""

from collections.abc import Callable

import torch
from torch import Tensor

import driver
from harness import MIB, Case, Net, leaf, region, statistic


class RunningOut(Case):
    def with_a_full_card(self, work: Callable[[], object], device: int = 0) -> None:
        """Runs `work` at the end of a forward that holds gibibytes, with no byte free."""
        net = Net(devices=device + 1)
        net.warm_up()

        def forward() -> Tensor:
            loss = net.loss()
            torch.cuda.empty_cache()
            driver.leave_free(0, device)
            work()
            return loss

        region("auto")(forward).backward()
        self.assertGreater(statistic("num_ooms", device), 0)

    def test_a_factory_is_tried_again(self) -> None:
        self.with_a_full_card(lambda: torch.zeros(64 * MIB, device="cuda:0"))

    def test_a_factory_that_names_no_index_is_tried_again(self) -> None:
        self.with_a_full_card(lambda: torch.zeros(64 * MIB, device="cuda"))

    def test_a_copy_that_names_no_index_is_tried_again(self) -> None:
        self.with_a_full_card(lambda: torch.empty(64 * MIB).to("cuda"))

    def test_a_copy_to_the_host_that_needs_a_temporary_is_tried_again(self) -> None:
        strided = leaf(64 * MIB, 2).detach()[:, 0]
        self.with_a_full_card(strided.cpu)

    def test_the_second_device_is_given_room(self) -> None:
        self.with_a_full_card(lambda: torch.zeros(64 * MIB, device="cuda:1"), device=1)

    def test_another_librarys_operator_gets_room_and_runs_once(self) -> None:
        calls = []

        @torch.library.custom_op("other::wide", mutates_args=())
        def wide(x: Tensor) -> Tensor:
            calls.append(x)
            return x.repeat(64 * MIB).sum()

        one = torch.ones(1, device="cuda")
        self.with_a_full_card(lambda: wide(one))
        self.assertEqual(len(calls), 1)

    def test_a_large_write_in_place_gets_room_for_its_temporaries(self) -> None:
        target, index = (
            leaf(16 * MIB).detach(),
            torch.zeros(16 * MIB, dtype=torch.long, device="cuda"),
        )
        self.with_a_full_card(lambda: target.index_put_((index,), target.clone(), accumulate=True))

    def test_a_library_that_asks_the_driver_is_left_room_from_then_on(self) -> None:
        @torch.library.custom_op("other::private", mutates_args=())
        def private(x: Tensor) -> Tensor:
            if torch.cuda.mem_get_info()[0] < room // 6:
                raise torch.OutOfMemoryError
            return x.clone()

        net = Net(blocks=24)
        driver.leave_free(room := net.warm_up() // 2)
        failures = []
        for _ in range(24):
            try:
                region("auto")(lambda: (loss := net.loss()) + private(loss.detach())).backward()
                failures.append(False)
            except torch.OutOfMemoryError:
                failures.append(True)
        self.assertEqual((failures[0], sum(failures[3:])), (True, 0))

    def test_cublas_needs_memory_beside_the_cache(self) -> None:
        """Otherwise the next test would pass whatever remat does."""
        x, weight = leaf(32768, 256), leaf(256, 256)
        torch.empty(256 * MIB, device="cuda:0")
        driver.leave_free(0)
        self.assertRaisesRegex(RuntimeError, "CUBLAS_STATUS_ALLOC_FAILED", torch.mm, x, weight)

    def test_cublas_gets_memory_that_was_in_the_cache(self) -> None:
        x, weight = leaf(32768, 256), leaf(256, 256)

        def forward() -> Tensor:
            y = x.sin().sin().sin()
            torch.empty(256 * MIB, device="cuda:0")
            driver.leave_free(0)
            # Its handle is made now, and that of autograd's thread in backward.
            return (y @ weight).sum()

        loss = region("auto")(forward)
        torch.empty(128 * MIB, device="cuda:0")
        driver.leave_free(0)
        loss.backward()

    def test_auto_keeps_within_the_fraction_that_the_process_is_allowed(self) -> None:
        net = Net(blocks=24)
        total = torch.cuda.mem_get_info()[1]
        self.assertGreater(net.warm_up(), 2 * 0.02 * total)
        torch.cuda.set_per_process_memory_fraction(0.02)
        for _ in range(3):
            net.step(region("auto"))
        failures = statistic("num_ooms")
        net.step(region("auto"))
        self.assertEqual(statistic("num_ooms"), failures)

    def test_a_second_try_draws_what_the_first_would_have(self) -> None:
        net = Net(dropout=0.1)
        room = net.warm_up() // 2
        torch.manual_seed(0)
        net.step()
        expected = torch.cuda.get_rng_state()
        torch.cuda.empty_cache()
        torch.manual_seed(0)

        def forward() -> Tensor:
            # The budget is sized by its first operator.
            net.x.sin()
            driver.leave_free(room)
            return net.loss()

        region("auto")(forward).backward()
        self.assertGreater(statistic("num_ooms"), 0)
        self.assertTrue(torch.equal(torch.cuda.get_rng_state(), expected))

    def test_with_nothing_left_the_error_is_libtorchs_and_says_so(self) -> None:
        net = Net()
        net.warm_up()
        driver.leave_free(100 * MIB)
        with self.assertRaisesRegex(torch.OutOfMemoryError, "nothing left to drop or swap"):
            net.step(region("auto"))
