"""Pretrained models from the hub. Run with `make test-real`."""

import csv
import json
import sys
from pathlib import Path

import open_clip
import pytest
import timm
import torch
import transformers as hf
from consortium import SITES, command
from lab import REPOSITORY, StoredRun, run
from plain_clip import PlainClip
from sample_tables import birds, write_table
from surveys import save

from fedmm import experiment
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.saved_run import SavedRun
from fedmm.completion.agreement import Judge
from fedmm.config.files import load_config
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.encoders.catalog import Encoders, EncoderSettings
from fedmm.encoders.pretrained import Pretrained
from fedmm.generators.blip import interview
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

pytestmark = pytest.mark.real_weights
NO_CLASS_LACKS = [
    "missing={classes_without_image: 0, classes_without_text: 0}",
    "completion.image=placeholder",
]


def need(model, index_file="config.json"):
    try:
        _ = Pretrained(model, "", index_file).revision
    except UserError:
        pytest.skip(f"{model} cannot be downloaded here")
    return model


def completed(tmp_path, *words):
    blip = "completion.text={name: blip, caption_model: null, interview: paper}"
    config = load_config(["demo", *NO_CLASS_LACKS, blip, *words, f"cache_dir={tmp_path}"])
    loaded = load_data(config)
    return loaded, complete_data(config, loaded, Encoders(config.encoders, tmp_path, Processes())).completion


def test_the_demo_as_the_readme_launches_it(tmp_path):
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", "1"]
    words = [str(REPOSITORY / "fedmm/train.py"), "cache_dir=cache"]
    demo = run([*launch, *words], cwd=tmp_path, timeout=900, OMP_NUM_THREADS=str(torch.get_num_threads()))
    assert demo.returncode == 0, demo.stderr
    finished = StoredRun(tmp_path / "runs/demo")
    for case in ("", "image_only_", "text_only_"):
        assert finished.results["metrics"][f"{case}accuracy"] >= 0.9
    assert finished.completion["generated"] == {"image": 51, "text": 28}
    assert all(finished.results["lacking"][each]["score"] >= 0.5 for each in ("image", "text"))


@pytest.mark.parametrize("dataset", ["cub200", "flowers102"])
def test_blip_answers_equal_plain_generate_calls(sample_data, tmp_path, dataset):
    data = f"data={{name: {dataset}, root: {sample_data / dataset}, classes: 2, shots: 1}}"
    loaded, completion = completed(
        tmp_path, data, "missing={ratio: 1, image_share: 0}", "federation.clients=1"
    )
    model = hf.BlipForQuestionAnswering.from_pretrained("Salesforce/blip-vqa-base")
    processor = hf.BlipProcessor.from_pretrained("Salesforce/blip-vqa-base")
    questions, template = interview(loaded.source.subject)
    assert len(completion.after.train) == 2
    for row in completion.after.train:
        asked = (model.generate(**processor(row.picture.decode(), q, return_tensors="pt")) for q in questions)
        answers = {
            f"answer{n}": processor.decode(each[0], skip_special_tokens=True)
            for n, each in enumerate(asked, 1)
        }
        assert row.texts == (template.format(**answers),)


def test_siglip_agrees_more_with_true_pairs_than_with_swapped_ones(sample_data, tmp_path):
    config = load_config(
        [
            f"data={{name: cub200, root: {sample_data / 'cub200'}, classes: 6, shots: 1}}",
            "federation.clients=1",
        ]
    )
    rows = load_data(config).splits.train
    swapped = [row.with_value("text", rows[number - 1].texts) for number, row in enumerate(rows)]
    judge = Judge(need("google/siglip-base-patch16-224"), None, tmp_path, Processes())
    true, false = judge.score(rows), judge.score(swapped)
    assert sum(true[row.id] > false[row.id] for row in rows) >= 5


ONE_SHAPE_EACH = ["data={classes: 2, shots: 1}", "federation.clients=1", "missing.ratio=1"]


def test_the_captioner_continues_the_answers(tmp_path):
    captioner = f"completion.text.caption_model={need('Salesforce/blip-image-captioning-base')}"
    _, completion = completed(tmp_path, *ONE_SHAPE_EACH, "missing.image_share=0", captioner)
    assert completion.summary()["generated"]["text"] == 2
    assert all(len(row.texts[0].partition("background. ")[2].split()) > 1 for row in completion.after.train)


