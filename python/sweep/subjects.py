"""Small models of five libraries, unedited, with random weights and dropout on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import diffusers
import peft
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

BATCH, LENGTH, WIDTH, LAYERS, WORDS, PIXELS = 4, 64, 32, 4, 128, 64


@dataclass
class Subject:
    model: nn.Module
    loss: Callable[[], Tensor]
    # Turns on the library's own checkpointing, for good.
    use_own_checkpoints: Callable[[], object]
    # The class of its blocks, if their checkpoints lie inside their `forward`.
    block: type[nn.Module] | None = None


def _sizes(value: object, names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), value)


SMALL_CONFIG = {
    **_sizes(WIDTH, "hidden_size d_model n_embd dim embedding_size word_embed_proj_dim emb_dim"),
    **_sizes(4 * WIDTH, "intermediate_size ffn_dim d_ff hidden_dim n_inner ffn_hidden_size"),
    **_sizes(4 * WIDTH, "encoder_ffn_dim decoder_ffn_dim"),
    **_sizes(WIDTH, "moe_intermediate_size shared_expert_intermediate_size"),
    **_sizes(LAYERS, "num_hidden_layers n_layer n_layers num_layers num_decoder_layers"),
    **_sizes(LAYERS, "encoder_layers decoder_layers"),
    **_sizes(4, "num_attention_heads n_head n_heads num_heads num_key_value_heads"),
    **_sizes(4, "encoder_attention_heads decoder_attention_heads"),
    **_sizes(WIDTH // 4, "head_dim d_kv"),
    **_sizes(4, "rotary_dim num_experts num_local_experts n_routed_experts"),
    **_sizes(2, "num_experts_per_tok"),
    **_sizes(2 * LENGTH, "max_position_embeddings n_positions max_seq_len"),
    **_sizes(WORDS, "vocab_size"),
    **_sizes(1, "pad_token_id bos_token_id eos_token_id"),
    **_sizes(PIXELS, "image_size"),
    **_sizes(8, "patch_size"),
}
EXTRA_CONFIG: dict[str, dict[str, object]] = {
    "gpt_neo": {"attention_types": [[["global", "local"], LAYERS // 2]]},
    "mamba": {"intermediate_size": 2 * WIDTH, "state_size": 4},
    "swin": {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "patch_size": 4},
    "whisper": {"max_source_positions": LENGTH, "max_target_positions": LENGTH},
    "wav2vec2": {"conv_dim": [WIDTH] * 7, "num_conv_pos_embeddings": 16},
    "hubert": {"conv_dim": [WIDTH] * 7, "num_conv_pos_embeddings": 16},
}


def small_config(kind: str) -> Any:
    usual = transformers.AutoConfig.for_model(kind).to_dict()
    settings = {key: value for key, value in SMALL_CONFIG.items() if key in usual}
    is_rate = {key for key, value in usual.items() if isinstance(value, float)}
    settings |= {key: 0.1 for key in is_rate if "dropout" in key or key.endswith("pdrop")}
    # A layer that is skipped at random could be any, even every one.
    settings |= {key: 0.0 for key in is_rate if "layerdrop" in key}
    settings |= {"use_cache": False, "decoder_start_token_id": 1} | EXTRA_CONFIG.get(kind, {})
    return transformers.AutoConfig.for_model(kind, **settings)


def of_transformers(task: str, kind: str) -> Subject:
    model = getattr(transformers, f"AutoModelFor{task}").from_config(small_config(kind))
    words = torch.randint(2, WORDS, (BATCH, LENGTH))
    # The last row is padded, as in a real batch.
    mask = torch.ones_like(words)
    mask[-1, -5:] = 0
    classes = torch.randint(2, (BATCH,))
    inputs = {
        "ImageClassification": {"pixel_values": images(), "labels": classes},
        "AudioClassification": {"input_values": torch.randn(BATCH, 8000), "labels": classes},
        "SpeechSeq2Seq": {"input_features": torch.randn(BATCH, 80, 2 * LENGTH), "labels": words},
    }.get(task, {"input_ids": words, "attention_mask": mask, "labels": words})
    block = transformers.modeling_layers.GradientCheckpointingLayer
    return Subject(model, lambda: model(**inputs).loss, model.gradient_checkpointing_enable, block)


def of_peft(method: str, **settings: Any) -> Subject:
    base = of_transformers("CausalLM", "llama")
    config = getattr(peft, f"{method}Config")(task_type="CAUSAL_LM", **settings)
    model = peft.get_peft_model(base.model, config)
    words = torch.randint(2, WORDS, (BATCH, LENGTH))
    return replace(base, model=model, loss=lambda: model(words, labels=words).loss)


def images(side: int = PIXELS) -> Tensor:
    return torch.randn(BATCH, 3, side, side)


def _classifier(model: nn.Module, use_own_checkpoints: Callable[[], object]) -> Subject:
    batch, classes = images(), torch.randint(10, (BATCH,))
    loss = lambda: nn.functional.cross_entropy(model(batch), classes)
    return Subject(model, loss, use_own_checkpoints)


def of_timm(name: str, settings: dict[str, Any]) -> Subject:
    model: Any = timm.create_model(
        name, num_classes=10, drop_rate=0.1, drop_path_rate=0.1, **settings
    )
    return _classifier(model, model.set_grad_checkpointing)


def of_torchvision(path: str, block: str, *arguments: Any, **settings: Any) -> Subject:
    """torchvision has no checkpointing, so its users put PyTorch's on each block."""
    make: Any = torchvision.models
    for name in path.split("."):
        make = getattr(make, name)
    model = make(*arguments, num_classes=10, **settings)

    blocks = [module for module in model.modules() if type(module).__name__ == block]

    def call(forward: Callable[..., Tensor], x: Tensor | list[Tensor]) -> Any:
        # A DenseNet goes on to append to the list.
        return checkpoint(forward, list(x) if isinstance(x, list) else x, use_reentrant=False)

    def use_checkpoints() -> None:
        for module in blocks:
            module.forward = partial(call, module.forward)

    return replace(_classifier(model, use_checkpoints), block=type(blocks[0]))


def of_diffusers(name: str, settings: dict[str, Any], **shapes: Any) -> Subject:
    model = getattr(diffusers, name)(**settings)
    inputs = {key: torch.randn(it) if isinstance(it, tuple) else it for key, it in shapes.items()}
    loss = lambda: model(**inputs).sample.square().mean()
    return Subject(model, loss, model.enable_gradient_checkpointing)
