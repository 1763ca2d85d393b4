"""How an interpreter with remat in it starts, forks and ends."""

import tempfile
from pathlib import Path

from support import SWAP_ALL, Case, in_child

# At the end there are live graphs of each kind, in a cycle too, and copies to a file under way.
LEAVES_GRAPHS = """
import sys, threading, warnings
warnings.simplefilter("ignore", remat.RematWarning)
def graphs():
    net = Net(rows=4096)
    net.x.untyped_storage()
    budgeted = in_checkpoint(net.loss, budget=8 << 20, swap="default")
    return [net.loss(), budgeted, net.loss(swapped_block)]
cycle = graphs()
cycle.append(cycle)
cycle[0].backward(retain_graph=True)
thread = threading.Thread(target=lambda: cycle.append(graphs()))
thread.start()
thread.join()
with remat.profile() as report:
    cycle.append(graphs())
print(json.loads(report.to_json())["groups"][0]["bytes_moved"] > 0)
print(any(os.environ["REMAT_SWAP_DIR"] in str(it.resolve()) for it in Path("/proc/self/fd").iterdir()))
in_checkpoint(lambda: sys.exit(7) if Net().loss() else None)
"""

FORKS = """
net = Net()
inherited = net.loss(swapped_block)
check = Case()
check.compare(lambda: Net().step(), share=0.4)
if os.fork() == 0:
    inherited.backward()
    check.compare(lambda: Net().step(), share=0.4)
    print("trained", flush=True)
    os._exit(0)
os.wait()
"""


class Process(Case):
    def setUp(self) -> None:
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_it_follows_the_environment_and_exits_cleanly_with_live_graphs(self) -> None:
        policy, swap = self.folder / "policy.toml", self.folder / "swap"
        policy.write_text(SWAP_ALL)
        swap.mkdir()
        child = in_child(LEAVES_GRAPHS, REMAT_POLICY=str(policy), REMAT_SWAP_DIR=str(swap))
        self.assertEqual((child.returncode, child.stdout), (7, "True\nTrue\n"), child.stderr)
        self.assertEqual(child.stderr, "")
        self.assertEqual(list(swap.iterdir()), [])

    def test_a_forked_child_trains(self) -> None:
        child = in_child(FORKS, OMP_NUM_THREADS="1")
        self.assertEqual((child.returncode, child.stdout), (0, "trained\n"), child.stderr)
