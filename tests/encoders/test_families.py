"""Every family of encoders, against its library's own output for one item at a time."""

import json
import shutil

import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from plain_clip import PlainClip
from safetensors.torch import load_file
from torch.nn.functional import adaptive_avg_pool2d, cosine_similarity, normalize
from typer.testing import CliRunner

import fedmm
from fedmm.assembly.dataset import load_data
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.cli import app
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import rng_for

PICTURES = [Image.fromarray(rng_for(n).integers(0, 255, (40 + 9 * n, 50, 3), "uint8")) for n in range(3)]
VIEWS = [View(Picture.from_image(str(n), picture)) for n, picture in enumerate(PICTURES)]
TEXTS = ["red", "a blue shape has three sharp corners and lies on white", "green bird"]
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def class_token(output):
    return output.last_hidden_state[0, 0]


def pooled(output):
    return output.pooler_output.flatten()


def mean(output):
    return output.last_hidden_state[0].mean(0)


def last_token(output):
    return output.last_hidden_state[0, -1]


def summaries(lab, modality, name, items, *overrides):
    encoder = lab.encoders("method=gaussian", f"encoders.{modality}={lab.tiny[name]}", *overrides).summaries(
        modality
    )
    encoder.prepare(items)
    features = encoder.collate(items)
    assert features.summary.shape == (len(items), encoder.width) and not features.tokens.numel()
    return features.summary.cpu()


@pytest.mark.parametrize(
    ("name", "summary", "side"),
    [
        ("vit", class_token, 4),
        ("dinov2", pooled, 4),
        ("registers", pooled, 4),
        ("beit", pooled, 4),
        ("swin", pooled, 8),
        ("siglip_tower", pooled, 4),
        ("resnet", pooled, None),
        ("convnext", pooled, None),
    ],
)
def test_a_transformers_image_model_gives_its_summary_and_its_map(lab, name, summary, side):
    model, processor = (
        each.from_pretrained(lab.tiny[name]) for each in (hf.AutoModel, hf.AutoImageProcessor)
    )
    outputs = [model(**processor(images=picture, return_tensors="pt")) for picture in PICTURES]
    expected = torch.stack([summary(output) for output in outputs])
    torch.testing.assert_close(summaries(lab, "image", name, VIEWS), expected, **CLOSE)

    encoder = lab.encoders(f"encoders.image={lab.tiny[name]}").image
    encoder.prepare(VIEWS)
    states = outputs[0].last_hidden_state[0]
    cells = states[-side * side :].T.unflatten(1, (side, side)) if side else states
    torch.testing.assert_close(
        encoder.collate(VIEWS).tokens[0].cpu(), adaptive_avg_pool2d(cells, 2).flatten(1).T, **CLOSE
    )


def test_a_masked_autoencoder_sees_every_patch(lab):
    model = hf.ViTMAEModel.from_pretrained(lab.tiny["mae"], mask_ratio=0.0)
    pixels = hf.AutoImageProcessor.from_pretrained(lab.tiny["mae"])(images=PICTURES, return_tensors="pt")
    torch.testing.assert_close(
        summaries(lab, "image", "mae", VIEWS), model(**pixels).last_hidden_state[:, 0], **CLOSE
    )


