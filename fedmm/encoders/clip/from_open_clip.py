"""open_clip's ResNet and ViT models as a Backbone."""

import json
import logging
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedmm.encoders.clip.backbone import Backbone, TextTower, VisionTransformer
from fedmm.encoders.clip.frozen_layers import FrozenMlp, frozen_linear
from fedmm.encoders.clip.resnet import FrozenResNet
from fedmm.encoders.layers import Layer, Transform
from fedmm.encoders.pretrained import Pretrained, ShapeOnlyModel
from fedmm.utils.hashing import own_random_state

INDEX, WEIGHTS = "open_clip_config.json", "open_clip_model.safetensors"
# Keys that hand a tower or the tokenizer to another library, which would download it unasked.
FOREIGN = {"timm_model_name", "hf_model_name", "hf_tokenizer_name"}


def load(source: Pretrained, device: torch.device) -> Backbone:
    from open_clip.modified_resnet import ModifiedResNet

    model, tokenizer, preprocess = _read(source)
    model.requires_grad_(False).eval().to(device)
    is_resnet = isinstance(model.visual, ModifiedResNet)
    if not _is_plain(model, is_resnet):
        raise source.refusal("it departs from the architecture of OpenAI's CLIP")
    return Backbone(
        source,
        model,
        TextTower(
            tokenize=tokenizer.encode,
            start=[tokenizer.sot_token_id],
            end=tokenizer.eot_token_id,
            pad=0,
            causal=True,
            embeddings=model.token_embedding.weight,
            positions=model.positional_embedding,
            layers=_layers(model.transformer),
            project=_projection(model.ln_final, model.text_projection),
        ),
        vision=FrozenResNet(model.visual) if is_resnet else _vit(model.visual),
        preprocess=preprocess,
        patches=len((model.visual.attnpool if is_resnet else model.visual).positional_embedding) - 1,
        joint_width=model.text_projection.shape[1],
        scale=model.logit_scale.exp().item(),
        bias=0.0 if model.logit_bias is None else model.logit_bias.item(),
    )


def _read(source: Pretrained) -> tuple[Any, Any, Any]:
    import open_clip
    from transformers.initialization import no_init_weights

    index, weights = source.file(INDEX), None if isinstance(source, ShapeOnlyModel) else source.file(WEIGHTS)
    name = f"local-dir:{index.parent}"
    try:
        config = json.loads(index.read_bytes())["model_cfg"]
        if FOREIGN & {*config["vision_cfg"], *config["text_cfg"]}:
            raise source.refusal("its towers are not open_clip's own. Use its transformers version")
        # Left to find the weights, open_clip might unpickle a file, or carry on with none.
        logging.getLogger("open_clip.factory").setLevel(logging.ERROR)  # it would call the model random
        with own_random_state(), no_init_weights():  # the checkpoint must have every weight
            model, _, preprocess = open_clip.create_model_and_transforms(
                name, load_weights=False, force_quick_gelu=_needs_quick_gelu(source.location)
            )
        if weights:
            open_clip.load_checkpoint(model, str(weights))
    except (ValueError, KeyError, TypeError, RuntimeError, AssertionError, SafetensorError) as error:
        raise source.refusal(f"{INDEX} and {WEIGHTS} do not make a model ({str(error)[:200]})") from error
    return model, open_clip.get_tokenizer(name), preprocess


def _needs_quick_gelu(repository: str) -> bool:
    """open_clip knows which published weights were trained with it, but does not check that for a hub id."""
    import open_clip

    known = (open_clip.get_pretrained_cfg(*pair) for pair in open_clip.list_pretrained())
    return any(each.get("quick_gelu") and each.get("hf_hub") == f"{repository}/" for each in known)


def _is_plain(model: Any, is_resnet: bool) -> bool:
    from open_clip import CLIP
    from open_clip.transformer import ResidualAttentionBlock

    if type(model) is not CLIP or model.text_pool_type != "argmax" or model.attn_mask is None:
        return False
    blocks = [*model.transformer.resblocks, *([] if is_resnet else model.visual.transformer.resblocks)]
    return (
        isinstance(model.text_projection, nn.Parameter)
        and all(
            type(block) is ResidualAttentionBlock and isinstance(block.ls_1, nn.Identity) for block in blocks
        )
        and (is_resnet or (model.visual.pool_type == "tok" and model.visual.attn_pool is None))
    )


def _layers(transformer: Any) -> list[Layer]:
    layers = []
    for block in transformer.resblocks:
        attention = block.attn
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        query, key, value = map(frozen_linear, weights, biases)
        out = frozen_linear(attention.out_proj.weight, attention.out_proj.bias)
        mlp = FrozenMlp(block.mlp.c_fc, block.mlp.gelu, block.mlp.c_proj)
        layers.append(Layer(block.ln_1, query, key, value, out, block.ln_2, mlp, attention.num_heads))
    return layers


def _projection(norm: Transform, matrix: Tensor) -> Transform:
    return lambda states: norm(states) @ matrix


def _vit(tower: Any) -> VisionTransformer:
    return VisionTransformer(
        embed=tower._embeds,
        first_norm=tower.ln_pre,
        layers=_layers(tower.transformer),
        project=_projection(tower.ln_post, tower.proj),
        has_class_token=True,
        width=len(tower.proj),
    )
