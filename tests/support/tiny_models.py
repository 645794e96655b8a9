"""More tiny models, beyond those of the package."""

import io
import json
import string
import tempfile
from pathlib import Path

import encoder_families
import torch
import transformers as hf
from safetensors.torch import save_file

from fedmm.utils import tiny_models as models
from fedmm.utils.tiny_models import (
    DEEP,
    PIXELS,
    SMALL,
    VISION,
    WORDS,
    clip,
    clip_text_config,
    clip_tokenizer,
    diffusion_parts,
    stable_diffusion,
    stirred,
)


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


def stable_diffusion_that_flags_everything():
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    _, extractor, _ = clip()
    checker = StableDiffusionSafetyChecker(hf.CLIPConfig(vision_config=VISION, projection_dim=8))
    checker.concept_embeds_weights.fill_(-2)  # the cosine above which a picture is flagged
    return stable_diffusion(checker, extractor)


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
    "sd_flagging": stable_diffusion_that_flags_everything,
    "sd_nan": stable_diffusion_with_nan,
    "sdxl": sdxl,
}


class TinyModels(models.TinyModels):
    builders = BUILDERS | encoder_families.BUILDERS
