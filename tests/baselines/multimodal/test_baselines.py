"""The fine-tuned baselines' networks and losses, against plain implementations."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import transformers as hf
from open_clip.loss import ClipLoss
from torch import nn
from torch.nn.functional import cross_entropy

from fedmm.baselines.multimodal.attention import sinusoids
from fedmm.method import RoundContext
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
GAPS = "missing.ratio=0.6"


def gradients(method, losses):
    method.zero_grad()
    method.backward(losses)
    return {name: value.grad for name, value in method.trained().items() if value.grad is not None}


def test_fedvit_is_an_mlp_on_the_checkpoints_own_head(lab):
    method, batch = lab.method("method=fedvit")
    vit = hf.ViTForImageClassification.from_pretrained(lab.tiny["vit"]).to(batch.labels.device)
    first, second, third = (layer for layer in method.head if isinstance(layer, nn.Linear))
    assert (first.out_features, second.out_features) == (768, 512)
    logits = third(second(first(vit(batch[method.vit.source]).logits).relu()).relu())
    torch.testing.assert_close(method.loss(batch), {"cross_entropy": cross_entropy(logits, batch.labels)})


def test_a_vit_with_no_head_gives_its_features_and_says_so(lab, capsys):
    hf.ViTModel.from_pretrained(lab.tiny["vit"]).save_pretrained(lab.folder / "headless")
    hf.AutoImageProcessor.from_pretrained(lab.tiny["vit"]).save_pretrained(lab.folder / "headless")
    method, batch = lab.method("method=fedvit", f"encoders.image={lab.folder / 'headless'}")
    features = method.vit.model.vit(batch[method.vit.source]).last_hidden_state[:, 0]
    torch.testing.assert_close(method.vit(batch), features)
    assert "has no classification head" in capsys.readouterr().out


def test_fedbert_is_transformers_sequence_classifier(lab):
    method, batch = lab.method("method=fedbert")
    plain = hf.BertForSequenceClassification.from_pretrained(lab.tiny["bert"], num_labels=3)
    plain.to(batch.labels.device).classifier.load_state_dict(method.head[1].state_dict())
    expected = plain(*batch[method.bert.source], labels=batch.labels).loss
    torch.testing.assert_close(method.loss(batch)["cross_entropy"], expected)


def test_fedclip_aligns_complete_pairs_as_open_clip_does_and_then_classifies(lab):
    method, batch = lab.method(
        "method={name: fedclip, contrastive_weight: 0.5, logit_scale: 3}", GAPS, rows=12
    )
    paired = batch.has_image & batch.has_text
    assert 2 < paired.sum() < 12
    images, texts = method.representation(batch).chunk(2, dim=1)
    torch.testing.assert_close(images.norm(dim=1), batch.has_image.float())
    contrastive = ClipLoss()(images[paired], texts[paired], 1 / 0.07)

    method.enter_round(RoundContext(5, 10, lr=0.1, seed=0))
    torch.testing.assert_close(method.loss(batch), {"contrastive": contrastive})
    method.enter_round(RoundContext(6, 10, lr=0.1, seed=0))
    logits = 3 * method.classifier(torch.cat([images, texts], 1))
    torch.testing.assert_close(method(batch), logits)
    error = cross_entropy(logits, batch.labels)
    torch.testing.assert_close(method.loss(batch), {"cross_entropy": error, "contrastive": contrastive / 2})


@pytest.mark.parametrize("extra", ["aggregator=fedprox", "missing.ratio=1"])
def test_fedclips_first_stage_leaves_the_classifier_alone(lab, extra):
    from safetensors.torch import load_file

    words = ["method=fedclip", "optim.weight_decay=0.5", extra]
    start = lab.method(*words)[0].trained()
    lab.interrupt(words, write=2)
    after = load_file(lab.folder / "run/checkpoint.safetensors")
    assert torch.equal(after["classifier.weight"], start["classifier.weight"].cpu())
    has_pairs = extra != "missing.ratio=1"
    assert torch.equal(after["projector.0.weight"], start["projector.0.weight"].cpu()) != has_pairs
    run = lab.train(*words)
    assert ["cross_entropy" in losses for losses in run.column("losses")] == [False, True]
    assert (run.rounds[0]["loss"] is not None) == has_pairs


def test_a_client_with_no_pairs_has_no_say_in_fedclips_first_stage(lab):
    method, _ = lab.method("method=fedclip")
    clients = lab.complete("missing.client_ratios=[0, 0.5, 1]").after.clients
    method.enter_round(RoundContext(1, 2, lr=0.1, seed=0))
    assert [set(method.shares(rows).values()) for rows in clients] == [{1}, {0.5}, {0}]
    method.enter_round(RoundContext(2, 2, lr=0.1, seed=0))
    assert method.shares(clients[2]) == {}


def plain_vilt(lab, vilt, batch, row, *, image=True, text=True):
    """transformers' own forward pass on one row, with a modality hidden by its mask."""
    model = hf.ViltModel.from_pretrained(lab.tiny["vilt"]).to(batch.labels.device)
    ids, mask = (part[row : row + 1].long() for part in batch[vilt.tokens])
    mask[:, 1:] *= text
    pixels = batch[vilt.pixels][row : row + 1]
    if image:
        return model(ids, mask, pixel_values=pixels).pooler_output
    nothing = pixels.new_ones(1, 3, vilt.width)
    return model(ids, mask, image_embeds=nothing, pixel_mask=mask.new_zeros(1, 3)).pooler_output


