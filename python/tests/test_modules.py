"""A region on an nn.Module."""

import copy
import functools
import inspect
import io
import pickle
from types import MethodType

import pytest
import torch
from models import SWAP_ALL, Block, Model, bits, data, in_child, step, with_checkpoints
from torch import nn

import remat

KINDS = [remat.checkpoint, remat.swap, remat.exclude, remat.region]


def regions_of(module):
    with remat.profile() as report:
        module(torch.ones(4, 32))
    return [(it["name"], it["mode"], it["calls"]) for it in data(report)["regions"]]


def test_checkpoints_save_memory_and_each_forward_runs_once():
    model = with_checkpoints()
    ours = step(model)
    ours.assert_saves(0.4)
    assert ours.regions == [("Block", "checkpoint", 8)]
    assert [layer.calls for layer in model.layers] == [1] * 8


@pytest.mark.parametrize("budget", [3 << 20, "3MiB"])
def test_a_budget(budget):
    ours = step(remat.checkpoint(Model(), budget=budget))
    ours.assert_saves(0.5)
    assert ours.total("budget_bytes") == 3 << 20


def test_an_automatic_budget_recomputes_nothing_that_fits():
    ours = step(remat.checkpoint(Model(), budget="auto"))
    assert ours.bits == step(Model()).bits
    assert (ours.total("budget_bytes") > 0, ours.total("operators_rerun")) == (True, 0)


def test_a_swap_and_its_keys():
    def moved(**keys):
        model = Model()
        for layer in model.layers:
            remat.swap(layer, **keys)
        with remat.Policy.parse("[group.some]\nin_flight = 0\nprefetch = 0"):
            ours = step(model)
        ours.assert_saves(0.9)
        return {it["name"]: it["bytes_moved"] for it in data(ours.report)["groups"]}

    assert 0 < moved(group="some", only=["op:aten::addmm"])["some"] < moved()["default"] / 2


def test_a_checkpoint_swaps_what_it_keeps():
    with remat.Policy.parse(SWAP_ALL):
        ours = step(with_checkpoints(swap="default"))
    ours.assert_saves(0.4)
    assert ours.total("swapped_bytes") > 0


@pytest.mark.parametrize("keep", [["matmul"], "matmul", {"op:aten::addmm"}])
def test_keep(keep):
    ours = step(with_checkpoints(keep=keep))
    ours.assert_saves(0.7)
    assert (ours.total("matmuls_rerun"), step(with_checkpoints()).total("matmuls_rerun")) == (0, 8)


def test_exclude_and_tag():
    excluded, tagged = with_checkpoints(), with_checkpoints(keep=["tag:up"])
    for first, second in zip(excluded.layers, tagged.layers, strict=True):
        remat.exclude(first.mlp[0])
        second.mlp[0].register_forward_hook(lambda _, __, result: remat.tag(result, "up"))
    for model in (excluded, tagged):
        ours = step(model)
        ours.assert_saves(0.7)
        assert ours.total("matmuls_rerun") == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_module_looks_the_same(kind):
    def looks(it):
        hooks = {key: dict(value) for key, value in vars(it).items() if key.endswith("_hooks")}
        forward = (
            inspect.signature(it.forward),
            inspect.getfullargspec(it.forward),
            it.forward.__doc__,
            it.forward.__name__,
        )
        return type(it), list(it.state_dict()), repr(it), hooks, forward, it.forward.__self__

    block, seen = Block(), []
    block.register_forward_pre_hook(lambda *_: seen.append("before"))
    block.register_forward_hook(lambda *_: seen.append("after"))
    before = looks(block)
    assert kind(block) is block
    assert looks(block) == before
    block(x=torch.ones(4, 32), scale=2.0).sum().backward()
    assert seen == ["before", "after"]


def test_a_direct_call_of_forward_is_in_the_region():
    assert regions_of(remat.checkpoint(Block()).forward) == [("Block", "checkpoint", 1)]


def test_a_second_call_replaces_the_first_unless_it_fails():
    block = remat.swap(remat.checkpoint(Block(), name="first"), name="second")
    with pytest.raises(ValueError, match="matmull"):
        remat.checkpoint(block, keep=["matmull"])
    assert regions_of(block) == [("second", "swap", 1)]


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


COPIES = [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), saved_and_loaded]


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_keeps_the_region_and_trains_its_own_weights(duplicate):
    original = with_checkpoints()
    step(duplicate(duplicate(original))).assert_saves(0.4)
    assert all(weight.grad is None for weight in original.parameters())
    remat.remove(duplicate(original))
    step(original).assert_saves(0.4)


@pytest.mark.parametrize("duplicate", [copy.copy, lambda it: it._replicate_for_data_parallel()])
def test_a_shallow_copy_runs_as_itself(duplicate):
    original = remat.checkpoint(Block())
    twin = duplicate(original)
    assert regions_of(twin) == [("Block", "checkpoint", 1)]
    assert (twin.calls, original.calls) == (1, 0)


