"""Image to text: BLIP answers a few questions and continues "A photo of", as in FedMVP."""

from collections.abc import Sequence
from functools import cached_property, partial
from string import Formatter
from typing import Any, Literal, Self

import torch
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from fedmm.completion.generator import Fill, Gap, Generator, GeneratorContext, Job, Recipe
from fedmm.completion.quality import text_flaw
from fedmm.data.sources.base import Subject
from fedmm.encoders.pretrained import Pretrained, unload
from fedmm.options import ModelName, template_fields
from fedmm.utils import limits
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import torch_seeded
from fedmm.utils.products import with_quick_products

CAPTION_START = "A photo of"
ANSWER_TOKENS, CAPTION_TOKENS = 10, 30
QUESTIONS = {  # for the fields of a subject's captions that are no part of it
    "color": "What color is the {}?",
    "size": "What size is the {}?",
}


class Blip(Generator):
    class Options(Generator.Options):
        vqa_model: ModelName = Field("Salesforce/blip-vqa-base", description="It answers the questions.")
        caption_model: ModelName | None = Field(
            "Salesforce/blip-image-captioning-base", description="Null leaves the caption out."
        )
        interview: Literal["captions", "paper"] = Field(
            "captions", description="Sentences in the style of the dataset's, if it has any; or FedMVP's one."
        )
        questions: list[str] | None = Field(
            None, min_length=1, description="If unset, the dataset's. Others need a template."
        )
        template: str | None = Field(
            None, description="With {answer1}, {answer2}, ... and {caption}. What it omits is not computed."
        )
        batch_size: PositiveInt = Field(4, description="Pictures at a time.")
        retries: NonNegativeInt = Field(2, le=limits.REPEATS, description="After bad output.")

        @model_validator(mode="after")
        def _questions_need_a_template(self) -> Self:
            if self.questions and not self.template:
                raise ValueError("your own questions need a template too, such as '{answer1}, {answer2}.'")
            return self

    options: Options
    fills, reads_peers = ("text",), False

    def __init__(self, options: Options, context: GeneratorContext) -> None:
        super().__init__(options, context)
        self.batch_size, self.retries = options.batch_size, options.retries
        self.device = context.encoders.processes.device
        subject = context.subject
        if subject and subject.captions and options.interview == "captions" and not options.template:
            self.questions, self.captions = questions_for(subject), bool(options.caption_model)
            self.templates = [*subject.captions]
            if self.captions:
                self.templates.append("a photo of {caption}.")
        else:
            self._use_one_template()
        model = partial(Pretrained, cache_dir=context.encoders.cache_dir)
        self.vqa = model(options.vqa_model, f"{context.setting}.vqa_model")
        self.captioner = model(options.caption_model or "", f"{context.setting}.caption_model")
        self.models = [
            model
            for model, is_used in ((self.vqa, self.questions), (self.captioner, self.captions))
            if is_used
        ]

    def _use_one_template(self) -> None:
        options, setting = self.options, f"{self.context.setting}.template"
        questions, template = interview(self.context.subject)
        self.templates = [options.template or template + (" {caption}." if options.caption_model else "")]
        asked = {f"answer{n}": question for n, question in enumerate(options.questions or questions, 1)}
        try:
            used = template_fields(
                self.templates[0], [*asked, *(["caption"] if options.caption_model else [])]
            )
        except ValueError as error:
            raise UserError(f"{setting}: {error}") from error
        if not used:
            raise UserError(f"{setting} would give every row one text. Use {{answer1}} in it.")
        self.questions = {field: question for field, question in asked.items() if field in used}
        self.captions = "caption" in used

    def plan(self, gap: Gap) -> Recipe:
        return {
            "generator": "blip",
            "models": self.revisions,
            "picture": gap.row.picture.digest,
            "questions": self.questions,
            "template": "\n".join(self.templates),
        }

    @cached_property
    def revisions(self) -> list[str]:
        for model in self.models:
            # The captioner's class would load the VQA model's weights without complaint.
            kind = "BlipForQuestionAnswering" if model is self.vqa else "BlipForConditionalGeneration"
            if kind not in (model.config.architectures or [kind]):
                raise model.refusal(f"it is a {model.config.architectures[0]}, not a {kind}")
        return [model.revision for model in self.models]

    def generate(self, jobs: Sequence[Job]) -> list[Fill]:
        first = [job for job in jobs if job.attempt == 0]
        greedy = iter(self.describe([job.gap.row.picture.decode() for job in first]) if first else [])
        return [next(greedy) if job.attempt == 0 else self.retry(job) for job in jobs]

    def retry(self, job: Job) -> Fill:
        # Greedy decoding would repeat itself. Sampling shares one random stream, so each row goes alone.
        with torch_seeded(job.seed):
            return self.describe([job.gap.row.picture.decode()], sample=True)[0]

    @torch.no_grad()
    def describe(self, images: list[Image.Image], *, sample: bool = False) -> list[Fill]:
        parts = self.answer(images, sample) if self.questions else {}
        if self.captions:
            parts["caption"] = self.caption(images, sample)
        source = " ".join([*self.questions.values(), *[f"{CAPTION_START} ..."] * self.captions])
        fills = []
        for phrases in zip(*parts.values(), strict=True):
            flaw = next(filter(None, map(text_flaw, phrases)), None)
            answers = dict(zip(parts, phrases, strict=True))
            texts = tuple(template.format(**answers) for template in self.templates)
            fills.append(Fill(source=source, flaw=flaw) if flaw else Fill(texts=texts, source=source))
        return fills

    def answer(self, images: list[Image.Image], sample: bool) -> dict[str, list[str]]:
        """What `generate` gives for each question, from one look at each picture."""
        model, processor = self.answerer
        patches = model.vision_model(pixel_values=self.pixels(processor, images))[0]
        start = torch.full((len(images), 1), model.decoder_start_token_id, device=self.device)
        answers = {}
        # One question a batch: the decoder would attend to the padding of unequal ones.
        for field, asked in zip(self.questions, self.read_questions(patches), strict=True):
            tokens = model.text_decoder.generate(
                input_ids=start,
                encoder_hidden_states=asked,
                eos_token_id=model.config.text_config.sep_token_id,
                pad_token_id=model.config.text_config.pad_token_id,
                max_new_tokens=ANSWER_TOKENS,
                do_sample=sample,
            )
            answers[field] = _decode(processor, tokens[:, 1:])
        return answers

    def read_questions(self, patches: Tensor) -> Sequence[Tensor]:
        """Each question's states, given the pictures.

        The questions are packed into one sequence, blind to each other, so that the patches are projected
        for cross-attention once and not once a question.
        """
        model, processor = self.answerer
        ids = [self.ids(processor, question, len(patches)) for question in self.questions.values()]
        lengths = [each.shape[1] for each in ids]
        together = torch.block_diag(*(patches.new_ones(length, length) for length in lengths))
        states = model.text_encoder(
            input_ids=torch.cat(ids, dim=1),
            position_ids=torch.cat([torch.arange(length, device=self.device) for length in lengths])[None],
            attention_mask=together.log().expand(len(patches), 1, -1, -1),  # additive: 0 or -inf
            encoder_hidden_states=patches,
        )[0]
        return states.split(lengths, dim=1)

    def caption(self, images: list[Image.Image], sample: bool) -> list[str]:
        model, processor = self.writer
        start = self.ids(processor, CAPTION_START, len(images))
        tokens = model.generate(
            self.pixels(processor, images), start, max_new_tokens=CAPTION_TOKENS, do_sample=sample
        )
        return _decode(processor, tokens[:, start.shape[1] - 1 :])  # BLIP drops the prompt's closing [SEP]

    def pixels(self, processor: Any, images: list[Image.Image]) -> Tensor:
        return processor.image_processor(images, return_tensors="pt")["pixel_values"].to(self.device)

    def ids(self, processor: Any, text: str, copies: int) -> Tensor:
        return processor.tokenizer([text] * copies, return_tensors="pt")["input_ids"].to(self.device)

    @cached_property
    def answerer(self) -> tuple[Any, Any]:
        from transformers import BlipForQuestionAnswering, BlipProcessor

        model = self.vqa.load_frozen(BlipForQuestionAnswering, self.device)[0]
        with_quick_products(model.vision_model)  # where nearly all of its time goes
        return model, self.vqa.load(BlipProcessor)

    @cached_property
    def writer(self) -> tuple[Any, Any]:
        from transformers import BlipForConditionalGeneration, BlipProcessor

        model = self.captioner.load_frozen(BlipForConditionalGeneration, self.device)[0]
        return model, self.captioner.load(BlipProcessor)

    def release(self) -> None:
        unload(self, "answerer", "writer")


def interview(subject: Subject | None) -> tuple[list[str], str]:
    """The supplement's questions and template, or generic ones for a dataset that names no parts."""
    if subject is None:
        questions = ["What is in the photo?", "What color is it?", "Where is it?"]
        return questions, "A {answer2} {answer1}, {answer3}."
    first, second = subject.parts
    questions = ["What is in the photo?", *(f"What is the color of the {part}?" for part in subject.parts)]
    return questions, f"A {{answer1}} with {{answer2}} {first} and {{answer3}} {second}."


def questions_for(subject: Subject) -> dict[str, str]:
    """By the field of its captions that each answers."""
    fields = [field for caption in subject.captions for _, field, _, _ in Formatter().parse(caption) if field]
    return {
        field: QUESTIONS[field].format(subject.kind)
        if field in QUESTIONS
        else f"What is the color of the {field}?"
        for field in fields
    }


def _decode(processor: Any, tokens: Tensor) -> list[str]:
    return [text.strip(" .") for text in processor.batch_decode(tokens, skip_special_tokens=True)]
