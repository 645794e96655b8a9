"""The backbones and the packed text path, against the libraries' own forward passes."""

import json
import shutil
from functools import cache
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from hypothesis import given
from hypothesis import strategies as st
from open_clip.modified_resnet import ModifiedResNet
from plain_clip import PlainClip

from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.encoders.clip import packing, text
from fedmm.encoders.clip.loading import find_backbone, load_backbone
from fedmm.encoders.clip.resnet import FrozenResNet
from fedmm.encoders.feed import Feed
from fedmm.utils import products
from fedmm.utils.errors import UserError

NAMES = ["red", "great grey owl", "737-300", "a", "pointed star", "red"]
CPU = torch.device("cpu")
plain_clip = cache(PlainClip)


@cache
def backbone(folder):
    return load_backbone(find_backbone(folder, "encoders.clip"), CPU)


@pytest.fixture(params=["clip", "siglip", "open_resnet", "open_vit"])
def folder(request, tiny):
    return tiny[request.param]


def gradient_of(features, inputs):
    weights = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad((features * weights).sum(), inputs)[0]


def assert_same(ours, plain, inputs):
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)
    ours, plain = gradient_of(ours, inputs), gradient_of(plain, inputs)
    assert (ours - plain).norm() < 1e-4 * plain.norm()


def test_zero_shot_logits_equal_the_librarys_own_from_the_picture_file_on(lab, folder):
    method, _ = lab.method(
        "method={name: zeroshot, template: 'the {} is blue.'}", f"encoders.clip={folder}", rows=1
    )
    rows = lab.complete().after.test
    pictures = [
        row.picture.decode().crop((0, 9, 128, 70 + 9 * n)) for n, row in enumerate(rows)
    ]  # not square
    rows = [
        row.with_value("image", Picture.from_image("", own)) for row, own in zip(rows, pictures, strict=True)
    ]
    feed = Feed(method.inputs, 1, 0, method.clip.text.embeddings.device)
    feed.prepare(fixed=rows)
    expected = plain_clip(folder).logits(pictures, [f"the {name} is blue." for name in method.names])
    torch.testing.assert_close(method(feed.fixed_batch(rows)).cpu(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("position", "depth"), [("end", 1), ("middle", 3), ("front", 2)])
@pytest.mark.parametrize("cramped", [False, True])
def test_the_packed_path_equals_the_plain_one(folder, position, depth, cramped, monkeypatch):
    if cramped:  # several rows, and a chunk for each
        monkeypatch.setattr(packing, "ROW_LENGTH", 20)
        monkeypatch.setattr(packing, "BLOCK_LENGTH", 4)
        monkeypatch.setattr(packing, "LENGTHS_TRIED", 1)
        monkeypatch.setattr(text, "CPU_BUDGET", 1)
    names = NAMES if "open_" in folder else [name for name in NAMES if "7" not in name]
    contexts = (0.3 * torch.randn(2, depth, 5, 16)).requires_grad_()
    ours = text.around_names(backbone(folder).text, names, 5, position)(contexts)
    assert_same(ours, plain_clip(folder).class_features(names, contexts, position), contexts)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednns_products_equal_the_plain_ones(tiny, monkeypatch):
    calls, plain = [], products.onednn_linear
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "SMALLEST", 0)
    monkeypatch.setattr(products, "onednn_linear", lambda *given: calls.append(len(given)) or plain(*given))
    contexts = (0.3 * torch.randn(2, 1, 5, 16)).requires_grad_()
    ours = text.around_names(backbone(tiny["open_vit"]).text, NAMES, 5, "end")(contexts)
    assert_same(ours, plain_clip(tiny["open_vit"]).class_features(NAMES, contexts, "end"), contexts)
    assert set(calls) == {2, 3}  # backward and forward


