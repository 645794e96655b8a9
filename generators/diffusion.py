"""Text to image through any diffusers pipeline, with FedMVP's coarse-to-fine prompt.

The cache's key has `dtype` as it is set, so under `auto` a CPU reuses the images that a GPU made. Batching
changes an image only by rounding, of one level in 255 in float32, which `batch_size=1` avoids.

Stable Diffusion 1.5 and SDXL have run only with random weights, and SD-Turbo only as settings on a Stable
Diffusion pipeline.
"""

import inspect
import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from fedmm.completion.generator import Fill, Gap, Generator, GeneratorContext, Job, Recipe
from fedmm.completion.quality import picture_flaw
from fedmm.data.rows import Picture
from fedmm.encoders.pretrained import Pretrained, unload
from fedmm.options import ModelName, Repeats, template_fields
from fedmm.utils import limits
from fedmm.utils.devices import DTYPES
from fedmm.utils.errors import UserError

# For training rows, and for rows whose label must not be used.
PROMPTS_WITH_KIND = ("A photo of {label}, a kind of {kind}, {text}.", "A photo of a {kind}, {text}.")
GENERIC_PROMPTS = ("A photo of {label}, {text}.", "A photo of {text}.")


def _is_not_about_length(record: logging.LogRecord) -> bool:
    """The libraries would print all that they cut from a prompt. A run counts those prompts instead."""
    return not str(record.msg).startswith(("The following part of your input", "Token indices sequence"))


