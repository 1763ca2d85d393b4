"""Prints distilgpt2_logits.json: logits from Python's transformers, for the tests to match."""

import json

import torch
import transformers

MODEL = "distilbert/distilgpt2"
TEXT = "The lighthouse stood on a rock too small for a second building.\n\nCafé, 1 000 €"


def main() -> None:
    """Sample each position's likeliest token, and others spread over the vocabulary."""
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0]
    samples = [
        [position, token, round(row[token].item(), 5)]
        for position, row in enumerate(logits)
        for token in (int(row.argmax()), 2500 * position % len(row))
    ]
    reference = {
        "transformers": transformers.__version__,
        "text": TEXT,
        "tokens": tokens,
        "logits": samples,
    }
    print(json.dumps(reference))


if __name__ == "__main__":
    main()