def test_a_resnet_with_its_batch_norms_folded_is_the_librarys_own():
    tower = ModifiedResNet([1, 1, 1, 1], 24, heads=2, image_size=64, width=8).eval().requires_grad_(False)
    for norm in (each for each in tower.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        for values in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            values.uniform_(0.2, 1)
    pixels = torch.randn(3, 3, 64, 64)
    expected, folded = tower(pixels), FrozenResNet(tower)
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in folded.tower.modules())
    torch.testing.assert_close(folded(pixels, patches=False)[:, 0], expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["open_resnet", "open_vit"])
def test_pooled_features_are_copied_from_cached_patches(lab, tmp_path, name):
    words, views = f"encoders.clip={lab.tiny[name]}", [View(row.picture) for row in lab.complete().after.test]
    lab.encoders(words).clip_features(patches=True).prepare(views[1:])
    copied, afresh = (
        lab.encoders(words, *more).clip_features() for more in ([], [f"cache_dir={tmp_path}/new"])
    )
    for each in (copied, afresh):
        each.prepare(views)
    assert (copied.encoded, afresh.encoded) == (1, len(views))
    for view in views:
        torch.testing.assert_close(copied.lookup(view), afresh.lookup(view), rtol=1e-4, atol=1e-4)


def test_the_shared_beginning_is_run_once_and_padding_never(tiny):
    texts = text.around_names(backbone(tiny["open_vit"]).text, ["red", "great grey owl"], 4, "end")
    assert texts.symbols.shape == (1, 1, (1 + 4) + (1 + 2) + (3 + 2))


@given(st.lists(st.lists(st.integers(-2, 3), max_size=60), min_size=1, max_size=30))
def test_a_packed_token_sees_just_its_own_text_in_order(tiny, texts):
    texts = [[7, *each, 9] for each in texts]
    rows = packing.lay_out(texts, backbone(tiny["clip"]).text)
    seen = []
    for row, block, place in zip(*torch.unravel_index(rows.order, rows.reads.shape), strict=True):
        symbols, positions = (
            torch.cat([each[row, 0, : rows.shared], each[row, block]])
            for each in (rows.symbols, rows.positions)
        )
        borrowed = rows.mask[row, 0, : rows.shared].roll(-rows.shared, 1)
        mask = torch.cat([borrowed, rows.mask[row, block]])
        sees = mask[rows.shared + rows.reads[row, block, place]]
        seen.append(symbols[sees].tolist())
        assert positions[sees].tolist() == list(range(len(seen[-1])))
        assert torch.equal(mask[sees][:, sees], torch.ones(sees.sum(), sees.sum()).tril().bool())
        assert not mask[sees][:, ~sees].any()
    assert seen == texts
    assert rows.mask.any(-1).all()


def test_chunks_bound_what_backpropagation_keeps(tiny, monkeypatch):
    def kept(groups):
        sizes, contexts = [], torch.randn(groups, 1, 4, 16, requires_grad=True)
        texts = text.around_names(backbone(tiny["clip"]).text, NAMES, 4, "end")
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            texts(contexts)
        return sum(sizes)

    assert kept(20) > 5 * kept(1)
    monkeypatch.setattr(text, "CPU_BUDGET", 1)
    assert kept(20) < 2 * kept(1)


def test_scoring_reuses_class_features_only_while_the_context_stands(tiny):
    texts, contexts = (
        text.around_names(backbone(tiny["clip"]).text, NAMES, 4, "end"),
        torch.randn(1, 1, 4, 16),
    )
    with torch.no_grad():
        first = texts(contexts)
        assert texts(contexts.clone()) is first
        changed = texts(contexts.neg_())
    assert torch.equal(changed, texts(contexts))
    assert not torch.equal(changed, first)


@pytest.mark.parametrize("name", ["clip", "siglip", "open_vit"])
@pytest.mark.parametrize("depth", [1, 3])
def test_visual_prompts_equal_hooks_in_the_librarys_tower(tiny, name, depth):
    vit, plain = backbone(tiny[name]).vision, plain_clip(tiny[name])
    pixels, prompts = torch.randn(2, 3, 32, 32), torch.randn(depth, 4, 16, requires_grad=True)
    assert_same(vit(pixels, prompts=prompts)[:, 0], plain.prompted_image_features(pixels, prompts), prompts)
    torch.testing.assert_close(vit(pixels, prompts=prompts[:, :0]), vit(pixels))


