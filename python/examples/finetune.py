"""Fine-tunes a small pretrained model with LoRA and Trainer, within a budget for its activations.

pip install transformers peft
python finetune.py --budget 400MiB
REMAT_POLICY=off python finetune.py    # the same losses, in more memory
"""

import argparse
import codecs
import contextlib
import importlib
import io
from pathlib import Path

import peft
import transformers

import remat


def sample_text() -> str:
    """The Zen of Python."""
    with contextlib.redirect_stdout(io.StringIO()):
        return codecs.decode(importlib.import_module("this").s, "rot13")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to train on")
    parser.add_argument("--budget", default="400MiB", help='a size, or "auto"')
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--length", type=int, default=192, help="the tokens in each row")
    parser.add_argument("--out", default="finetuned", help="the folder for the adapter")
    arguments = parser.parse_args()

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.text.read_text("utf-8") if arguments.text else sample_text()
    tokens, length = tokenizer(text)["input_ids"], arguments.length
    rows = [tokens[at : at + length] for at in range(len(tokens) - length + 1)]
    if len(rows) < 2:
        parser.error(f"the text has {len(tokens)} tokens, but needs more than {length}")

    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.05))
    remat.checkpoint(model, budget=arguments.budget)

    settings = transformers.TrainingArguments(
        arguments.out,
        max_steps=arguments.steps,
        per_device_train_batch_size=2,
        learning_rate=2e-3,
        logging_steps=1,
        save_strategy="no",
        dataloader_pin_memory=False,
    )
    dataset = [{"input_ids": row, "labels": row} for row in rows]
    trainer = transformers.Trainer(model, settings, train_dataset=dataset)
    with remat.profile() as report:
        trainer.train()
    trainer.save_model()
    print(f"peak: {report.peak_bytes / 2**20:.0f} MiB; the adapter is in {arguments.out}")


if __name__ == "__main__":
    main()
