"""A tiny model of each family that `encoders.image` and `encoders.text` take."""

import json

import timm
import transformers as hf
from safetensors.torch import save_file
from torch import nn

from fedmm.utils.tiny_models import PIXELS, SMALL, VISION, VOCABULARY, bert_tokenizer

STIRRED = {"initializer_range": 0.2}
TEXT = SMALL | STIRRED | {"vocab_size": len(VOCABULARY), "pad_token_id": 0}
SWIN = {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2]}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SPECIALS = {"bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}


def image_model(kind, **config):
    return lambda: (
        hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **config)),
        hf.ViTImageProcessor(**PIXELS),
    )


def text_model(kind, **config):
    return lambda: (hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **config)), bert_tokenizer())


class Timm:
    """As timm publishes a model."""

    def __init__(self, name, **arguments):
        self.name, self.arguments = name, arguments

    def save_pretrained(self, folder):
        model = timm.create_model(self.name, **self.arguments)
        for name, value in model.named_parameters():
            value.data += 0.05 * value.data.new(value.shape).normal_() * ("running" not in name)
        settings = model.pretrained_cfg | {
            "input_size": [3, 64, 64],
            "mean": [0.3, 0.4, 0.5],
            "crop_pct": 0.9,
        }
        config = {"architecture": self.name, "num_classes": 1000, "pretrained_cfg": settings}
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config | {"model_args": self.arguments}))
        save_file(model.state_dict(), folder / "model.safetensors")


class Sentences:
    """The files that sentence-transformers puts beside a transformer."""

    def __init__(self, pooling, *later, length=64):
        self.pooling, self.later, self.length = pooling, later, length

    def save_pretrained(self, folder):
        paths = {kind: f"{number}_{kind}" for number, kind in enumerate(("Pooling", *self.later), 1)}
        modules = [
            {"type": f"sentence_transformers.models.{k}", "path": v}
            for k, v in ({"Transformer": ""} | paths).items()
        ]
        dense = {"in_features": 16, "out_features": 12, "bias": True, "activation_function": "torch.nn.Tanh"}
        files = {"modules.json": modules, "sentence_bert_config.json": {"max_seq_length": self.length}}
        files |= {"1_Pooling/config.json": self.pooling, "2_Dense/config.json": dense}
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
        layer = nn.ModuleDict({"linear": nn.Linear(16, 12)})
        save_file(layer.state_dict(), folder / "2_Dense/model.safetensors")


def sentence_encoder(*arguments, **options):
    return lambda: (*text_model("bert", **TEXT)(), Sentences(*arguments, **options))


def gpt2():
    tokenizer = bert_tokenizer()
    tokenizer.pad_token, tokenizer.eos_token = None, "[SEP]"
    config = hf.GPT2Config(vocab_size=len(VOCABULARY), n_embd=16, n_layer=1, n_head=2, **STIRRED, **SPECIALS)
    return hf.GPT2Model(config), tokenizer


BUILDERS = {
    "dinov2": image_model("dinov2", **VISION, **STIRRED),
    "registers": image_model("dinov2_with_registers", **VISION, **STIRRED, num_register_tokens=9),
    "beit": image_model("beit", **VISION, **STIRRED, use_mean_pooling=True),
    "mae": image_model("vit_mae", **VISION, **STIRRED),
    "swin": image_model("swin", **SWIN, **STIRRED, window_size=2),
    "resnet": image_model("resnet", **STAGES, embedding_size=8),
    "convnext": image_model("convnext", **STAGES, **STIRRED, num_stages=2),
    "siglip_tower": image_model("siglip_vision_model", **VISION),
    "timm_resnet": lambda: [Timm("test_resnet")],
    "timm_vit": lambda: [Timm("test_vit", img_size=64, global_pool="avg")],
    "timm_swin": lambda: [
        Timm("swin_tiny_patch4_window7_224", img_size=64, embed_dim=8, depths=[1, 1], num_heads=[2, 2])
    ],
    "roberta": text_model("roberta", **TEXT | {"pad_token_id": 1}, max_position_embeddings=34),
    "xlm_roberta": text_model("xlm-roberta", **TEXT),
    "deberta": text_model("deberta-v2", **TEXT, relative_attention=True, pos_att_type=["c2p"]),
    "modernbert": text_model("modernbert", **TEXT, **SPECIALS),
    "mpnet": text_model("mpnet", **TEXT),
    "albert": text_model("albert", **TEXT, embedding_size=8),
    "distilbert": text_model(
        "distilbert", vocab_size=len(VOCABULARY), dim=16, n_layers=1, n_heads=2, hidden_dim=32
    ),
    "t5": text_model(
        "t5", vocab_size=len(VOCABULARY), d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    ),
    "qwen3": text_model("qwen3", **TEXT, num_key_value_heads=2, head_dim=8),
    "gpt2": gpt2,
    "sentence_mean": sentence_encoder({"pooling_mode_mean_tokens": True}, "Normalize", length=8),
    "sentence_dense": sentence_encoder(
        {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}, "Dense"
    ),
    "sentence_max": sentence_encoder({"pooling_mode": "max"}),
    "sentence_odd": sentence_encoder({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}),
}
