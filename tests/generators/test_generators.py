import logging.handlers
import shutil
import weakref

import numpy as np
import pytest
import torch
import transformers as hf
from diffusers import AutoPipelineForText2Image
from gaps import gap_of
from lab import fills_of

from fedmm.assembly.dataset import load_data
from fedmm.completion.generator import Gap, GeneratorContext, Job
from fedmm.data.rows import Row
from fedmm.data.sources.cub200 import Cub200
from fedmm.data.sources.flowers102 import Flowers102
from fedmm.encoders.pretrained import Pretrained
from fedmm.generators.blip import ANSWER_TOKENS, CAPTION_TOKENS, interview
from fedmm.options import build
from fedmm.utils.errors import UserError

NO_IMAGES = "missing={ratio: 0.25, image_share: 1}"
NO_TEXTS = "missing={ratio: 0.25, image_share: 0}"


def generator_for(lab, modality, overrides, subject=Cub200.subject):
    options = getattr(lab.config(*overrides).completion, modality)
    return build("generator", options, GeneratorContext(modality, subject, lab.encoders()))


def captioned(text, row_id="row"):
    return Row.of(row_id, None, [text])


@pytest.mark.parametrize(
    ("subject", "label", "prompt"),
    [
        (Cub200.subject, "cardinal", "A photo of cardinal, a kind of bird, it is {red}."),
        (Flowers102.subject, "buttercup", "A photo of buttercup, a kind of flower, it is {red}."),
        (Cub200.subject, None, "A photo of a bird, it is {red}."),
        (None, "kettle", "A photo of kettle, it is {red}."),
        (None, None, "A photo of it is {red}."),
    ],
)
def test_diffusion_prompts(lab, subject, label, prompt):
    generator = generator_for(lab, "image", lab.diffusion(), subject)
    assert generator.plan(Gap(captioned("it is {red}."), label))["prompt"] == prompt


def test_diffusion_gives_the_pipelines_own_picture_and_counts_cut_prompts(lab, monkeypatch):
    logged = logging.handlers.BufferingHandler(99)
    monkeypatch.setattr(logging.getLogger("diffusers"), "handlers", [logged])
    options = ["completion.image.guidance=3", "completion.image.negative_prompt=blur"]
    generator = generator_for(lab, "image", [*lab.diffusion(), *options, "completion.image.dtype=fp32"])
    gaps = [Gap(captioned(text), "wren") for text in ("red", "long " * 30)]
    fills = generator.generate([Job(gap, generator.plan(gap), seed, 0) for seed, gap in enumerate(gaps)])
    plain = AutoPipelineForText2Image.from_pretrained(lab.tiny["sd"])(
        "A photo of wren, a kind of bird, red.",
        16,
        16,
        2,
        guidance_scale=3,
        negative_prompt="blur",
        generator=torch.Generator().manual_seed(0),
    ).images[0]
    np.testing.assert_allclose(np.array(fills[0].picture.decode(), int), np.array(plain, int), atol=1)
    assert [fill.cut for fill in fills] == [False, True]
    assert not any("truncated" in record.getMessage() for record in logged.buffer)


@pytest.mark.parametrize(("model", "name"), [("sd", "diffusion"), ("sd", "sd_turbo"), ("sdxl", "sdxl")])
def test_a_picture_is_the_same_alone_and_in_a_batch(lab, model, name):
    def pictures(batch_size):
        settings = [f"completion.image.batch_size={batch_size}", f"cache_dir={lab.folder / str(batch_size)}"]
        rows = lab.complete(NO_IMAGES, *lab.diffusion(model, name), *settings).after.train
        return np.array([row.picture.decode() for row in rows if row.gaps()], int)

    alone, batched = pictures(1), pictures(4)
    assert alone.shape == (6, 16, 16, 3)
    np.testing.assert_allclose(alone, batched, atol=1)  # rounding can tip a pixel by one level
    assert np.abs(alone[0] - alone[1]).max() > 10


def test_what_changes_a_picture_changes_its_key_and_nothing_else_does(lab):
    def recipe(*overrides, model="sd", row="row"):
        generator = generator_for(lab, "image", [*lab.diffusion(model), *overrides])
        return generator.plan(Gap(captioned("red", row), "wren"))

    for option in (
        "steps=3",
        "size=24",
        "guidance=2",
        "negative_prompt=blur",
        "seed=1",
        "dtype=bf16",
        "kind=owl",
    ):
        assert recipe(f"completion.image.{option}") != recipe()
    assert recipe(model="sd_nan") != recipe() != recipe(row="twin")
    assert recipe("seed=5", "completion.image={batch_size: 1, retries: 0, cpu_offload: true}") == recipe()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("model", "cause"), [("sd_flagging", "safety checker"), ("sd_nan", "NaN")])
