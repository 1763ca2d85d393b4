"""Prints a *_logits.json for the model that the argument names, from Python's transformers."""

import json
import sys

import torch
import transformers

TEXT = "The lighthouse stood on a rock too small for a second building.\n\nCafé, 1 000 €"


def main(name: str) -> None:
    """Sample each position's likeliest token, and others spread over the vocabulary."""
    tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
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
    main(sys.argv[1])