def test_patch_features_are_every_token_through_the_last_projection(tiny):
    pixels, found = torch.randn(2, 3, 64, 64), []
    resnet = plain_clip(tiny["open_resnet"]).model.visual
    with resnet.attnpool.c_proj.register_forward_hook(lambda _, __, out: found.append(out)):
        resnet(pixels)
    torch.testing.assert_close(backbone(tiny["open_resnet"]).vision(pixels, True), found[0])

    pixels, model = pixels[..., :32, :32], plain_clip(tiny["clip"]).model
    states = model.vision_model.post_layernorm(model.vision_model(pixels).last_hidden_state)
    torch.testing.assert_close(backbone(tiny["clip"]).vision(pixels, True), model.visual_projection(states))


def test_an_open_clip_model_is_read_from_the_hub_at_one_revision(tiny, tmp_path, monkeypatch):
    snapshot, asked = shutil.copytree(tiny["open_resnet"], tmp_path / "snapshots/c0ffee"), []

    def download(repository, name, revision):
        asked.append((name, revision))
        if not (snapshot / name).exists():
            raise RemoteEntryNotFoundError("", response=Mock(status_code=404))
        return snapshot / name

    monkeypatch.setattr("fedmm.encoders.pretrained.hf_hub_download", download)
    assert load_backbone(find_backbone("someone/resnet", ""), CPU).source.revision == "c0ffee"
    assert ("open_clip_model.safetensors", "c0ffee") in asked

    index = snapshot / "open_clip_config.json"
    index.write_text(index.read_text().replace('"quick_gelu": true', '"quick_gelu": false'))
    for repository, activation in (("someone/resnet", "GELU"), ("timm/resnet50_clip.openai", "QuickGELU")):
        assert (
            type(load_backbone(find_backbone(repository, ""), CPU).text.layers[0].mlp.gelu).__name__
            == activation
        )


def drop_weights(folder):
    (folder / "open_clip_model.safetensors").rename(folder / "open_clip_pytorch_model.bin")


def edit(section, **changes):
    def apply(folder):
        index = json.loads((folder / "open_clip_config.json").read_text())
        index["model_cfg"][section] |= changes
        (folder / "open_clip_config.json").write_text(json.dumps(index))

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_weights, "has no open_clip_model.safetensors"),
        (edit("text_cfg", layers=4), "do not make a model"),
        (edit("text_cfg", no_causal_mask=True), "departs from the architecture"),
        (edit("vision_cfg", timm_model_name="resnet18"), "not open_clip's own"),
        (lambda folder: (folder / "open_clip_config.json").write_text("{"), "do not make a model"),
    ],
)
def test_an_unusable_open_clip_folder_is_refused(tiny, tmp_path, damage, message):
    damage(folder := shutil.copytree(tiny["open_vit"], tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        load_backbone(find_backbone(str(folder), "encoders.clip"), CPU)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        ("bert", "promptfl", "not a CLIP or a SigLIP. Set encoders.clip"),
        ("siglip", "plot", "plot compares patches"),
        ("siglip", "fedotp", "fedotp compares patches"),
        ("open_resnet", "vpt", "vpt prompts a ViT"),
        ("open_resnet", "vlpt", "vlpt prompts a ViT"),
        ("open_resnet", "promptsrc", "promptsrc prompts a ViT.*method.image_depth=0"),
        ("clip", "promptfl, depth: 4", "method.depth is 4, but that tower has 3"),
        ("clip", "promptfl, length: 68", "class 'triangle' has 79 tokens"),
        ("clip", "promptfl, words: a photo of", "makes 8 tokens"),
    ],
)
def test_what_a_backbone_cannot_do_is_refused_by_name_before_any_work(lab, model, method, message):
    with pytest.raises(UserError, match=message):
        lab.train(f"encoders.clip={lab.tiny[model]}", f"method={{name: {method}}}")
    assert not (lab.folder / "run").exists()