def test_a_bad_picture_is_never_stored(lab, model, cause):
    completion = lab.complete(NO_IMAGES, *lab.diffusion(model))
    (failure,) = completion.summary()["failures"]
    assert cause in failure["cause"] and failure["rows"] == 6
    assert all(row.missing() for row in completion.after.train if row.gaps())
    assert not (lab.folder / "cache/fills/v1/pictures").exists()


def test_models_load_only_for_missing_fills_and_are_freed(lab, monkeypatch):
    loaded, load = [], Pretrained.load

    def spy(self, *arguments, **keywords):
        result = load(self, *arguments, **keywords)
        if not isinstance(result, hf.PreTrainedConfig):
            loaded.append(weakref.ref(result[0] if isinstance(result, tuple) else result))
        return result

    monkeypatch.setattr(Pretrained, "load", spy)
    kept = []
    monkeypatch.setattr("fedmm.completion.fill.build", lambda *each: kept.append(build(*each)) or kept[-1])
    lab.complete("missing.ratio=0.25", *lab.diffusion(), *lab.blip())
    assert len(loaded) == 6 and all(reference() is None for reference in loaded)
    lab.complete("missing.ratio=0.25", *lab.diffusion(), *lab.blip())
    assert len(loaded) == 6


@pytest.mark.parametrize(("option", "model"), [("caption", None), ("caption", "vqa"), ("vqa", "captioner")])
def test_a_wrong_text_model_stops_the_run_before_any_image_is_made(lab, option, model):
    wrong = f"completion.text.{option}_model={lab.tiny[model] if model else 'absent'}"
    with pytest.raises(UserError, match=f"completion.text.{option}_model"):
        lab.complete("missing.ratio=0.5", *lab.diffusion(), *lab.blip(), wrong)
    assert {each.name for each in lab.folder.glob("cache/*")} <= {"folders"}  # the models' digests


def test_a_pipeline_folder_with_variant_weights_and_a_linked_part(lab, tmp_path):
    folder = tmp_path / "pipeline"
    AutoPipelineForText2Image.from_pretrained(lab.tiny["sd"]).save_pretrained(folder, variant="fp16")
    settings = [NO_IMAGES, *lab.diffusion(), f"completion.image={{model: {folder}, variant: fp16}}"]
    assert lab.complete(*settings).summary()["generated"]["image"] == 6
    shutil.rmtree(folder / "vae")
    revisions = set()
    for model in ("sd", "sd_nan"):
        (folder / "vae").symlink_to(f"{lab.tiny[model]}/vae")
        revisions.add(Pretrained(str(folder), "", "model_index.json").revision)
        (folder / "vae").unlink()
    assert len(revisions) == 2


def test_the_supplements_questions_and_template():
    assert interview(Flowers102.subject) == (
        ["What is in the photo?", "What is the color of the petals?", "What is the color of the pistil?"],
        "A {answer1} with {answer2} petals and {answer3} pistil.",
    )


def test_blip_writes_sentences_in_the_datasets_style_from_its_answers(lab, monkeypatch):
    words = [*lab.blip(), "completion.text.caption_model=null"]
    generator = generator_for(lab, "text", words, Flowers102.subject)
    assert generator.questions["color"] == "What color is the flower?"
    assert generator.questions["stamen"] == "What is the color of the stamen?"
    answers = {field: [f"<{field}>"] for field in generator.questions}
    monkeypatch.setattr(generator, "answer", lambda *_: answers)
    assert generator.describe([None])[0].texts == (
        "this flower is <color> and has <stamen> stamen.",
        "this flower has <petals> petals and a <center> center.",
        "a <size> flower with <petals> petals and a <pistil> pistil.",
    )
    assert generator_for(lab, "text", words, None).templates == [interview(None)[1]]


@pytest.mark.parametrize("with_caption", [True, False])
def test_blip_equals_plain_generate_calls_and_looks_once(lab, monkeypatch, with_caption):
    monkeypatch.setattr("fedmm.generators.blip.text_flaw", lambda _: None)  # random weights stammer
    words = [*lab.blip(), "completion.text.interview=paper"]
    generator = generator_for(
        lab, "text", words if with_caption else [*words, "completion.text.caption_model=null"]
    )
    looks = []
    generator.answerer[0].vision_model.register_forward_hook(lambda *_: looks.append(1))
    images = [row.picture.decode() for row in load_data(lab.config()).data.test]
    fills = generator.describe(images)

    processor = hf.BlipProcessor.from_pretrained(lab.tiny["vqa"])
    vqa = hf.BlipForQuestionAnswering.from_pretrained(lab.tiny["vqa"])
    captioner = hf.BlipForConditionalGeneration.from_pretrained(lab.tiny["captioner"])

    def ask(model, image, text, limit, skip):
        tokens = model.generate(**processor(image, text, return_tensors="pt"), max_new_tokens=limit)
        return processor.decode(tokens[0, skip:], skip_special_tokens=True).strip(" .")

    for image, fill in zip(images, fills, strict=True):
        what, wings, belly = (ask(vqa, image, q, ANSWER_TOKENS, 1) for q in interview(Cub200.subject)[0])
        caption = f" {ask(captioner, image, 'a photo of', CAPTION_TOKENS, 4)}." if with_caption else ""
        assert fill.texts == (f"A {what} with {wings} wings and {belly} belly.{caption}",)
    assert len(looks) == 1
    assert len({fill.texts for fill in fills}) > 1