class Diffusion(Generator):
    class Options(Generator.Options):
        model: ModelName = Field(
            "stable-diffusion-v1-5/stable-diffusion-v1-5", description="A text-to-image pipeline."
        )
        steps: Repeats = Field(25, description="Of denoising.")
        size: int = Field(512, gt=0, le=4096, multiple_of=8, description="The picture's side.")
        guidance: float = Field(7.5, ge=0, description="The guidance scale.")
        negative_prompt: str | None = Field(None, description="It needs a guidance above 1.")
        prompt: str | None = Field(None, description="With {label}, {kind}, {text}; if unset, the dataset's.")
        label_free_prompt: str | None = Field(
            None, description="For validation and test rows; {label} is refused."
        )
        kind: str | None = Field(None, description="The coarse kind, such as bird; if unset, the dataset's.")
        seed: int = Field(0, description="Apart from the run's seed, so that runs share their pictures.")
        dtype: Literal["auto", "fp32", "bf16", "fp16"] = Field("auto", description="auto: fp16 on CUDA.")
        variant: str | None = Field(None, description="Which weight files; fp16 halves the download.")
        cpu_offload: bool = Field(False, description="Keep only the working part on the GPU.")
        batch_size: PositiveInt = Field(4, description="Pictures at a time.")
        retries: NonNegativeInt = Field(2, le=limits.REPEATS, description="After bad output.")

        @field_validator("prompt")
        @classmethod
        def _known_fields(cls, template: str | None) -> str | None:
            template_fields(template or "", ["label", "kind", "text"])
            return template

        @field_validator("label_free_prompt")
        @classmethod
        def _no_label(cls, template: str | None) -> str | None:
            template_fields(template or "", ["kind", "text"])
            return template

        @model_validator(mode="after")
        def _negative_prompt_needs_guidance(self) -> Self:
            if self.negative_prompt and self.guidance <= 1:
                raise ValueError("negative_prompt has no effect unless guidance is above 1")
            return self

    options: Options
    fills, reads_peers = ("image",), False

    def __init__(self, options: Options, context: GeneratorContext) -> None:
        super().__init__(options, context)
        self.batch_size, self.retries = options.batch_size, options.retries
        self.source = Pretrained(
            options.model, f"{context.setting}.model", "model_index.json", context.encoders.cache_dir
        )
        self.models = [self.source]
        self.device = context.encoders.processes.device
        self.kind = options.kind or (context.subject.kind if context.subject else None)
        labelled, label_free = PROMPTS_WITH_KIND if self.kind else GENERIC_PROMPTS
        self.labelled, self.label_free = options.prompt or labelled, options.label_free_prompt or label_free
        if not self.kind and "{kind" in self.labelled + self.label_free:
            raise UserError(
                f"The prompt uses {{kind}}, and the dataset has none. Set {context.setting}.kind."
            )

    def plan(self, gap: Gap) -> Recipe:
        template = self.labelled if gap.is_training else self.label_free
        return {
            "generator": "diffusion",
            "model": self.source.revision,
            "prompt": template.format(label=gap.label, kind=self.kind, text=gap.row.texts[0].rstrip(". ")),
            "row": gap.row.id,  # rows with one prompt still get a picture each
            **self.options.model_dump(
                include={"steps", "size", "guidance", "negative_prompt", "seed", "dtype", "variant"}
            ),
        }

    @cached_property
    def pipeline(self) -> Any:
        from diffusers import AutoPipelineForText2Image

        on_cuda = self.device.type == "cuda"
        if self.options.cpu_offload and not on_cuda:
            raise UserError(f"cpu_offload needs a CUDA GPU. Set {self.context.setting}.cpu_offload=false.")
        dtype = DTYPES.get(self.options.dtype, torch.float16 if on_cuda else torch.float32)
        files: dict[str, Any] = {"dtype": dtype, "variant": self.options.variant}
        given = self.text_encoders(**files) if self.source.is_folder else {}
        pipeline = self.source.load(AutoPipelineForText2Image, **given, **files, **self.source.weights_policy)
        if unknown := self.arguments(1).keys() - inspect.signature(pipeline).parameters.keys():
            raise self.source.refusal(f"its pipeline takes no {', '.join(sorted(unknown))}")
        pipeline.set_progress_bar_config(disable=True)
        for module in (type(pipeline).__module__, "transformers.tokenization_utils_base"):
            logging.getLogger(module).addFilter(_is_not_about_length)
        if self.options.cpu_offload:
            pipeline.enable_model_cpu_offload(device=self.device)
            return pipeline
        return pipeline.to(self.device)

    def text_encoders(self, dtype: torch.dtype, variant: str | None) -> dict[str, Any]:
        """The pipeline would leave a layer random if its weights were absent."""
        import transformers

        found = {}
        for name, part in self.source.json(self.source.index_file).items():
            if name.startswith("text_encoder") and part[0] == "transformers":
                own = variant if any(Path(self.source.name, name).glob(f"*.{variant}*")) else None
                kind, cpu = getattr(transformers, part[1]), torch.device("cpu")
                found[name], _ = self.source.load_frozen(kind, cpu, subfolder=name, dtype=dtype, variant=own)
        return found

    def arguments(self, pictures: int) -> dict[str, Any]:
        options = self.options
        return {
            "num_inference_steps": options.steps,
            "guidance_scale": options.guidance,
            "height": options.size,
            "width": options.size,
            **({"negative_prompt": [options.negative_prompt] * pictures} if options.negative_prompt else {}),
        }

    def generate(self, jobs: Sequence[Job]) -> list[Fill]:
        prompts = [job.recipe["prompt"] for job in jobs]
        output = self.pipeline(
            prompt=prompts,
            # One CPU generator a row: its noise then depends on neither its batch nor the device.
            generator=[torch.Generator().manual_seed(job.seed) for job in jobs],
            output_type="np",  # as PIL images, NaN would already have turned to black
            **self.arguments(len(jobs)),
        )
        flagged = getattr(output, "nsfw_content_detected", None) or [False] * len(jobs)
        return [self.check(*each) for each in zip(prompts, output.images, flagged, strict=True)]

    def check(self, prompt: str, pixels: Any, flagged: bool) -> Fill:
        tokenizer = getattr(self.pipeline, "tokenizer", None) or self.pipeline.prior_tokenizer  # Kandinsky's
        cut = len(tokenizer(prompt, verbose=False)["input_ids"]) > tokenizer.model_max_length
        if flaw := "the safety checker flagged the picture" if flagged else picture_flaw(pixels):
            return Fill(source=prompt, cut=cut, flaw=flaw)
        image = Image.fromarray(np.round(pixels * 255).astype(np.uint8))
        return Fill(picture=Picture.from_image(prompt, image), source=prompt, cut=cut)

    def release(self) -> None:
        unload(self, "pipeline")


class SdTurbo(Diffusion):
    class Options(Diffusion.Options):
        model: ModelName = "stabilityai/sd-turbo"
        steps: Repeats = 1
        guidance: float = Field(0.0, ge=0)
        batch_size: PositiveInt = 8


class Sdxl(Diffusion):
    class Options(Diffusion.Options):
        model: ModelName = "stabilityai/stable-diffusion-xl-base-1.0"
        size: int = Field(1024, gt=0, le=4096, multiple_of=8)
        guidance: float = Field(5.0, ge=0)
        batch_size: PositiveInt = 1
