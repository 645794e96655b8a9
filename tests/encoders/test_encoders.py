import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import toys
import transformers as hf
from PIL import Image

from fedmm.assembly.dataset import load_data
from fedmm.data.images.transforms import View, augment
from fedmm.data.placeholders import DUMMY_SENTENCE, noise
from fedmm.data.rows import NO_LABEL, Picture, Row
from fedmm.encoders.feed import Feed
from fedmm.encoders.inputs import Input
from fedmm.utils.errors import UserError

TEXTS = ["a red shape", "this blue shape has three sharp corners and lies on white.", "photo"]


@pytest.fixture
def rows(lab):
    return load_data(lab.config()).data.train[:6]


def encoded(encoder, items):
    encoder.prepare(items)
    return encoder.encoded


@torch.no_grad()
def test_cached_image_features_equal_the_plain_vit(lab, rows):
    views, vit = [View(row.picture) for row in rows], lab.encoders().image
    vit.prepare(views)
    features = vit.collate(views)
    model, processor = (
        hf.ViTModel.from_pretrained(lab.tiny["vit"]),
        hf.AutoImageProcessor.from_pretrained(lab.tiny["vit"]),
    )
    for number, row in enumerate(rows):
        states = model(**processor(row.picture.decode(), return_tensors="pt")).last_hidden_state[0]
        quarters = states[1:].view(2, 2, 2, 2, -1).mean((1, 3)).flatten(0, 1)
        torch.testing.assert_close(features.summary[number].cpu(), states[0])
        torch.testing.assert_close(features.tokens[number].cpu(), quarters)


@torch.no_grad()
def test_cached_text_features_equal_the_plain_bert(lab):
    bert = lab.encoders().text
    bert.prepare(TEXTS)
    features = bert.collate(TEXTS)
    model, tokenizer = (
        hf.BertModel.from_pretrained(lab.tiny["bert"]),
        hf.AutoTokenizer.from_pretrained(lab.tiny["bert"]),
    )
    for number, text in enumerate(TEXTS):
        output = model(**tokenizer(text, return_tensors="pt"))
        torch.testing.assert_close(features.summary[number].cpu(), output.pooler_output[0])
        torch.testing.assert_close(
            features.tokens[number][features.mask[number]].cpu(), output.last_hidden_state[0]
        )


def test_a_long_text_is_cut_and_counted(lab):
    encoders = lab.encoders()
    encoders.text.prepare(["red " * 900, "red"])
    assert encoders.text.collate(["red " * 900]).tokens.shape[1] == 196
    assert encoders.counts()["text"]["at_token_limit"] == 1


def test_a_warm_cache_loads_no_model(lab, monkeypatch):
    assert encoded(lab.encoders().text, TEXTS[:2]) == 2
    assert encoded(lab.encoders().text, TEXTS) == 1
    monkeypatch.delattr("fedmm.encoders.pretrained.Pretrained.load_frozen")
    assert encoded(lab.encoders().text, TEXTS) == 0


def test_the_cache_is_keyed_by_content_weights_and_grid(lab, rows, tmp_path):
    views = [View(row.picture) for row in rows]
    copy = shutil.copytree(lab.tiny["vit"], tmp_path / "copy")
    assert encoded(lab.encoders().image, views) == 6
    assert encoded(lab.encoders(f"encoders.image={copy}").image, views) == 0
    assert encoded(lab.encoders("encoders.grid=1").image, views) == 6
    hf.ViTModel(hf.AutoConfig.from_pretrained(copy)).save_pretrained(copy)
    assert encoded(lab.encoders(f"encoders.image={copy}").image, views) == 6


def test_a_damaged_shard_is_encoded_again(lab):
    first = lab.encoders().text
    first.prepare(TEXTS)
    expected = first.collate(TEXTS).tokens
    (shard,) = first.cache.folder.glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-9])
    second = lab.encoders().text
    assert encoded(second, TEXTS) == 3
    assert torch.equal(second.collate(TEXTS).tokens, expected)


def test_a_live_view_gives_what_the_cached_view_does_and_is_not_kept(lab, rows):
    vit, view = lab.encoders().image, View(rows[0].picture, 7)
    assert encoded(vit, [replace(view, recurs=False)]) == 0
    vit.prepare([view, View(view.picture)])
    live, cached, plain = vit.collate([replace(view, recurs=False), view, View(view.picture)]).summary
    torch.testing.assert_close(live, cached)
    assert not torch.allclose(cached, plain, atol=1e-3)


