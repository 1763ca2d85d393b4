"""Unedited libraries."""

import contextlib
import copy
import dataclasses
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import accelerate
import peft
import pytest
import torch
import transformers
from catalogue import ARCHITECTURES, DOZEN
from models import Model, bits, step
from subjects import small_config
from trial import try_architecture

import remat

ROOT = Path(__file__).parents[2]
WORDS = torch.randint(2, 128, (32, 64), generator=torch.Generator().manual_seed(0))


def llama():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(small_config("llama")).train()


def on_each_layer(model):
    for layer in model.model.layers:
        remat.checkpoint(layer)
    return model


def on_the_whole(model):
    return remat.checkpoint(model, budget="2.5MiB")


@pytest.mark.parametrize("name", DOZEN)
def test_an_architecture(name):
    outcome = try_architecture(ARCHITECTURES[name])
    assert outcome.faults == []
    assert max(outcome.checkpoint, outcome.swap, outcome.budget) < 0.95


def test_a_first_call_expects_the_workspace_of_a_kernel_wider_than_its_image():
    outcome = try_architecture(ARCHITECTURES["timm/test_resnet"])
    assert (outcome.faults, outcome.advised) == ([], None)


def test_a_workspace_that_was_guessed_wrong_brings_a_size_that_works():
    def under_autocast():
        subject = ARCHITECTURES["diffusers/unet"]()
        return dataclasses.replace(subject, loss=torch.autocast("cpu")(subject.loss))

    assert try_architecture(under_autocast).faults == []


def train(model, folder, with_lora, bf16):
    if with_lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1))
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=3,
        save_steps=3,
        bf16=bf16,
        use_cpu=True,
        disable_tqdm=True,
    )
    # Trainer drops the columns that the signature of `forward` lacks.
    rows = [{"input_ids": row, "labels": row, "source": "unused"} for row in WORDS]
    accelerate.state.AcceleratorState._reset_state(True)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    gc.collect()
    with remat.profile() as report:
        loss = trainer.train().training_loss
    return [loss, *bits([*model.parameters(), torch.get_rng_state()])], report.peak_bytes


@pytest.mark.parametrize("with_lora", [False, True])
@pytest.mark.parametrize("bf16", [False, True])
def test_trainer(tmp_path, with_lora, bf16):
    expected, plain = train(llama(), tmp_path, with_lora, bf16)
    for mark in (on_each_layer, on_the_whole):
        actual, peak = train(mark(llama()), tmp_path, with_lora, bf16)
        assert actual == expected
        assert peak < 0.8 * plain


@pytest.mark.parametrize("is_marked_first", [False, True])
def test_accelerate_wraps_and_unwraps_the_forward(is_marked_first):
    accelerate.state.AcceleratorState._reset_state(True)
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    model = remat.checkpoint(Model(), budget="2MiB") if is_marked_first else Model()
    model = accelerator.prepare(model)
    if not is_marked_first:
        remat.checkpoint(model, budget="2MiB")
    step(copy.deepcopy(model)).assert_saves(0.7, step(accelerator.prepare(Model())))
    model = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    if not is_marked_first:
        # Unwrapping takes off all that came after `prepare`.
        remat.checkpoint(model, budget="2MiB")
    step(model).assert_saves(0.5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("mark", [on_each_layer, on_the_whole])
def test_a_librarys_own_checkpointing(mark, is_reentrant):
    def train(model):
        return step(model, lambda _: model(WORDS[:4], labels=WORDS[:4]).loss)

    model = mark(llama())
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    with pytest.warns(remat.RematWarning, match="turn off .*gradient_checkpointing_disable"):
        train(model).assert_saves(0.6, train(llama()))
    model.gradient_checkpointing_disable()
    assert train(model).report.warnings == []


def test_two_ranks_under_data_parallel_and_fully_shard():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    ended = subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", Path(__file__).with_name("parallel.py")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("is equal") == 12


def test_the_guides_code(tmp_path):
    """Its blocks run in order, on a small Llama."""
    names = {"model": llama(), "dataset": [{"input_ids": row, "labels": row} for row in WORDS]}
    names["batch"] = {"input_ids": WORDS, "labels": WORDS}
    plain = step(model := llama(), lambda _: model(**names["batch"]).loss)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "book/src/pytorch.md").read_text(), re.DOTALL
    )
    accelerate.state.AcceleratorState._reset_state(True)
    with contextlib.chdir(tmp_path):
        for block in blocks:
            exec(block, names)  # noqa: S102
    assert names["trainer"].state.global_step > 0
    assert names["report"].peak_bytes < plain.report.peak_bytes / 2
