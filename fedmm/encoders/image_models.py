"""Reading any transformers or timm image model: which output is its summary, and which its map of patches."""

from math import isqrt
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from fedmm.encoders.pretrained import Pooling, Pretrained, ShapeOnlyModel
from fedmm.utils.products import with_quick_products

PLAIN_VITS = ("vit", "deit", "dinov2", "dinov2_with_registers")  # read at the class token, under any pooling


class ImageOutput(NamedTuple):
    summary: Tensor  # [B, width]
    cells: Tensor  # [B, their width, rows, columns]


class ImageModel:
    def __init__(self, source: Pretrained, pooling: Pooling) -> None:
        self.source, self.pooling = source, pooling
        self.is_plain_vit = source.config.model_type in PLAIN_VITS
        self.width = self._find_width()

    def _find_width(self) -> int:
        """Of the summary. Configs name it in many ways, so an empty model is tried."""
        source = self.source
        if self.is_plain_vit:
            return source.config.hidden_size
        cause = f"it is a {source.config.model_type} model, not an image encoder"
        if hasattr(source.config, "vocab_size") and not hasattr(source.config, "patch_size"):
            raise source.refusal(cause)
        with source.trying(cause), torch.no_grad():
            blanks = (Image.new("RGB", size) for size in ((300, 200), (200, 300)))
            wide, tall = (
                source.processor(images=each, return_tensors="pt")["pixel_values"] for each in blanks
            )
            if wide.shape != tall.shape:
                raise source.refusal("its processor does not bring all pictures to one size")
            empty = self.load(torch.device("cpu"), ShapeOnlyModel(source.name, source.setting))
            return self.read(empty, wide).summary.shape[1]

    def load(self, device: torch.device, source: Pretrained | None = None) -> Any:
        from transformers import AutoModel

        model, absent = (source or self.source).load_frozen(AutoModel, device, optional=["pooler"])
        if absent or hasattr(getattr(model, "pooler", None), "dense"):  # a head for pre-training, if trained
            model.pooler = None
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
        return with_quick_products(model)

    def read(self, model: Any, pixels: Tensor) -> ImageOutput:
        arguments = {}
        if model.config.model_type == "vit_mae":  # it shuffles the patches by this
            order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
            arguments["noise"] = order.expand(len(pixels), -1)
        output = model(pixel_values=pixels, **arguments)
        states, pooled = output.last_hidden_state, output.get("pooler_output")
        cells = self._cells(model, states, pixels)
        has_class_token = states.ndim == 3 and states.shape[1] > cells.shape[2:].numel()
        is_timms = hasattr(model, "timm_model")  # whose pooling is always its own
        if has_class_token and not is_timms and (pooled is None or self.pooling == "pooler"):
            return ImageOutput(states[:, 0], cells)
        return ImageOutput(cells.mean((2, 3)) if pooled is None else pooled.flatten(1), cells)

    def _cells(self, model: Any, states: Tensor, pixels: Tensor) -> Tensor:
        timm = getattr(model, "timm_model", None)
        if states.ndim == 4:
            return states.movedim(3, 1) if getattr(timm, "output_fmt", None) == "NHWC" else states
        rows = columns = isqrt(states.shape[1] - getattr(timm, "num_prefix_tokens", 0))
        if isinstance(patch := getattr(model.config, "patch_size", None), int):
            whole = pixels.shape[2] // patch, pixels.shape[3] // patch
            rows, columns = (
                whole if whole[0] * whole[1] <= states.shape[1] else (rows, columns)
            )  # or it merges
        return states[:, -rows * columns :].mT.unflatten(2, (rows, columns))
