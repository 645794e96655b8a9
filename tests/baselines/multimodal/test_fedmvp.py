import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from fedmm.assembly.dataset import load_data
from fedmm.baselines.multimodal.attention import Block, sinusoids
from fedmm.baselines.multimodal.fedmvp import FedMVP, margin, matching
from fedmm.encoders.feed import Feed
from fedmm.encoders.inputs import Batch
from fedmm.task import Task

ALL = torch.ones(5, dtype=torch.bool)
SOME = torch.tensor([True, False, True, True, False])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def unit_rows(count=5):
    return normalize(torch.randn(count, 8), dim=1).requires_grad_()


def matching_by_definition(joint, single, temperature):
    views, count = joint.tolist() + single.tolist(), len(joint)

    def weight(i, j):
        return math.exp(np.dot(views[i], views[j]) / temperature)

    return np.mean(
        [
            -math.log(
                weight(i, (i + count) % (2 * count)) / sum(weight(i, j) for j in range(2 * count) if j != i)
            )
            for i in range(2 * count)
        ]
    )


@pytest.mark.parametrize("rows", [ALL, SOME])
def test_mcm_equals_its_definition_on_the_rows_that_have_the_modality(rows):
    joint, single = unit_rows(), unit_rows()
    expected = matching_by_definition(joint[rows], single[rows], 0.1)
    assert matching(joint, single, rows, 0.1).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rows", [ALL[:1], ~ALL])
def test_mcm_is_zero_with_no_negatives(rows):
    joint = unit_rows(len(rows))
    loss = matching(joint, unit_rows(len(rows)), rows, 0.1)
    loss.backward()
    assert loss == 0 and not joint.grad.any()


def test_ram_is_gated_once_a_batch_and_pulls_both_sides():
    joint, single = unit_rows(), unit_rows()
    errors = torch.ones(5)
    assert margin(joint, single, ALL, errors, torch.tensor([0.0, 0, 0, 0, 6])) == 0
    loss = margin(joint, single, ALL, errors, torch.tensor([2.0, 2, 0, 0, 0]))
    assert loss.item() == pytest.approx(np.linalg.norm((joint - single).detach().numpy(), "fro") / 5)
    loss.backward()
    assert joint.grad.any() and torch.equal(joint.grad, -single.grad)


def test_ram_ignores_masked_rows_and_has_a_gradient_at_zero():
    joint, single = unit_rows(), unit_rows()
    loss = margin(joint, single, SOME, torch.ones(5), torch.tensor([0.0, 9, 0, 0, 9]))
    assert loss.item() == pytest.approx((joint - single)[SOME].square().sum().sqrt().item() / 5)
    margin(joint, joint.detach(), ALL, torch.ones(5), torch.zeros(5)).backward()
    assert not joint.grad.any()


def test_a_block_equals_torchs_own_layer():
    block, reference = (
        Block(16, 4),
        nn.TransformerEncoderLayer(16, 4, 64, 0, batch_first=True, norm_first=True),
    )
    attention = block.attention
    reference.self_attn.in_proj_weight.data = torch.cat(
        [attention.query.weight, attention.key.weight, attention.value.weight]
    )
    # Any key bias will do, since it cancels.
    reference.self_attn.in_proj_bias.data = torch.cat(
        [attention.query.bias, torch.randn(16), attention.value.bias]
    )
    reference.self_attn.out_proj = attention.out
    reference.linear1, reference.linear2 = block.feed_forward[1], block.feed_forward[3]
    tokens, mask = torch.randn(2, 5, 16), torch.stack([ALL, SOME])
    torch.testing.assert_close(block(tokens, tokens, mask), reference(tokens, src_key_padding_mask=~mask))


def test_the_position_code():
    code = sinusoids(9, 8, torch.device("cpu"))
    angle = 7 / 10_000 ** (4 / 8)
    assert code[7, 4:6].tolist() == pytest.approx([math.sin(angle), math.cos(angle)])