def test_a_text_is_the_same_alone_and_in_a_batch_retries_included(lab, monkeypatch):
    monkeypatch.setattr("fedmm.generators.blip.text_flaw", lambda text: "odd" if len(text) % 4 == 0 else None)
    settings = [
        NO_TEXTS,
        *lab.blip(),
        "completion.text={questions: [what color], template: 'So {answer1}: {caption}'}",
    ]
    unretried = lab.complete(*settings, "completion.text.retries=0").summary()["failed"]
    batched = lab.complete(*settings)
    assert batched.summary()["failed"] < unretried
    shutil.rmtree(lab.folder / "cache")
    assert fills_of(lab.complete(*settings, "completion.text.batch_size=1")) == fills_of(batched)


def test_a_looping_answer_is_a_failure(lab, monkeypatch):
    monkeypatch.setattr("fedmm.generators.blip._decode", lambda _, tokens: ["red red red red"] * len(tokens))
    assert lab.complete(NO_TEXTS, *lab.blip()).summary()["failures"] == [
        {"modality": "text", "cause": "the text loops", "rows": 6}
    ]


@pytest.mark.parametrize("template", ["A {answer4}", "A {label}", "A {caption}", "A {answer1", "A bird"])
def test_a_template_that_cannot_work_is_refused(lab, template):
    with pytest.raises(UserError, match=r"completion\.text\.template"):
        lab.complete(
            *lab.blip(), "completion.text.caption_model=null", f"completion.text.template={template}"
        )


@torch.no_grad()
def test_retrieval_takes_the_nearest_complete_row_of_the_same_client_and_label(lab):
    settings = ["data.rows_per_class=30", "missing={ratio: 0.4, test_ratio: 1}", "federation.clients=2"]
    completion = lab.complete(*settings, "completion={image: retrieval, text: retrieval}")
    vit, bert = (hf.AutoModel.from_pretrained(lab.tiny[name]) for name in ("vit", "bert"))
    processor, tokenizer = (
        hf.AutoImageProcessor.from_pretrained(lab.tiny["vit"]),
        hf.AutoTokenizer.from_pretrained(lab.tiny["bert"]),
    )

    def embed(row, gap):
        if gap == "text":
            return vit(**processor(row.picture.decode(), return_tensors="pt"))[0][0, 0]
        return sum(bert(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in row.texts)

    for rows in completion.after.clients:
        for row in filter(lambda row: gap_of(row), rows):
            donors = [other for other in rows if other.label == row.label and not other.gaps()]
            closeness = [
                torch.cosine_similarity(embed(row, gap_of(row)), embed(other, gap_of(row)), 0)
                for other in donors
            ]
            nearest = [
                other for other, each in zip(donors, closeness, strict=True) if each > max(closeness) - 1e-6
            ]
            if row.gaps() == ["image"]:
                assert row.picture.digest in [other.picture.digest for other in nearest]
            else:
                assert row.texts in [other.texts for other in nearest]
    assert completion.summary()["generated"] == {"image": 14, "text": 14}
    assert all(row.missing() for row in completion.after.test)
    assert completion.summary()["failed"] == 0


def test_retrieval_with_no_donor_fails_to_a_placeholder(lab):
    completion = lab.complete("missing.ratio=0.5", "federation.clients=24", "completion.image=retrieval")
    assert completion.summary()["failed"] == 6
    assert all(row.missing() for row in completion.after.train if row.gaps())


def test_retrieval_never_reuses_a_fill_from_another_partition(lab):
    for clients in (1, 2, 3):
        # Every row has a gap, so donors are rows that lack the other modality.
        completion = lab.complete(
            "missing.ratio=1", "completion.image=retrieval", f"federation.clients={clients}"
        )
        for rows in completion.after.clients:
            own = {(row.label, row.picture.digest) for row in rows if row.is_observed("image")}
            assert {(row.label, row.picture.digest) for row in rows if row.is_available("image")} == own
        assert completion.summary()["failed"] < 12
