"""Exceptions and warnings."""

import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import Block, Model, assert_can_train, in_child, step, with_checkpoints
from torch import nn

import remat


async def streaming():
    yield


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: remat.checkpoint("block"), TypeError, "`target` must be .* not str"),
        (lambda: remat.checkpoint(Block), TypeError, "Block is a class"),
        (lambda: remat.swap(Model().layers), TypeError, "ModuleList has no `forward`"),
        (lambda: remat.checkpoint(streaming), TypeError, "async generator"),
        (lambda: remat.region(name=3), TypeError, "`name` must be a str, not int"),
        (lambda: remat.exclude(name=" "), ValueError, "`name` is empty"),
        (lambda: remat.exclude(keep=["matmul"]), TypeError, "keep"),
        (lambda: remat.checkpoint(keep=["matmull"]), ValueError, "did you mean `matmul`"),
        (lambda: remat.checkpoint(len, keep=[torch.mm]), TypeError, "`keep` holds"),
        (lambda: remat.checkpoint(keep=None), TypeError, "`keep` must be selectors"),
        (lambda: remat.swap(Block(), only=["tag:"]), ValueError, "is not a selector"),
        (lambda: remat.swap(group=None), TypeError, "`group` must be a str"),
        (lambda: remat.checkpoint(swap=True), TypeError, "`swap` must be a str, not bool"),
        (lambda: remat.checkpoint(swap=""), ValueError, "`swap` is empty"),
        (lambda: remat.checkpoint(allow_nested="no"), TypeError, "must be a bool"),
        (lambda: remat.checkpoint(budget=0.5), TypeError, "int of bytes.* not float"),
        (lambda: remat.checkpoint(budget=True), TypeError, "not bool"),
        (lambda: remat.checkpoint(budget=-1), ValueError, "`budget` is -1"),
        (lambda: remat.checkpoint(budget=2**70), ValueError, "is not a size"),
        (lambda: remat.checkpoint(budget="half"), ValueError, "'half', which is not a size"),
        (lambda: remat.checkpoint(budget="-1GiB"), ValueError, "is not a size"),
        (lambda: remat.chunked(len, dim=0, size=1), TypeError, "`module` must be an nn.Module"),
        (lambda: remat.chunked(Block(), dim=0, size=0), ValueError, "`size` is 0"),
        (lambda: remat.chunked(Block(), dim="0", size=1), TypeError, "`dim` must be an int"),
        (lambda: remat.remove(bool), TypeError, "`module` must be"),
        (lambda: remat.name_modules(None), TypeError, "`model` must be"),
        (lambda: remat.tag([1], "it"), TypeError, "`tensor` must be a Tensor, not list"),
        (lambda: remat.tag(torch.ones(1), ""), ValueError, "`name` is empty"),
        (lambda: remat.Policy.parse("[[rule]]\nmatsh = 'a'"), ValueError, "policy:2.*`match`"),
        (lambda: remat.Policy.parse(b""), TypeError, "bytes"),
        (lambda: remat.Policy.from_file("missing.toml"), FileNotFoundError, "missing.toml"),
        (lambda: remat.Policy.from_file("."), IsADirectoryError, "directory"),
        (lambda: remat.Policy.from_file(__file__), ValueError, "test_errors.py:1"),
        (lambda: remat.Policy.from_file(3), TypeError, "int"),
        (lambda: remat.profile().peak_bytes, RuntimeError, "once its `with` block has ended"),
    ],
)
def test_a_bad_argument(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_any_tensor_can_be_tagged_or_named():
    class Liar(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_):
            return 1

    x = torch.ones(4, 4, requires_grad=True)
    with remat.checkpoint(keep=["tag:it"]):
        for tensor in (torch.ones(2).as_subclass(Liar), x.to_sparse(), x.to("meta"), x[:0]):
            remat.tag(tensor, "it")
    lazy = nn.Sequential(nn.LazyLinear(2))
    remat.name_modules(lazy)
    assert lazy(x).shape == (4, 2)


def overlapping():
    with remat.checkpoint(name="outer"), remat.swap(name="inner"):
        return inspect.currentframe().f_lineno - 1


def test_a_fatal_overlap_is_a_runtime_error(capfd):
    with pytest.raises(RuntimeError, match="overlapping"), remat.Policy.parse("on_overlap='panic'"):
        overlapping()
    assert capfd.readouterr().err == ""
    assert_can_train()


def test_a_warning_has_pythons_site_and_comes_once_for_each_set_of_filters(capfd):
    for _ in range(2):
        with pytest.warns(remat.RematWarning) as caught:
            line = overlapping()
            with remat.profile() as report:
                overlapping()
        (warning,) = caught
        assert (warning.filename, warning.lineno) == (__file__, line)
        assert f"swap `inner` ({__file__}:{line}) runs inside checkpoint" in str(warning.message)
        assert report.warnings == [str(warning.message)]
    assert capfd.readouterr().err == ""


def test_a_warning_of_backward_comes_as_it_returns():
    model, line = remat.checkpoint(Model(), budget=1000), inspect.currentframe().f_lineno
    loss = model(torch.ones(512, 32))
    with pytest.warns(remat.RematWarning, match="cannot meet its budget") as caught:
        loss.backward()
        assert [(it.filename, it.lineno) for it in caught] == [(__file__, line)]


def test_a_warning_of_another_thread():
    with pytest.warns(remat.RematWarning, match="cannot meet"), ThreadPoolExecutor(1) as pool:
        pool.submit(step, remat.checkpoint(Model(), budget=1000)).result()


def test_a_filter_makes_a_warning_an_exception():
    with warnings.catch_warnings():
        warnings.simplefilter("error", remat.RematWarning)
        for _ in range(2):
            with pytest.raises(remat.RematWarning, match="overlapping"):
                overlapping()
            with pytest.raises(remat.RematWarning, match="cannot meet"):
                step(remat.checkpoint(Model(), budget=1000))
        assert_can_train()


def test_a_failure_in_backward_is_a_runtime_error():
    model = with_checkpoints()
    loss = model(torch.ones(4, 32))
    with torch.no_grad():
        model.layers[0].mlp[3].weight.add_(1)
    with pytest.raises(RuntimeError, match="backward failed in checkpoint `Block` .*models.py"):
        loss.backward()
    assert_can_train()


def test_a_budget_that_runs_out_in_forward():
    x = torch.ones(4, requires_grad=True)
    with pytest.raises(torch.OutOfMemoryError), remat.checkpoint(budget="auto"):
        x.sin().expand(1 << 45, 4).exp()
    assert_can_train()


def test_another_torch_is_an_import_error():
    child = in_child("import torch; torch.__version__ = '2.99.0'; import remat")
    assert f"ImportError: remat was built for torch {torch.__version__}, but this" in child.stderr
    assert "is torch 2.99.0. Rebuild it:" in child.stderr
    assert "-m pip install --force-reinstall --no-deps --no-cache-dir " in child.stderr
