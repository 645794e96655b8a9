"""transformers' CLIP and SigLIP as a Backbone."""

from typing import Any

import torch
from torch import nn

from fedmm.encoders.clip.backbone import Backbone, TextTower, VisionTransformer
from fedmm.encoders.clip.frozen_layers import FrozenMlp, frozen_linear
from fedmm.encoders.image import Pixels
from fedmm.encoders.layers import Layer, Transform
from fedmm.encoders.pretrained import Pretrained

KINDS = ("clip", "siglip")
TOKENIZER_CONFIG = "tokenizer_config.json"


def needs_lower_case(source: Pretrained) -> bool:
    """SigLIP 2 was trained on lower case, but its Gemma tokenizer keeps capitals.

    Its checkpoints give the same model type as SigLIP's, so only that tokenizer tells them apart.
    """
    if source.model_type != "siglip" or not source.has(TOKENIZER_CONFIG):
        return False
    return str(source.json(TOKENIZER_CONFIG).get("tokenizer_class")).startswith("Gemma")


def load(source: Pretrained, device: torch.device) -> Backbone:
    from transformers import AutoModel

    model, _ = source.load_frozen(AutoModel, device)
    tokenizer, text, is_clip = source.load_tokenizer(), model.text_model, source.config.model_type == "clip"
    projection = model.text_projection if is_clip else text.head

    def tokenize(words: str) -> list[int]:
        words = words.lower() if source.lower_case else words
        return tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"]

    return Backbone(
        source,
        model,
        TextTower(
            tokenize=tokenize,
            start=[tokenizer.bos_token_id] if is_clip else [],
            end=tokenizer.eos_token_id,
            pad=tokenizer.pad_token_id,
            causal=is_clip,
            embeddings=text.embeddings.token_embedding.weight,
            positions=text.embeddings.position_embedding.weight,
            layers=_layers(text),
            project=nn.Sequential(text.final_layer_norm, projection),
        ),
        vision=_clip_vision(model) if is_clip else _siglip_vision(model.vision_model),
        preprocess=Pixels(source, device).process,
        patches=model.vision_model.embeddings.num_patches if is_clip else 0,
        joint_width=projection.out_features,
        scale=model.logit_scale.exp().item(),
        bias=0.0 if is_clip else model.logit_bias.item(),
    )


def _clip_vision(model: Any) -> VisionTransformer:
    tower = model.vision_model
    return VisionTransformer(
        embed=nn.Sequential(tower.embeddings, tower.pre_layrnorm),
        first_norm=tower.pre_layrnorm,
        layers=_layers(tower),
        project=nn.Sequential(tower.post_layernorm, model.visual_projection),
        has_class_token=True,
        width=tower.config.hidden_size,
    )


def _siglip_vision(tower: Any) -> VisionTransformer:
    return VisionTransformer(
        embed=tower.embeddings,
        first_norm=nn.Identity(),
        layers=_layers(tower),
        project=lambda patches: tower.head(tower.post_layernorm(patches))[:, None],
        has_class_token=False,
        width=tower.config.hidden_size,
    )


def _layers(tower: Any) -> list[Layer]:
    return [
        Layer(
            layer.layer_norm1,
            *_projections(layer.self_attn),
            layer.layer_norm2,
            FrozenMlp(layer.mlp.fc1, layer.mlp.activation_fn, layer.mlp.fc2),
            tower.config.num_attention_heads,
        )
        for layer in tower.encoder.layers
    ]


def _projections(attention: Any) -> tuple[Transform, Transform, Transform, Transform]:
    query, key, value, out = (
        frozen_linear(each.weight, each.bias)
        for each in (attention.q_proj, attention.k_proj, attention.v_proj, attention.out_proj)
    )
    return query, key, value, out
