"""How an interpreter with remat in it starts, forks and ends."""

import shutil
import tempfile
from pathlib import Path

from support import SWAP_ALL, Case, in_child

import rust_model

# At the end there are live graphs of each kind, in a cycle too, and copies to a file under way.
LEAVES_GRAPHS = """
import sys, threading
def graphs():
    net = Net(rows=4096)
    net.x.untyped_storage()
    budgeted = rust_model.checkpoint(net.loss, budget=8 << 20, swap="default")
    return [net.loss(), budgeted, net.loss(rust_model.swapped_block)]
cycle = graphs()
cycle.append(cycle)
cycle[0].backward(retain_graph=True)
thread = threading.Thread(target=lambda: cycle.append(graphs()))
thread.start()
thread.join()
(report,) = [rust_model.profile(lambda: cycle.append(graphs()))[1]]
print(json.loads(report.to_json())["groups"][0]["bytes_moved"] > 0)
print(any(os.environ["REMAT_SWAP_DIR"] in str(it.resolve()) for it in Path("/proc/self/fd").iterdir()))
rust_model.checkpoint(lambda: sys.exit(7) if Net().loss() else None)
"""

FORKS = """
net = Net()
inherited = net.loss(rust_model.swapped_block)
check = Case()
check.compare(lambda: Net().step(), share=0.4)
if os.fork() == 0:
    inherited.backward()
    check.compare(lambda: Net().step(), share=0.4)
    print("trained", flush=True)
    os._exit(0)
os.wait()
"""

LOADS_A_COPY = """
import importlib.util
spec = importlib.util.spec_from_file_location("rust_model", os.environ["COPY"])
copy = importlib.util.module_from_spec(spec)
spec.loader.exec_module(copy)
Net().step()
try:
    Net().step(copy.block)
except BaseException as error:
    print(error)
Case().compare(lambda: Net().step(), share=0.4)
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
        complaints = [line for line in child.stderr.splitlines() if "remat: warning" not in line]
        self.assertEqual(complaints, [])
        self.assertEqual(list(swap.iterdir()), [])

    def test_a_forked_child_trains(self) -> None:
        child = in_child(FORKS, OMP_NUM_THREADS="1")
        self.assertEqual((child.returncode, child.stdout), (0, "trained\n"), child.stderr)

    def test_a_second_copy_of_remat_names_the_first_and_leaves_it_working(self) -> None:
        assert rust_model.__file__ is not None
        copy = shutil.copy(rust_model.__file__, self.folder)
        child = in_child(LOADS_A_COPY, COPY=str(copy))
        self.assertEqual(child.returncode, 0, child.stderr)
        self.assertIn(f"another copy of remat is at work, in {rust_model.__file__}", child.stdout)
