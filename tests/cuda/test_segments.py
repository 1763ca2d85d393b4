"""When a budget turns libtorch's expandable segments on, and what they are for."""

import torch

import driver
from harness import MIB, Case, Net, region, statistic
from llama import Llama


def is_expandable() -> bool:
    """Whether a new segment would be, which a stream that has no cache shows."""
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.empty(1, device="cuda")
    (segment,) = [it for it in torch.cuda.memory_snapshot() if it["stream"] == stream.cuda_stream]
    return bool(segment["is_expandable"])


def choose(settings: str) -> None:
    torch._C._accelerator_setAllocatorSettings(settings)


class Segments(Case):
    def prepare(self) -> None:
        self.net = Net()
        self.plain_peak = self.net.warm_up()

    def tight_step(self) -> bool:
        """Whether they were on between forward and backward."""
        loss = region("auto")(self.net.loss)
        was_on = is_expandable()
        loss.backward()
        return was_on

    def tight_steps(self) -> list[bool]:
        driver.leave_free(self.plain_peak // 2)
        return [self.tight_step() for _ in range(3)]

    def test_they_stay_off_while_there_is_room(self) -> None:
        for budget in (region("auto"), region(self.plain_peak // 2)):
            loss = budget(self.net.loss)
            self.assertFalse(is_expandable())
            loss.backward()

    def test_they_are_on_in_a_tight_call_and_off_after_it(self) -> None:
        choose("max_split_size_mb:512")
        self.assertEqual(self.tight_steps(), [True] * 3)
        self.assertFalse(is_expandable())
        settings = torch.cuda.memory._snapshot()["allocator_settings"]
        self.assertEqual(settings["max_split_size"], 512 * MIB)
        self.assertEqual(settings["PYTORCH_CUDA_ALLOC_CONF"], "max_split_size_mb:512")

    def test_they_stay_on_once_the_work_between_calls_has_had_to_empty_the_cache(self) -> None:
        self.tight_steps()
        for _ in range(3):
            before = statistic("num_alloc_retries")
            # As an optimiser's temporaries would.
            torch.empty(self.plain_peak // 4, dtype=torch.uint8, device="cuda")
            flushes = statistic("num_alloc_retries") - before
            self.tight_step()
        self.assertEqual((flushes, is_expandable()), (0, True))

    def test_a_card_without_virtual_memory_trains(self) -> None:
        driver.remove_virtual_memory()
        self.assertEqual(self.tight_steps(), [False] * 3)

    def test_a_choice_against_them_stands(self) -> None:
        choose("expandable_segments:False")
        self.assertEqual(self.tight_steps(), [False] * 3)

    def test_a_choice_for_them_stands_though_other_settings_have_followed(self) -> None:
        choose("expandable_segments:True")
        choose("max_split_size_mb:512")
        self.tight_steps()
        self.assertTrue(is_expandable())

    def test_a_choice_for_them_stands_though_it_is_made_in_a_call(self) -> None:
        self.tight_steps()
        loss = region("auto")(self.net.loss)
        choose("expandable_segments:True")
        loss.backward()
        self.assertTrue(is_expandable())


class Gaps(Case):
    def flushes(self) -> int:
        """With any failures. In the third step under a budget of half the plain peak, on a card with little more."""
        model = Llama()
        peak = model.warm_up()
        driver.leave_free(peak * 53 // 100)
        for _ in range(3):
            before = statistic("num_alloc_retries")
            model.step(region(peak // 2))
        return statistic("num_alloc_retries") - before + statistic("num_ooms")

    def test_fixed_segments_flush_under_a_budget_that_fits(self) -> None:
        choose("expandable_segments:False")
        self.assertGreater(self.flushes(), 0)

    def test_expandable_ones_do_not(self) -> None:
        self.assertEqual(self.flushes(), 0)