@pytest.mark.parametrize("name", ["timm_resnet", "timm_vit", "timm_swin"])
def test_a_timm_model_gives_what_its_classifier_reads(lab, name):
    model = timm.create_model(f"local-dir:{lab.tiny[name]}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    states = model.forward_features(torch.stack([prepare(picture) for picture in PICTURES]))
    expected = model.forward_head(states, pre_logits=True)
    torch.testing.assert_close(summaries(lab, "image", name, VIEWS), expected, **CLOSE)

    encoder = lab.encoders(f"encoders.image={lab.tiny[name]}", "encoders.grid=1").image
    encoder.prepare(VIEWS)
    cells = {"timm_resnet": lambda: states.mean((2, 3)), "timm_vit": lambda: states[:, 1:].mean(1)}
    expected = cells.get(name, lambda: states.mean((1, 2)))()
    torch.testing.assert_close(encoder.collate(VIEWS).tokens[:, 0].cpu(), expected, **CLOSE)


@pytest.mark.parametrize("name", ["clip", "siglip", "open_resnet"])
def test_both_towers_of_a_clip_give_its_joint_features(lab, name):
    images, texts = summaries(lab, "image", name, VIEWS), summaries(lab, "text", name, TEXTS)
    torch.testing.assert_close(
        cosine_similarity(images, texts), PlainClip(lab.tiny[name]).cosines(PICTURES, TEXTS), **CLOSE
    )


def outputs_of(folder, **cut):
    model, tokenizer = hf.AutoModel.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
    model = model.encoder if model.config.is_encoder_decoder else model
    return [model(input_ids=tokenizer(text, return_tensors="pt", **cut).input_ids) for text in TEXTS]


@pytest.mark.parametrize(
    ("name", "own", "older"),
    [
        *((name, mean, pooled) for name in ("bert", "xlm_roberta", "mpnet", "albert")),
        *((name, mean, class_token) for name in ("deberta", "modernbert", "distilbert")),
        ("t5", mean, mean),
        ("qwen3", last_token, last_token),
        ("gpt2", last_token, last_token),
        ("sentence_max", lambda output: output.last_hidden_state[0].amax(0), pooled),
    ],
)
def test_a_text_model_is_pooled_as_it_needs(lab, name, own, older):
    for pool, setting in ((own, "own"), (older, "pooler")):
        expected = torch.stack([pool(output) for output in outputs_of(lab.tiny[name])])
        found = summaries(lab, "text", name, TEXTS, f"encoders.pooling={setting}")
        torch.testing.assert_close(found, expected, **CLOSE)


def test_a_sentence_encoder_keeps_its_length_its_layers_and_its_norm(lab):
    outputs = outputs_of(lab.tiny["sentence_mean"], truncation=True, max_length=8)
    expected = normalize(torch.stack([mean(output) for output in outputs]))
    torch.testing.assert_close(summaries(lab, "text", "sentence_mean", TEXTS), expected, **CLOSE)

    dense = load_file(f"{lab.tiny['sentence_dense']}/2_Dense/model.safetensors")
    firsts = torch.stack([class_token(output) for output in outputs_of(lab.tiny["sentence_dense"])])
    expected = (firsts @ dense["linear.weight"].T + dense["linear.bias"]).tanh()
    torch.testing.assert_close(summaries(lab, "text", "sentence_dense", TEXTS), expected, **CLOSE)


@pytest.mark.parametrize("name", ["e5-small-v2", "declared"])
def test_a_sentence_encoder_gets_its_own_prefix_and_a_run_keeps_it(lab, no_pages, name):
    folder, prefix = shutil.copytree(lab.tiny["sentence_max"], lab.folder / name), "query: "
    if name == "declared":
        prefix = "a photo "
        prompts = {"prompts": {"query": "red ", "document": prefix}, "default_prompt_name": "document"}
        (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    model, prefixed = f"encoders.text={folder}", [prefix + text for text in TEXTS]
    own = summaries(lab, "text", "sentence_max", TEXTS, model)
    torch.testing.assert_close(own, summaries(lab, "text", "sentence_max", prefixed), **CLOSE)
    assert not torch.allclose(
        own, summaries(lab, "text", "sentence_max", TEXTS, model, "encoders.text_prefix=''")
    )

    run = lab.train("method=gaussian", model)
    assert run.results["text_prefix"] == prefix
    answer = fedmm.load(run.folder).predict(text="a red circle")
    moved = folder.rename(lab.folder / "moved")
    assert fedmm.load(run.folder, f"encoders.text={moved}").predict(text="a red circle") == answer


def test_the_pooler_of_a_sentence_encoder_can_be_asked_for_and_is_remarked_on(lab, capsys):
    encoder = lab.encoders(f"encoders.text={lab.tiny['sentence_mean']}", "encoders.pooling=pooler").text
    encoder.prepare(TEXTS)
    expected = torch.stack([pooled(output) for output in outputs_of(lab.tiny["sentence_mean"])])
    torch.testing.assert_close(encoder.collate(TEXTS).summary.cpu(), expected, **CLOSE)
    assert "Set encoders.pooling=own" in capsys.readouterr().out


def test_a_roberta_with_few_positions_reads_a_long_text(lab):
    assert summaries(lab, "text", "roberta", ["red " * 300]).isfinite().all()


def test_summaries_are_copied_from_cached_tokens_and_cached_alone(lab):
    with_tokens = lab.encoders().image
    with_tokens.prepare(VIEWS[:2])
    alone = lab.encoders().summaries("image")
    alone.prepare(VIEWS)
    assert alone.encoded == 1 and {alone.lookup(view).shape for view in VIEWS} == {(1, 16)}
    assert torch.equal(alone.lookup(VIEWS[1]), with_tokens.lookup(VIEWS[1])[:1])


IMAGE_MODELS = ["mae", "swin", "resnet", "timm_vit", "siglip_tower", "clip"]
TEXT_MODELS = [
    "deberta",
    "modernbert",
    "mpnet",
    "albert",
    "distilbert",
    "t5",
    "qwen3",
    "sentence_dense",
    "siglip",
]
REFUSED = {
    ("image", "fedvit"): {"mae", "resnet", "siglip_tower", "clip"},
    ("image", "mmfed"): {"resnet", "timm_vit", "clip"},
    ("image", "lora"): {"resnet", "clip"},
    ("image", "prompt_tuning"): set(IMAGE_MODELS),
    ("image", "fedmvp"): set(),
    ("text", "fedbert"): {"siglip"},
    ("text", "lora"): {"siglip"},
    ("text", "prompt_tuning"): {"albert", "distilbert", "siglip"},
    ("text", "prefix_tuning"): set(TEXT_MODELS) - {"qwen3", "sentence_dense"},
    ("text", "fedmvp"): set(),
}


@pytest.mark.parametrize(("modality", "method"), REFUSED)
@pytest.mark.soak
def test_a_method_learns_through_an_encoder_or_refuses_it_by_name(lab, modality, method):
    refused = set()
    for name in IMAGE_MODELS if modality == "image" else TEXT_MODELS:
        words = (
            f"method={method}",
            f"encoders.{modality}={lab.tiny[name]}",
            "encoders.pooling=own",
            "data.rows_per_class=4",
        )
        try:
            model, batch = lab.method(*words)
        except UserError as error:
            assert f"{method}: Cannot use the model '{lab.tiny[name]}'" in str(error)
            assert f"Set encoders.{modality}" in str(error)
            refused.add(name)
            continue
        torch.testing.assert_close(model(batch), model(batch))
        assert len(model(batch).unique(dim=0)) > 1
        model.backward(model.train().loss(batch))
        assert [key for key, value in model.trained().items() if value.grad is None] == [], name
    assert refused == REFUSED[modality, method]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("method=gaussian", "encoders.image={bert}"), "not an image encoder"),
        (("method=gaussian", "encoders.text={resnet}"), "not a text model"),
        (("method=gaussian", "encoders.text={sentence_odd}"), "it pools by cls and mean"),
        (("method=prefix_tuning", "encoders.text={deberta}"), "this kind of prompt"),
        (("method=lora", "encoders.image={resnet}"), "batch statistics"),
    ],
)
def test_inspect_gives_the_refusal_that_training_would(lab, words, cause):
    words = [word.format_map(lab.tiny) for word in words]
    config = lab.config(*words)
    with pytest.raises(UserError, match=cause):
        method_to_train(config, task_for(config, load_data(config), lab.encoders(*words)))
    inspected = CliRunner().invoke(app, ["inspect", *lab.words(*words)], catch_exceptions=False)
    assert cause in inspected.output
