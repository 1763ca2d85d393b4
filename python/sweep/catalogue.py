"""The architectures of the sweep, by their names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from subjects import (
    BATCH,
    LAYERS,
    PIXELS,
    Subject,
    of_diffusers,
    of_peft,
    of_timm,
    of_torchvision,
    of_transformers,
)

TRANSFORMERS = {
    "CausalLM": """llama mistral mixtral qwen2 qwen3 qwen2_moe qwen3_moe gemma gemma2 gemma3_text phi
        phi3 phimoe gpt2 gptj gpt_neo gpt_neox gpt_bigcode gpt_oss opt bloom falcon mpt olmo olmo2
        olmoe stablelm starcoder2 cohere cohere2 granite granitemoe glm glm4 codegen biogpt xglm
        persimmon nemotron mamba rwkv smollm3 helium exaone4 arcee ernie4_5 lfm2""",
    "MaskedLM": """bert roberta distilbert electra deberta deberta-v2 modernbert xlm-roberta ernie
        roformer convbert fnet big_bird nystromformer megatron-bert rembert data2vec-text""",
    "Seq2SeqLM": """t5 mt5 umt5 longt5 switch_transformers bart mbart pegasus marian blenderbot
        m2m_100 plbart mvp""",
    "ImageClassification": "vit beit dinov2 swin ijepa",
    "AudioClassification": "wav2vec2 hubert",
    "SpeechSeq2Seq": "whisper",
}

PEFT: dict[str, dict[str, Any]] = {
    "lora": {"method": "Lora", "lora_dropout": 0.1, "init_lora_weights": False},
    "dora": {"method": "Lora", "lora_dropout": 0.1, "init_lora_weights": False, "use_dora": True},
    "ia3": {"method": "IA3"},
    "prompt_tuning": {"method": "PromptTuning", "num_virtual_tokens": 8},
}

VIT = {"img_size": PIXELS, "patch_size": 8, "embed_dim": 48, "depth": LAYERS}
TIMM: dict[str, dict[str, Any]] = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_efficientnet_gn": {},
    "test_efficientnet_evos": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "mobilenetv3_small_050": {},
    "mobilenetv4_conv_small_035": {},
    "regnety_002": {},
    "convnextv2_atto": {"dims": (16, 24, 32, 48)},
    "vit_tiny_patch16_224": VIT | {"proj_drop_rate": 0.1, "attn_drop_rate": 0.1},
    "deit_tiny_patch16_224": VIT,
    "eva02_tiny_patch14_224": VIT,
    "xcit_nano_12_p8_224": VIT,
    "swin_tiny_patch4_window7_224": {"img_size": PIXELS, "embed_dim": 12, "window_size": 4},
}

SMALL_VIT = {"image_size": PIXELS, "patch_size": 8, "num_layers": LAYERS, "num_heads": 4}
TORCHVISION: dict[str, Callable[[], Subject]] = {
    "mobilenet_v2": partial(of_torchvision, "mobilenet_v2", "InvertedResidual", width_mult=0.25),
    "mobilenet_v3": partial(of_torchvision, "mobilenet_v3_small", "InvertedResidual"),
    "shufflenet_v2": partial(of_torchvision, "shufflenet_v2_x0_5", "InvertedResidual"),
    "mnasnet": partial(of_torchvision, "mnasnet0_5", "_InvertedResidual"),
    "squeezenet": partial(of_torchvision, "squeezenet1_1", "Fire"),
    "efficientnet": partial(of_torchvision, "efficientnet_b0", "MBConv"),
    "regnet": partial(of_torchvision, "regnet_y_400mf", "ResBottleneckBlock"),
    "resnet": partial(of_torchvision, "resnet18", "BasicBlock"),
    "densenet": partial(of_torchvision, "DenseNet", "_DenseLayer", 8, (4, 4), 16, drop_rate=0.1),
    "vit": partial(
        of_torchvision,
        "VisionTransformer",
        "EncoderBlock",
        **SMALL_VIT,
        hidden_dim=32,
        mlp_dim=128,
        dropout=0.1,
        attention_dropout=0.1,
    ),
    "swin": partial(
        of_torchvision,
        "SwinTransformer",
        "SwinTransformerBlock",
        *([4, 4], 16, [2, 2], [2, 4], [4, 4]),
        dropout=0.1,
    ),
}

LATENTS, TEXT, STEPS = (BATCH, 4, 16, 16), (BATCH, 8, 32), torch.arange(BATCH)
UNET = {"in_channels": 4, "out_channels": 4, "block_out_channels": (16, 32), "norm_num_groups": 4}
DIT = {"in_channels": 4, "num_layers": LAYERS, "num_attention_heads": 2, "attention_head_dim": 16}
DIFFUSERS: dict[str, Callable[[], Subject]] = {
    "unet": partial(
        of_diffusers,
        "UNet2DModel",
        UNET
        | {"dropout": 0.1, "down_block_types": ("DownBlock2D", "AttnDownBlock2D")}
        | {"up_block_types": ("AttnUpBlock2D", "UpBlock2D")},
        sample=LATENTS,
        timestep=STEPS,
    ),
    "conditional_unet": partial(
        of_diffusers,
        "UNet2DConditionModel",
        UNET
        | {"dropout": 0.1, "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D")}
        | {"up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"), "cross_attention_dim": 32},
        sample=LATENTS,
        timestep=STEPS,
        encoder_hidden_states=TEXT,
    ),
    "autoencoder": partial(
        of_diffusers,
        "AutoencoderKL",
        UNET
        | {"down_block_types": ("DownEncoderBlock2D",) * 2}
        | {"up_block_types": ("UpDecoderBlock2D",) * 2},
        sample=LATENTS,
        sample_posterior=True,
    ),
    "dit": partial(
        of_diffusers,
        "DiTTransformer2DModel",
        DIT | {"sample_size": 16, "dropout": 0.1, "num_embeds_ada_norm": 10},
        hidden_states=LATENTS,
        timestep=STEPS,
        class_labels=STEPS,
    ),
    "pixart": partial(
        of_diffusers,
        "PixArtTransformer2DModel",
        DIT | {"sample_size": 16, "dropout": 0.1, "cross_attention_dim": 32},
        hidden_states=LATENTS,
        timestep=STEPS,
        encoder_hidden_states=TEXT,
    ),
    "sd3": partial(
        of_diffusers,
        "SD3Transformer2DModel",
        DIT
        | {"sample_size": 16, "joint_attention_dim": 32, "caption_projection_dim": 32}
        | {"pooled_projection_dim": 8},
        hidden_states=LATENTS,
        timestep=STEPS,
        encoder_hidden_states=TEXT,
        pooled_projections=(BATCH, 8),
    ),
    "flux": partial(
        of_diffusers,
        "FluxTransformer2DModel",
        DIT
        | {"num_layers": 2, "num_single_layers": 2, "axes_dims_rope": (4, 4, 8)}
        | {"joint_attention_dim": 32, "pooled_projection_dim": 8},
        hidden_states=(BATCH, 64, 4),
        timestep=STEPS,
        encoder_hidden_states=TEXT,
        pooled_projections=(BATCH, 8),
        img_ids=(64, 3),
        txt_ids=(8, 3),
    ),
}

ARCHITECTURES: dict[str, Callable[[], Subject]] = {
    **{
        f"transformers/{kind}": partial(of_transformers, task, kind)
        for task, kinds in TRANSFORMERS.items()
        for kind in kinds.split()
    },
    **{f"peft/{name}": partial(of_peft, **settings) for name, settings in PEFT.items()},
    **{f"timm/{name}": partial(of_timm, name, settings) for name, settings in TIMM.items()},
    **{f"torchvision/{name}": make for name, make in TORCHVISION.items()},
    **{f"diffusers/{name}": make for name, make in DIFFUSERS.items()},
}

# What CI runs.
DOZEN = [
    *(f"transformers/{kind}" for kind in ("llama", "mixtral", "gpt2", "bert", "t5", "whisper")),
    "peft/lora",
    "timm/test_efficientnet",
    "timm/vit_tiny_patch16_224",
    "torchvision/mobilenet_v2",
    "diffusers/conditional_unet",
    "diffusers/dit",
]