def test_a_model_that_cannot_serve_is_refused(lab, tmp_path):
    with pytest.raises(UserError, match=r"not a folder.*encoders\.image"):
        _ = lab.encoders("encoders.image=models/absent").image
    with pytest.raises(UserError, match="a bert model, not an image encoder"):
        _ = lab.encoders(f"encoders.image={lab.tiny['bert']}").image

    def refusal(change):
        folder = shutil.copytree(lab.tiny["bert"], tmp_path / "changed", dirs_exist_ok=True)
        change(folder)
        with pytest.raises(UserError) as caught:
            lab.encoders(f"encoders.text={folder}").text.prepare(TEXTS)
        return str(caught.value)

    def pickle(folder):
        torch.save(hf.BertModel.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
        (folder / "model.safetensors").unlink()

    assert "safetensors" in refusal(pickle)
    assert "no tokenizer" in refusal(lambda folder: (folder / "tokenizer.json").unlink())
    assert "would be random" in refusal(
        lambda f: hf.AutoConfig.from_pretrained(f, num_hidden_layers=2).save_pretrained(f)
    )
    assert "Cannot use the model" in refusal(
        lambda folder: (folder / "model.safetensors").write_text("cut short")
    )


def test_augmentations_occur_at_the_supplements_rates():
    image = Image.new("RGB", (64, 48), (40, 80, 120))
    image.paste((200, 100, 100), (0, 0, 64, 24))
    rng = np.random.default_rng(0)
    views = np.stack([np.asarray(augment(image, rng)) for _ in range(400)])
    assert views.shape[1:] == (224, 224, 3)
    above, below = views[:, 60, 112].astype(int), views[:, 164, 112].astype(int)
    assert np.mean(above.sum(1) < below.sum(1)) == pytest.approx(0.5, abs=0.08)  # flipped
    assert np.mean(np.ptp(above, axis=1) == 0) == pytest.approx(0.025, abs=0.02)  # grey
    assert np.mean(np.isin(above[:, 0], (40, 200)) & np.isin(above[:, 1], (80, 100))) == pytest.approx(
        0.2, abs=0.06
    )
    assert np.mean(views[:, 0, 0].max(1) < 20) > 0.95  # rotation uncovers the corner


class Echo(Input):
    def __init__(self, modality):
        self.modality = modality

    def collate(self, items):
        return items


@pytest.mark.parametrize(("views", "expected"), [(1, 1), (3, 3), ("live", 30)])
def test_epochs_show_each_row_once_with_fresh_draws(rows, views, expected):
    rows = [rows[0].without("image"), *rows[1:]]
    images, texts = Echo("image"), Echo("text")
    feed, rng = Feed([images, texts], views, 0, torch.device("cpu")), np.random.default_rng(0)
    batches = [batch for _ in range(30) for batch in feed.epoch(rows, 4, rng)]
    assert [len(batch.labels) for batch in batches[:2]] == [4, 2]
    seen = [pair for batch in batches for pair in zip(batch[images], batch[texts], strict=True)]
    for row in rows:
        own = [(view.number, text) for view, text in seen if view.picture is (row.image or noise())]
        assert len(own) == 30
        assert {text for _, text in own} == set(row.texts)
        assert len({number for number, _ in own}) == (1 if row.missing() else expected)


def test_a_scoring_batch_has_no_labels_and_no_augmentation(rows):
    images = Echo("image")
    batch = Feed([images], "live", 0, torch.device("cpu")).fixed_batch([rows[0], rows[1].without("text")])
    assert batch.labels.tolist() == [NO_LABEL] * 2
    assert [view.number for view in batch[images]] == [0, 0]
    assert (batch.has_image.tolist(), batch.has_text.tolist()) == ([True, True], [True, False])


def test_a_live_view_is_rendered_once_a_step_and_then_forgotten(lab, rows, monkeypatch):
    renders, render = [], View.render
    monkeypatch.setattr(View, "render", lambda view: renders.append(1) or render(view))
    vit = lab.encoders().image
    feed = Feed([vit, vit.pixels], "live", 0, vit.processes.device)
    assert len(list(feed.epoch(rows, 4, np.random.default_rng(0)))) == 2
    assert (len(renders), len(vit.pixels.prefetcher.live)) == (6, 0)


def test_a_row_may_have_and_lack_any_named_inputs():
    scan, inputs = (
        Picture("scan", bytes),
        [toys.Echo("image", "scan"), toys.Echo("text", "note"), toys.Echo("text", "letter")],
    )
    rows = [
        Row("a", 0, {"scan": scan, "note": ("seen",), "letter": ("sent",)}),
        Row("b", 1, {"note": ("alone",)}),
    ]
    batch = Feed(inputs, 1, 0, torch.device("cpu")).fixed_batch(rows)
    assert [view.picture for view in batch[inputs[0]]] == [scan, noise()]
    assert (batch[inputs[1]], batch[inputs[2]]) == (["seen", "alone"], ["sent", DUMMY_SENTENCE])
    assert [batch.present[name].tolist() for name in ("scan", "note")] == [[True, False], [True, True]]
    assert rows[1].missing(["scan", "note", "letter"]) == ["scan", "letter"]
    assert rows[0].fingerprint != rows[0].with_value("letter", ("kept",)).fingerprint
