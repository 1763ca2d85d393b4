"""Profiles and policies."""

import json
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
import torch
from models import Model, in_child, step, with_checkpoints

import remat

OFF_IN_PART = "[[rule]]\nmatch = 'Block'\ncalls = '6..'\nmode = 'off'"


def test_each_form_of_a_report():
    report = step(with_checkpoints()).report
    assert json.loads(report.to_json())["peak_bytes"] == report.peak_bytes > 0
    assert "Block" in str(report) == repr(report)
    assert ElementTree.fromstring(report.to_svg()).tag.endswith("svg")
    assert report._repr_svg_() == report.to_svg()
    assert any(it.get("name") == "Block" for it in json.loads(report.to_trace())["traceEvents"])


def test_reports_nest_and_outlive_an_exception():
    with pytest.raises(KeyError), remat.profile() as outer:
        held = torch.empty(1024)
        with remat.profile() as inner:
            torch.empty(256)
            assert inner._repr_svg_() is None
        raise KeyError(held)
    assert (inner.peak_bytes, outer.peak_bytes) == (1024, 5120)
    with pytest.raises(RuntimeError, match="is of one block"), outer:
        pass


def test_a_policy_holds_in_its_block_and_on_its_thread(tmp_path):
    (tmp_path / "policy.toml").write_text(OFF_IN_PART)
    policy = remat.Policy.from_file(tmp_path / "policy.toml")

    def modes():
        return [(mode, calls) for _, mode, calls in step(with_checkpoints()).regions]

    with policy, ThreadPoolExecutor(1) as pool:
        with remat.Policy.off():
            assert modes() == [("off", 8)]
            with policy:
                step(with_checkpoints()).assert_saves(0.6)
        assert modes() == [("checkpoint", 6), ("off", 2)]
        assert pool.submit(modes).result() == [("checkpoint", 8)]
    assert modes() == [("checkpoint", 8)]


def test_off_is_the_plain_step():
    with remat.Policy.off():
        ours = step(with_checkpoints())
    plain = step(Model())
    assert (ours.bits, ours.report.peak_bytes) == (plain.bits, plain.report.peak_bytes)


PRINTS_MODES = """
from models import *
try:
    print(step(with_checkpoints()).regions)
except Exception as error:
    print(type(error).__name__, error)
remat.Policy.off().install()
print(step(with_checkpoints()).regions)
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (OFF_IN_PART, "[('Block', 'checkpoint', 6), ('Block', 'off', 2)]"),
        ("rule = 3", "ValueError remat: REMAT_POLICY names a bad policy"),
        (None, "FileNotFoundError [Errno 2] remat: REMAT_POLICY names a bad policy"),
    ],
)
def test_the_environment_and_then_an_installed_policy(tmp_path, text, expected):
    if text:
        (tmp_path / "policy.toml").write_text(text)
    child = in_child(PRINTS_MODES, REMAT_POLICY=str(tmp_path / "policy.toml"))
    first, second = child.stdout.splitlines()
    assert (first[: len(expected)], second, child.stderr) == (expected, "[('Block', 'off', 8)]", "")