def model_and_batcher(lab, *overrides):
    config, encoders = lab.config(*overrides), lab.encoders()
    data, device = load_data(config).data, encoders.processes.device
    model = FedMVP(config.method, Task(data.class_names, encoders)).to(device).eval()
    feed = Feed(model.inputs, 1, 0, device)

    def batch_of(rows):
        feed.prepare(fixed=rows)
        return replace(
            feed.fixed_batch(rows), labels=torch.tensor([row.label for row in rows], device=device)
        )

    return model, batch_of, data.test


def test_the_loss_is_the_papers_sum(lab):
    model, batch_of, rows = model_and_batcher(lab)
    gates = set()
    for batch in (batch_of(rows[start : start + 3]) for start in range(4)):
        joint, entropy = model.representation(batch), cross_entropy(model(batch), batch.labels)
        expected = entropy.item()
        for head, source in ((model.image_head, model.vit), (model.text_head, model.bert)):
            single = normalize(model.projector(head(batch[source].summary)))
            gate = bool(cross_entropy(model.classifier(single), batch.labels) < entropy)
            expected += (
                0.01 * matching_by_definition(joint, single, 0.1)
                + 0.5 * gate * (joint - single).norm().item() / 3
            )
            gates.add(gate)
        assert sum(model.loss(batch).values()).item() == pytest.approx(expected, rel=1e-5)
    assert gates == {True, False}


@pytest.mark.parametrize(("switch", "left"), [("mcm_weight", "ram"), ("ram_weight", "mcm")])
def test_each_loss_can_be_switched_off(lab, switch, left):
    model, batch_of, rows = model_and_batcher(lab, f"method.{switch}=0")
    assert set(model.loss(batch_of(rows))) == {"cross_entropy", left}


@pytest.mark.parametrize("joint_input", ["tokens", "pixels"])
def test_scores_depend_on_neither_batch_mates_nor_masked_content(lab, joint_input):
    model, batch_of, rows = model_and_batcher(lab, f"method.joint_input={joint_input}")
    masked = [rows[0].without("image"), rows[1].without("text"), *rows[2:]]
    swapped = batch_of(
        [rows[0].with_value("image", rows[5].image), rows[1].with_value("text", ("red " * 30,)), *rows[2:]]
    )
    hidden = Batch(swapped.inputs, swapped.labels, batch_of(masked).present)
    logits = model(batch_of(masked))
    torch.testing.assert_close(torch.cat([model(batch_of([row])) for row in masked]), logits)
    torch.testing.assert_close(model(hidden), logits)
    torch.testing.assert_close(model.loss(hidden), model.loss(batch_of(masked)))
    unmasked = model(swapped)
    assert ((unmasked - logits)[:2].abs().amax(1) > 1e-3).all()


def test_with_pixels_the_vit_acts_only_through_the_losses(lab):
    model, batch_of, rows = model_and_batcher(lab, "method.joint_input=pixels")
    batch = batch_of(rows)
    without_vit = replace(
        batch, inputs={key: value for key, value in batch.inputs.items() if key is not model.vit}
    )
    assert torch.equal(model(without_vit), model(batch))
    sum(model.loss(batch).values()).backward()
    assert all(value.grad.any() for value in model.parameters())


def test_the_pixel_path_alone_can_fit_its_pictures(lab):
    model, batch_of, rows = model_and_batcher(lab, "method.joint_input=pixels")
    batch = batch_of([row.without("text") for row in rows])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(batch)["cross_entropy"].backward()
        optimizer.step()
    assert torch.equal(model(batch).argmax(1), batch.labels)


def test_the_shortcut_is_centred_alike_under_live_views(lab, no_pages):
    words = ["method.shortcut=20", "federation.rounds=1"]
    live, cached = (
        lab.train(*words, f"encoders.views={each}", output=each).weights for each in ("live", "1")
    )
    assert cached["image_centre"].any()
    torch.testing.assert_close(live["image_centre"], cached["image_centre"], rtol=1e-4, atol=1e-5)
