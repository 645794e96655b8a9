"""Folders of the real architectures with a few random weights, for the real loading code to read."""

import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers as hf

WORDS = """
a an and arms at background blue blunt brown cell color corners edge eight equal five four green has
honeycomb in is its lies no of on orange outline photo pink pointed points purple red right rim
round shape sharp sides silver six something teeth the this three what white with yellow bird wings
belly ? . ,
"""
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]", *WORDS.split()]
SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = {**SMALL, "image_size": 32, "patch_size": 8}
DEEP = {"num_hidden_layers": 3}
PIXELS = {"size": {"height": 32, "width": 32}}


def bert_tokenizer() -> Any:
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(VOCABULARY)})


def clip_tokenizer() -> Any:
    letters = list(string.ascii_lowercase + ".,-")
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return hf.CLIPTokenizer(
        vocab={t: number for number, t in enumerate(tokens)}, merges=[], model_max_length=77
    )


def clip_text_config() -> Any:
    size = len(clip_tokenizer())
    return {**SMALL, "vocab_size": size, "bos_token_id": size - 2, "eos_token_id": size - 1}


def vit() -> Sequence[Any]:
    # With a classifier and no pooler, like google/vit-base-patch16-224.
    return hf.ViTForImageClassification(hf.ViTConfig(**VISION, initializer_range=0.2)), hf.ViTImageProcessor(
        **PIXELS
    )


def bert() -> Sequence[Any]:
    return hf.BertModel(
        hf.BertConfig(**SMALL, vocab_size=len(VOCABULARY), initializer_range=0.2)
    ), bert_tokenizer()


def vilt() -> Sequence[Any]:
    config = hf.ViltConfig(
        **VISION | {"num_hidden_layers": 2}, vocab_size=len(VOCABULARY), initializer_range=0.2
    )
    # With a language-model head, like dandelin/vilt-b32-mlm.
    model = hf.ViltForMaskedLM(config)
    for zeros in (model.vilt.embeddings.position_embeddings, model.vilt.embeddings.cls_token):
        zeros.data.normal_(std=0.2)
    return model, hf.ViltImageProcessor(size={"shortest_edge": 32}, size_divisor=8), bert_tokenizer()


def stirred(model: Any) -> Any:
    """Libraries start biases at zero and norms at one, which would hide a bias or a norm left out."""
    for name, value in model.named_parameters():
        if value.ndim == 1:
            value.data += 0.1 * torch.randn_like(value)
        elif value.ndim == 2 and "embedding" not in name:
            value.data.normal_(std=value.shape[1] ** -0.5)
    model.logit_scale.data.fill_(3)
    return model


def clip() -> Sequence[Any]:
    config = hf.CLIPConfig(
        text_config=clip_text_config() | DEEP, vision_config=VISION | DEEP, projection_dim=96
    )
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    return stirred(hf.CLIPModel(config)), images, clip_tokenizer()


def blip(architecture: Any) -> Sequence[Any]:
    text = {**SMALL, "encoder_hidden_size": 16, "vocab_size": len(VOCABULARY), "initializer_range": 1.0}
    config = hf.BlipConfig(
        text_config={**text, "bos_token_id": 5, "sep_token_id": 3, "pad_token_id": 0},
        vision_config={**VISION, "initializer_range": 1.0},
        initializer_range=1.0,
    )
    return architecture(config), hf.BlipProcessor(hf.BlipImageProcessor(**PIXELS), bert_tokenizer())


def diffusion_parts(**unet_extras: Any) -> dict[str, Any]:
    import diffusers

    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 8),
        layers_per_block=1,
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        norm_num_groups=4,
        **{"cross_attention_dim": 16, **unet_extras},
    )
    vae = diffusers.AutoencoderKL(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=4,
    )
    return {
        "unet": unet,
        "vae": vae,
        "text_encoder": hf.CLIPTextModel(hf.CLIPTextConfig(**clip_text_config())),
        "tokenizer": clip_tokenizer(),
        # An ancestral scheduler draws noise at every step, which is the harder case for seeding.
        "scheduler": diffusers.EulerAncestralDiscreteScheduler(steps_offset=1),
    }


def stable_diffusion(checker: Any = None, extractor: Any = None) -> Sequence[Any]:
    from diffusers import StableDiffusionPipeline

    safety = {"safety_checker": checker, "feature_extractor": extractor, "requires_safety_checker": False}
    return [StableDiffusionPipeline(**diffusion_parts(), **safety)]


BUILDERS: Mapping[str, Callable[[], Sequence[Any]]] = {
    "vit": vit,
    "bert": bert,
    "vilt": vilt,
    "clip": clip,
    "vqa": lambda: blip(hf.BlipForQuestionAnswering),
    "captioner": lambda: blip(hf.BlipForConditionalGeneration),
    "sd": stable_diffusion,
}


class TinyModels(dict[str, str]):
    """Maps a name to its folder, which is built when first asked for."""

    builders = BUILDERS

    def __init__(self, root: Path) -> None:
        self.root = root

    def __missing__(self, name: str) -> str:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for part in self.builders[name]():
                part.save_pretrained(self.root / name)
        self[name] = str(self.root / name)
        return self[name]