def test_stable_diffusion_draws(tmp_path):
    model = need("stable-diffusion-v1-5/stable-diffusion-v1-5", "model_index.json")
    generator = f"completion.image={{name: diffusion, model: {model}, steps: 6, size: 256}}"
    _, completion = completed(tmp_path, *ONE_SHAPE_EACH, "missing.image_share=1", generator)
    assert completion.summary()["generated"]["image"] == 2
    assert [row.picture.decode().size for row in completion.after.train] == [(256, 256)] * 2


@pytest.mark.parametrize("model", ["facebook/dinov2-small", "microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_a_real_image_models_summary_is_its_librarys(sample_data, tmp_path, model):
    picture = Picture.from_file(min((sample_data / "flowers102/jpg").iterdir()))
    if model.startswith("timm/"):
        plain = timm.create_model(f"hf_hub:{need(model)}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
        expected = plain(transform(picture.decode())[None])
    else:
        pixels = hf.AutoImageProcessor.from_pretrained(need(model))(picture.decode(), return_tensors="pt")
        expected = hf.AutoModel.from_pretrained(model)(**pixels).pooler_output
    encoder = Encoders(EncoderSettings(image=model), tmp_path, Processes()).summaries("image")
    encoder.prepare(views := [View(picture)])
    torch.testing.assert_close(
        encoder.collate(views).summary.cpu(), expected.flatten(1), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize(
    ("model", "pool"),
    [
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", lambda states: states.mean(0)),
        ("distilbert/distilgpt2", lambda states: states[-1]),
    ],
)
def test_a_real_text_models_summary_is_its_librarys(tmp_path, model, pool):
    texts = ["a small red bird", "ein kleiner roter Vogel mit Haube"]
    tokenizer, plain = hf.AutoTokenizer.from_pretrained(need(model)), hf.AutoModel.from_pretrained(model)
    expected = [pool(plain(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]) for text in texts]
    encoder = Encoders(EncoderSettings(text=model), tmp_path, Processes()).summaries("text")
    encoder.prepare(texts)
    torch.testing.assert_close(
        encoder.collate(texts).summary.cpu(), torch.stack(expected), rtol=1e-3, atol=1e-3
    )


def test_real_birds_that_have_no_image_are_told_by_stand_ins_or_by_search(sample_data, tmp_path):
    table = write_table("birds", sample_data, tmp_path / "birds.csv", most=4)
    words = [str(table), "data.classes=6", "missing.classes_without_image=0.333", f"cache_dir={tmp_path}"]
    data = load_data(load_config(words)).splits
    (pool := tmp_path / "pool").mkdir()
    used = {Path(line["image"]) for line in csv.DictReader(table.read_text().splitlines())}
    for line in birds(sample_data.resolve()):
        picture = Path(line["image"])
        if line["label"] in data.class_names and line["split"] == "train" and picture not in used:
            (pool / picture.name).symlink_to(picture)
    masked = "completion.stand_ins=false"
    ways = [[masked], [], [masked, f"completion.image={{name: search, pool: {pool}}}"]]
    masking, *completions = (
        experiment.train(load_config([*words, *way, f"output={tmp_path / str(number)}"])).lacking["image"]
        for number, way in enumerate(ways)
    )
    assert (
        masking.score <= 0.5
    )  # it can tell that a bird is of neither known kind, but not which of the two it is
    assert all(each.score >= 0.75 and each.others_score >= 0.75 for each in completions)


def test_three_sites_of_real_birds_get_a_good_model_with_noise_and_masks(sample_data, tmp_path):
    lines = list(birds(sample_data))
    names = sorted({line["label"] for line in lines})[::9]
    lines = [
        line | {"split": line["split"].replace("validation", "train")}
        for line in lines
        if line["label"] in names
    ]
    keys = {site: command("keygen", "--out", tmp_path / f"{site}.key").splitlines()[-1] for site in SITES}
    plan, files = tmp_path / "plan.yaml", [tmp_path / f"{site}.fedmm" for site in SITES]
    settings = {"data": {"name": "table", "class_names": names}, "sites": keys, "cache_dir": str(tmp_path)}
    plan.write_text(json.dumps(settings))
    for number, file in enumerate(files):
        table = save(
            file.with_suffix(".csv"), [line for line in lines[number::3] if line["split"] == "train"]
        )
        command("contribute", plan, table, "--key", file.with_suffix(".key"), "--out", file)
    assert "share the noise" in command("combine", plan, *files, "--out", tmp_path / "shared")
    held_out = save(tmp_path / "test.csv", [line for line in lines if line["split"] == "test"][::2])
    command("evaluate", tmp_path / "shared", held_out, "--out", tmp_path / "scores")
    assert json.loads((tmp_path / "scores/results.json").read_text())["metrics"]["accuracy"] > 0.8


def test_a_hub_model_can_be_pinned():
    latest = Pretrained("google-bert/bert-base-uncased", "")
    pinned = Pretrained(f"{latest.name}@{latest.revision}", "")
    assert (pinned.revision, pinned.config.hidden_size) == (latest.revision, 768)
    with pytest.raises(UserError, match="does not serve it"):
        _ = Pretrained(f"{latest.name}@{'0' * 40}", "").revision


# This and the demo take longest. In different halves of the file, they go to different workers.
def test_fedmvp_learns_real_birds_and_a_second_run_does_no_work(sample_data, tmp_path):
    words = ["cub200-small", f"data.root={sample_data / 'cub200'}", "data.classes=4", f"cache_dir={tmp_path}"]
    for output in ("first", "second"):
        experiment.train(load_config([*words, "federation.clients=2", f"output={tmp_path / output}"]))
    first, second = StoredRun(tmp_path / "first"), StoredRun(tmp_path / "second")
    assert first.results["metrics"]["accuracy"] >= 0.9
    assert (first.completion["generated"]["text"], second.completion["generated"]["text"]) == (14, 0)
    assert [counts["encoded"] for counts in second.results["features"].values()] == [0, 0]


SIGLIP = "google/siglip-base-patch16-224"


@pytest.mark.parametrize("model", [SIGLIP, "openai/clip-vit-base-patch16"])
def test_zero_shot_logits_equal_transformers_on_real_pictures(sample_data, tmp_path, model):
    data = f"data={{name: caltech101, root: {sample_data}, classes: 3}}"
    words = [data, "method=zeroshot", f"encoders.clip={need(model)}", f"cache_dir={tmp_path}"]
    config = load_config(
        [
            "flip",
            *words,
            "data.shots=1",
            "federation.clients=1",
            "partition=iid",
            f"output={tmp_path / 'run'}",
        ]
    )
    results, data = experiment.train(config).as_json(), load_data(config).data
    texts = [f"a photo of a {name}." for name in data.class_names]
    expected = PlainClip(model).logits([row.picture.decode() for row in data.test], texts)
    torch.testing.assert_close(SavedRun(config.output).logits(data.test), expected, rtol=1e-4, atol=1e-3)
    assert results["metrics"]["accuracy"] > 0.6


def test_openais_rn50_gives_open_clips_own_logits(sample_data, tmp_path):
    model = need("timm/resnet50_clip.openai", "open_clip_config.json")
    words = [
        f"data={{name: caltech101, root: {sample_data}, classes: 3, shots: 1, val_shots: 0}}",
        "method=zeroshot",
    ]
    config = load_config(
        [
            "flip",
            *words,
            "partition=iid",
            "federation.clients=1",
            f"cache_dir={tmp_path}",
            f"output={tmp_path / 'run'}",
        ]
    )
    results, data = experiment.train(config).as_json(), load_data(config).data
    weights = Pretrained(model, "", "open_clip_config.json").file("open_clip_model.safetensors")
    plain, _, preprocess = open_clip.create_model_and_transforms("RN50-quickgelu", str(weights))
    pixels = torch.stack([preprocess(row.picture.decode()) for row in data.test])
    with torch.no_grad():
        expected, _ = plain.eval().get_logits(
            pixels, open_clip.tokenize([f"a photo of a {name}." for name in data.class_names])
        )
    torch.testing.assert_close(SavedRun(config.output).logits(data.test), expected, rtol=1e-4, atol=1e-3)
    assert results["metrics"]["accuracy"] > 0.6


@pytest.mark.parametrize(
    "method", ["fedclip, contrastive_share: 0", "prompt_tuning", "prefix_tuning", "lora"]
)
def test_real_vit_and_bert_take_steps_that_lower_the_loss(tmp_path, method):
    data = "data={classes: 2, rows_per_class: 2, test_fraction: 0.5}"
    words = [
        data,
        *NO_CLASS_LACKS,
        "missing.ratio=0",
        "federation={clients: 1, rounds: 3, local_epochs: 1, score_every: 3}",
    ]
    experiment.train(load_config([*words, f"method={{name: {method}}}", f"output={tmp_path}"]))
    losses = StoredRun(tmp_path).column("loss")
    assert losses[-1] < losses[0]