def test_fedvilt_averages_the_tasks_that_each_row_can_do(lab):
    method, batch = lab.method("method={name: fedvilt, single_weight: 0.5}", GAPS, rows=12)
    assert len(set(zip(batch.has_image.tolist(), batch.has_text.tolist(), strict=True))) == 3
    expected = dict.fromkeys(["image_only", "text_only", "both"], 0)
    for row, (image, text) in enumerate(zip(batch.has_image.tolist(), batch.has_text.tolist(), strict=True)):

        def logits(row=row, **shown):
            return method.classifier(plain_vilt(lab, method.vilt, batch, row, **shown))[0]

        torch.testing.assert_close(method(batch)[row], logits(image=image, text=text))
        tasks = {"image_only": {"text": False}, "text_only": {"image": False}, "both": {}}
        weights = (0.25, 0.25, 0.5) if image and text else (image, text, 0)
        for (task, shown), weight in zip(tasks.items(), weights, strict=True):
            if weight:
                expected[task] += weight * cross_entropy(logits(**shown), batch.labels[row]) / 12
    torch.testing.assert_close(method.loss(batch), expected)


def test_vilt_sees_a_square_picture_as_its_processor_prepares_it(lab):
    method, _ = lab.method("method=fedvilt")
    picture = lab.complete().after.test[0].picture.decode()
    expected = hf.AutoImageProcessor.from_pretrained(lab.tiny["vilt"])(
        picture.resize((32, 32)), return_tensors="pt"
    )
    torch.testing.assert_close(method.vilt.pixels.process(picture), expected["pixel_values"][0])


