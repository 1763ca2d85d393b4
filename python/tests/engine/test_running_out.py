"""Running out of memory reaches Python as PyTorch's own type of error."""

from support import Case, in_child

# The first large allocation of backward is that of a replay.
REPLAYS_WITH_NO_ROOM = """
import resource
x = torch.ones(8192, requires_grad=True)
x.sin().sum().backward()
for budget in (None, 1 << 20):
    loss = in_checkpoint(lambda: (x[:, None] * x).sin().sum(), budget=budget)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (64 << 20), limits[1]))
    try:
        loss.backward()
    except RuntimeError as error:
        print(type(error).__name__, "cannot recompute aten::mul" in str(error))
    resource.setrlimit(resource.RLIMIT_AS, limits)
"""


class RunningOut(Case):
    def test_a_replay_that_runs_out_raises_out_of_memory(self) -> None:
        child = in_child(REPLAYS_WITH_NO_ROOM)
        self.assertEqual(child.stdout, "OutOfMemoryError True\n" * 2, child.stderr)
