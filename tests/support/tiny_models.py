"""More tiny models, beyond the four that the contract suite needs."""

import io
import json
import string
import tempfile
from pathlib import Path

import encoder_families
import torch
import transformers as hf
from safetensors.torch import save_file

from fedmm.testing import models
from fedmm.testing.models import (
    DEEP,
    PIXELS,
    SMALL,
    VISION,
    VOCABULARY,
    WORDS,
    bert_tokenizer,
    clip,
    clip_text_config,
    clip_tokenizer,
    stirred,
)


def blip(architecture):
    text = {**SMALL, "encoder_hidden_size": 16, "vocab_size": len(VOCABULARY), "initializer_range": 1.0}
    config = hf.BlipConfig(
        text_config={**text, "bos_token_id": 5, "sep_token_id": 3, "pad_token_id": 0},
        vision_config={**VISION, "initializer_range": 1.0},
        initializer_range=1.0,
    )
    return architecture(config), hf.BlipProcessor(hf.BlipImageProcessor(**PIXELS), bert_tokenizer())


def siglip():
    import sentencepiece

    pieces = io.BytesIO()
    words = iter([*WORDS.split(), string.ascii_lowercase])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=words, model_writer=pieces, model_type="char", minloglevel=2
    )
    file = Path(tempfile.mkdtemp(), "spiece.model")
    file.write_bytes(pieces.getvalue())
    tokenizer = hf.SiglipTokenizer(str(file), model_max_length=64)
    config = hf.SiglipConfig(
        text_config=SMALL | DEEP | {"vocab_size": len(tokenizer)}, vision_config=VISION | DEEP
    )
    return stirred(hf.SiglipModel(config)), hf.SiglipImageProcessor(**PIXELS), tokenizer


def siglip2():
    """As published: SigLIP's model type, and a Gemma tokenizer that knows capitals."""
    symbols = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", ".", *string.ascii_letters]
    tokenizer = hf.GemmaTokenizer(vocab={each: number for number, each in enumerate(symbols)}, merges=[])
    config = hf.SiglipConfig(text_config=SMALL | {"vocab_size": len(tokenizer)}, vision_config=VISION)
    return stirred(hf.SiglipModel(config)), hf.SiglipImageProcessor(**PIXELS), tokenizer


class OpenClip:
    def __init__(self, **vision):
        text = {"width": 16, "heads": 2, "layers": 3}
        self.config = {"embed_dim": 24, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text}

    def save_pretrained(self, folder):
        import open_clip

        model = stirred(open_clip.CLIP(**self.config))
        folder.mkdir()
        preprocess = {"mean": [0.4, 0.5, 0.6], "std": [0.3, 0.2, 0.25]}
        index = {"model_cfg": self.config, "preprocess_cfg": preprocess}
        (folder / "open_clip_config.json").write_text(json.dumps(index))
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")


def diffusion_parts(**unet_extras):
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


def stable_diffusion(*, flag_everything=False):
    from diffusers import StableDiffusionPipeline
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    checker = extractor = None
    if flag_everything:
        _, extractor, _ = clip()
        checker = StableDiffusionSafetyChecker(hf.CLIPConfig(vision_config=VISION, projection_dim=8))
        checker.concept_embeds_weights.fill_(-2)  # the cosine above which a picture is flagged
    return (
        StableDiffusionPipeline(
            **diffusion_parts(),
            safety_checker=checker,
            feature_extractor=extractor,
            requires_safety_checker=False,
        ),
    )


def stable_diffusion_with_nan():
    (pipeline,) = stable_diffusion()
    pipeline.vae.decoder.conv_out.bias.data.fill_(torch.nan)
    return (pipeline,)


def sdxl():
    from diffusers import StableDiffusionXLPipeline

    parts = diffusion_parts(
        cross_attention_dim=32,
        addition_embed_type="text_time",
        addition_time_embed_dim=2,
        projection_class_embeddings_input_dim=6 * 2 + 8,
    )
    second = hf.CLIPTextModelWithProjection(hf.CLIPTextConfig(**clip_text_config(), projection_dim=8))
    return (StableDiffusionXLPipeline(**parts, text_encoder_2=second, tokenizer_2=clip_tokenizer()),)


BUILDERS = models.BUILDERS | {
    "siglip": siglip,
    "siglip2": siglip2,
    "open_resnet": lambda: [OpenClip(image_size=64, layers=[1, 1, 1, 1], width=4, head_width=32)],
    "open_vit": lambda: [OpenClip(image_size=32, patch_size=8, layers=3, width=16, head_width=8)],
    "vqa": lambda: blip(hf.BlipForQuestionAnswering),
    "captioner": lambda: blip(hf.BlipForConditionalGeneration),
    "sd": stable_diffusion,
    "sd_flagging": lambda: stable_diffusion(flag_everything=True),
    "sd_nan": stable_diffusion_with_nan,
    "sdxl": sdxl,
}


class TinyModels(models.TinyModels):
    builders = BUILDERS | encoder_families.BUILDERS