@pytest.mark.parametrize(("method", "cut"), [("fedvilt", 3), ("missing_prompts", 3), ("fedbert", 0)])
def test_a_text_past_the_models_limit_is_cut_and_counted(lab, capsys, method, cut):
    # [CLS], 3 to 5 colour words, "is", 33 more and [SEP]: 39 to 41 tokens, for each of three colours.
    run = lab.train(f"method={method}", "data={name: toys:Colours, padding: 33}", "federation.rounds=1")
    assert run.results["cut_texts"] == cut
    assert ("3 text(s) were longer" in capsys.readouterr().out) == bool(cut)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["method=fedvilt", "encoders.vilt={bert}"], "not a ViLT. Set encoders.vilt"),
        (["method=fedvit", "encoders.image={bert}"], "not an image encoder. Set encoders.image"),
        (["method=fedbert", "encoders.text={vit}"], "not a text model. Set encoders.text"),
        (["method=missing_prompts", "method.depth=3"], "has 2 layers"),
        (["method=prompt_tuning", "method.length=511"], "no room for text"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(lab, words, message):
    with pytest.raises(UserError, match=message):
        lab.train(*(word.format_map(lab.tiny) for word in words))


def plain_attention(attention, queries, context):
    query, key, value, out = attention.query, attention.key, attention.value, attention.out
    plain = nn.MultiheadAttention(queries.shape[-1], 4, device=queries.device)
    plain.in_proj_weight.data = torch.cat([query.weight, key.weight, value.weight])
    plain.in_proj_bias.data = torch.cat([query.bias, 0 * query.bias, value.bias])
    plain.out_proj.load_state_dict(out.state_dict())
    return plain(queries, context, context)[0]


def test_mmfeds_network_equals_one_written_out_for_a_single_row(lab):
    method, batch = lab.method("method={name: mmfed, width: 16}")
    pixels, features = batch[method.pixels][0], batch[method.bert]
    moved = [pixels.roll(step, axis) for axis in (2, 1) for step in (1, -1)]
    moved[0][:, :, 0] = moved[1][:, :, -1] = moved[2][:, 0] = moved[3][:, -1] = 0
    image = method.embed_image(nn.functional.unfold(torch.cat([pixels, *moved]), 8, stride=8).T)
    text = method.embed_text(features.tokens[0, features.mask[0]])
    image, text = (each + sinusoids(len(each), 16, each.device) for each in (image, text))
    for block in method.blocks:
        image = image + plain_attention(block.image_self, *[block.attention_norm(image)] * 2)
        text = text + plain_attention(block.text_self, *[block.attention_norm(text)] * 2)
        image = plain_attention(block.across, text, image)
        image, text = block.final_norm(image + block.feed_forward(image)), text + block.feed_forward(text)
    torch.testing.assert_close(method(batch)[0], method.head(torch.cat([image, text], 1).mean(0)))


def sgd_copy(method, batch, lr):
    twin = deepcopy(method, {id(source): source for source in method.inputs})
    optimizer = torch.optim.SGD(twin.parameters(), lr)
    optimizer.zero_grad()
    cross_entropy(twin(batch), batch.labels).backward()
    optimizer.step()
    optimizer.zero_grad()
    return twin


def test_mmfed_takes_first_order_maml_gradients_and_adapts_by_sgd(lab):
    method, batch = lab.method("method={name: mmfed, width: 16, inner_lr: 0.3}", GAPS, rows=5)
    halves, expected = (batch.select(slice(2)), batch.select(slice(2, 5))), {}
    for query, support in (halves, halves[::-1]):
        twin = sgd_copy(method, support, 0.3)
        error = cross_entropy(twin(query), query.labels, reduction="sum") / 5
        expected = {name: expected.get(name, 0) + each for name, each in gradients(twin, {"": error}).items()}
    torch.testing.assert_close(gradients(method, method.loss(batch)), expected)

    plain = gradients(method, {"": cross_entropy(method(batch), batch.labels)})
    assert not torch.allclose(plain["head.2.weight"], expected["head.2.weight"], atol=1e-3)
    method.options = method.options.model_copy(update={"inner_lr": 0})
    torch.testing.assert_close(gradients(method, method.loss(batch)), plain)

    method.options = method.options.model_copy(update={"inner_lr": 0.3})
    stepped = sgd_copy(method, batch, 0.3)
    method.adapt(iter([batch, replace(batch, labels=None)]))
    torch.testing.assert_close(method.trained(), stepped.trained())


@pytest.mark.parametrize(
    "method",
    ["fedvit", "fedclip", "fedvilt", "missing_prompts", "prompt_tuning", "lora", "lora, backbone: vilt"],
)
def test_checkpointing_keeps_less_and_changes_no_gradient(lab, method):
    found, kept = [], []
    for wanted in ("false", "true"):
        model, batch = lab.method(f"method={{name: {method}, gradient_checkpointing: {wanted}}}", GAPS)
        sizes = []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            losses = model.train().loss(batch)
        found.append(gradients(model, losses))
        kept.append(sum(sizes))
    torch.testing.assert_close(*found)
    assert kept[1] < kept[0]


def test_accumulated_batches_make_the_step_of_one_large_batch(lab):
    words = ["method=fedvilt", GAPS, "optim={optimizer: sgd, lr: 0.1}"]
    large = lab.train(*words, "optim.batch_size=6", output="large")
    small = lab.train(*words, "optim={batch_size: 3, accumulation: 2}")
    torch.testing.assert_close(small.weights, large.weights)
    assert small.column("loss") == pytest.approx(large.column("loss"), rel=1e-5)


@pytest.mark.parametrize(
    ("method", "completion", "rows"),
    [
        ("fedvit", "{text: placeholder}", 21),
        ("fedbert", "{text: placeholder}", 15),
        ("fedvit", "{image: retrieval}", 24),
        ("fedvit", "{image: drop, text: drop}", 12),
        ("fedbert", "{image: drop, text: drop}", 12),
    ],
)
def test_a_single_modality_method_keeps_the_rows_that_have_it(lab, method, completion, rows):
    words = ["missing={ratio: 0.5, image_share: 0.25}", "federation.clients=1"]
    assert len(lab.complete(f"method={method}", f"completion={completion}", *words).after.train) == rows


def test_a_single_modality_method_has_nothing_made_for_the_other(lab):
    lab.complete("method=fedvit", GAPS, *lab.scribe())
    assert not (lab.folder / "scribe.log").exists()


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "method", ["fedclip", "fedvilt", "{name: mmfed, width: 8}", "missing_prompts", "prefix_tuning"]
)
@pytest.mark.soak
def test_mixed_precision_trains(lab, method, precision):
    words = [f"method={method}", GAPS, "data.rows_per_class=4", "federation.clients=1"]
    exact, mixed = (lab.train(*words, f"precision={each}", output=each) for each in ("fp32", precision))
    assert mixed.column("loss")[0] == pytest.approx(exact.column("loss")[0], rel=0.1)
    assert mixed.column("loss") != exact.column("loss")