def test_a_pickle_opens_in_another_process(tmp_path):
    torch.save(with_checkpoints(), tmp_path / "model.pt")
    code = f"import torch; model = torch.load('{tmp_path}/model.pt', weights_only=False)"
    child = in_child(f"{code}\nimport models; models.step(model).assert_saves(0.4)")
    assert child.returncode == 0, child.stderr


def test_a_class_that_copies_itself():
    original = remat.checkpoint(nn.utils.parametrizations.weight_norm(nn.Linear(32, 2)), name="it")
    twin = copy.deepcopy(original)
    assert regions_of(twin) == [("it", "checkpoint", 1)]
    twin(torch.ones(32)).sum().backward()
    assert (twin.bias.grad is None, original.bias.grad is None) == (False, True)


def doubled(module, x):
    return 2 * Block.forward(module, x)


@pytest.mark.parametrize("bind", [MethodType, functools.partial])
def test_a_forward_of_the_instances_own(bind):
    block, x = Block().eval(), torch.ones(4, 32)
    own = block.forward = bind(doubled, block)
    expected = bits([block(x)])
    twin = copy.deepcopy(remat.checkpoint(block))
    assert inspect.signature(twin.forward) == inspect.signature(own)
    assert (bits([twin(x)]), twin.calls, block.calls) == (expected, 2, 1)
    assert regions_of(twin) == [("Block", "checkpoint", 1)]
    remat.remove(block)
    assert block.forward is own


@pytest.mark.parametrize("says_so", [False, True])
def test_someone_else_wraps_the_forward(says_so):
    block = remat.checkpoint(Block())
    inner = block.forward
    block.forward = lambda x: inner(x) * 2
    if says_so:
        functools.update_wrapper(block.forward, inner)
        assert inspect.signature(block.forward) == inspect.signature(Block().forward)
    assert regions_of(block) == [("Block", "checkpoint", 1)]
    assert regions_of(remat.swap(block)) == [("Block", "swap", 1)]
    remat.remove(block)
    assert (regions_of(block), block.calls) == ([], 3)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module():
    scripted = torch.jit.script(nn.Linear(32, 2))
    assert regions_of(remat.checkpoint(scripted, name="it")) == [("it", "checkpoint", 1)]


def test_remove_leaves_nothing():
    model = remat.checkpoint(with_checkpoints(), budget="auto")
    remat.chunked(model.layers[0].mlp, dim=0, size=100)
    remat.name_modules(model)
    remat.remove(model)
    assert [list(vars(it)) for it in model.modules()] == [
        list(vars(it)) for it in Model().modules()
    ]
    ours = step(model)
    assert (ours.bits, ours.regions) == (step(Model()).bits, [])
    assert "layers." not in str(ours.report)


def test_paths_name_regions_for_a_policy():
    model = Model()
    remat.name_modules(model)
    with remat.Policy.parse("[[rule]]\nmatch = 'layers.?.mlp'\nmode = 'checkpoint'"):
        ours = step(model)
    ours.assert_saves(0.4)
    checkpoints = [name for name, mode, _ in ours.regions if mode == "checkpoint"]
    assert checkpoints == [f"layers.{index}.mlp" for index in range(8)]


def test_paths_and_regions_go_together_in_either_order():
    model = Model()
    remat.checkpoint(model.layers[0])
    remat.name_modules(model)
    remat.swap(model.layers[1])
    remat.checkpoint(model.layers[2], name="own")
    active = [(name, mode) for name, mode, _ in step(model).regions if mode != "off"]
    assert active == [("layers.0", "checkpoint"), ("layers.1", "swap"), ("own", "checkpoint")]


def test_paths_name_layers_even_after_the_weights_are_replaced():
    model = Model()
    remat.name_modules(model)
    twin = copy.deepcopy(model)
    model.load_state_dict(Model().state_dict(), assign=True)
    for each in (model, twin):
        layers = {value["layer"] for value in data(step(each).report)["peak"]["values"]}
        assert any(layer and layer.endswith("mlp.0") for layer in layers), layers


def test_named_weights_can_be_swapped():
    model = Model()
    remat.name_modules(model)
    step(model)
    model.zero_grad()
    torch.utils.swap_tensors(model.norm.weight, nn.Parameter(torch.zeros(32)))
    assert not model.norm.weight.any()


def test_a_traced_graph():
    graph = remat.checkpoint(torch.fx.symbolic_trace(Block().mlp), name="it")
    for duplicate in COPIES:
        assert regions_of(duplicate(graph)) == [("it", "checkpoint", 1)]


def test_no_grad_and_inference_mode():
    x = torch.ones(4, 32)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert bits([with_checkpoints().eval()(x)]) == bits([Model().eval()(x)])
