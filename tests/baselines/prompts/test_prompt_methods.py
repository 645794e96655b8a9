"""Each prompt method's maths, written out plainly on the libraries' own forward passes."""

from itertools import permutations

import numpy as np
import ot
import pytest
import torch
from plain_clip import PlainClip
from prompt_oracles import SCALE, classes_of, close, gradients, images_of, written
from scipy.special import rel_entr
from torch.nn.functional import cross_entropy, normalize

from fedmm import registry
from fedmm.baselines.prompts import promptfl
from fedmm.baselines.prompts.promptsrc import TEMPLATES
from fedmm.baselines.prompts.transport import transport_plan

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the oracles are on the CPU")


@pytest.fixture(scope="module")
def plain(tiny):
    return PlainClip(tiny["clip"])


@pytest.fixture
def make(lab, monkeypatch):
    monkeypatch.setattr("toys.Colours.templates", {"flip": "{} is a color.", "kgcoop": "this is {}."})
    return lambda method: lab.method(
        f"method={{name: {method}}}", "data={name: toys:Colours, rows_per_class: 3}", rows=5
    )


TEXT_METHODS = [
    name
    for name in registry.PARTS["method"]
    if ".prompts." in registry.PARTS["method"][name][0] and name not in ("zeroshot", "vpt")  # no learned text
]


@pytest.mark.parametrize("name", [*TEXT_METHODS, "proda, prompts: 4", "cocoop, prompts: 2, depth: 2"])
def test_the_packed_path_gives_the_plain_paths_logits_and_gradients(make, plain, monkeypatch, name):
    def outcome():
        method, batch = make(name)
        torch.manual_seed(0)
        return method(batch), gradients(method, method.loss(batch))

    packed = outcome()
    monkeypatch.setattr("fedmm.encoders.clip.packing.ROW_LENGTH", 12)
    monkeypatch.setattr("fedmm.encoders.clip.text.CPU_BUDGET", 1)
    chunked = outcome()
    monkeypatch.setattr(
        promptfl,
        "around_names",
        lambda _, names, length, position: lambda contexts: plain.class_features(names, contexts, position),
    )
    logits, expected = outcome()
    for own_logits, own in (packed, chunked):
        close(own_logits, logits)
        for name, gradient in expected.items():
            assert (own[name] - gradient).norm() <= 1e-4 * gradient.norm()


def test_a_context_that_spells_a_template_is_zero_shot_and_costs_kgcoop_nothing(make):
    method, batch = make("kgcoop, words: this is, length: 6")
    zero_shot, own_batch = make("zeroshot, template: kgcoop")
    close(method(batch), zero_shot(own_batch))
    close(method.loss(batch)["anchor"].item(), 0.0)


def test_several_prompts_average_their_logits(make, plain):
    method, batch = make("promptfl, prompts: 3")
    close(method(batch), (SCALE * images_of(method, batch) @ classes_of(plain, method).mT).mean(0))


def test_kgcoop_pulls_by_half_the_squared_distance(make, plain):
    method, batch = make("kgcoop")
    distances = (
        (classes_of(plain, method)[0] - normalize(written(plain, method, "this is {}."))).square().sum(1)
    )
    expected = {
        "cross_entropy": cross_entropy(method(batch), batch.labels),
        "anchor": 8 * distances.mean() / 2,
    }
    close(method.loss(batch), expected)


def test_cocoop_shifts_every_token_for_each_image(make, plain):
    method, batch = make("cocoop")
    for image, logits in zip(images_of(method, batch), method(batch), strict=True):
        close(logits, SCALE * classes_of(plain, method, method.context + method.meta_net(image))[0] @ image)


def pot_plan(cost, epsilon, mass):
    prompts, patches = cost.shape
    a, b = np.full(patches, 1 / patches), np.full(prompts, mass / prompts)
    if mass == 1:
        return ot.sinkhorn(a, b, cost.T, epsilon, "sinkhorn_log", numItermax=9999, stopThr=1e-12).T
    return ot.partial.entropic_partial_wasserstein(
        a, b, cost.T, epsilon, m=mass * (1 - 1e-12), numItermax=3000
    ).T


@pytest.mark.parametrize(("epsilon", "mass"), [(0.1, 1), (0.1, 0.8), (0.01, 1), (0.01, 0.8)])
def test_transport_plans_equal_pots(epsilon, mass):
    costs = np.random.default_rng(0).uniform(0.6, 1.1, (2, 2, 49))
    expected = np.stack([pot_plan(cost, epsilon, mass) for cost in costs])
    np.testing.assert_allclose(
        transport_plan(torch.tensor(costs), epsilon, mass, 9999, 1e-12), expected, atol=1e-9
    )
    settings = (epsilon, mass, round(10 / epsilon), 1e-3)  # the defaults, at 0.1
    stopped_early = transport_plan(torch.tensor(costs).float(), *settings)
    assert np.abs(stopped_early.numpy() - expected).sum((1, 2)).max() < 0.01
    assert torch.equal(stopped_early[:1], transport_plan(torch.tensor(costs[:1]).float(), *settings))


@pytest.mark.parametrize(("name", "mass"), [("plot", 1), ("fedotp", 0.8)])
def test_transport_logits_hold_the_plan_constant(make, plain, name, mass):
    method, batch = make(f"{name}, tolerance: 1.0e-7, iterations: 999, add_pooled: false")
    batch = batch.select(slice(1))
    contexts = torch.cat(list(method.trained().values()))
    assert len(contexts) == {"plot": 4, "fedotp": 2}[name]
    patches, logits = normalize(batch[method.inputs[0]].tokens[0]), []
    for prompts in classes_of(plain, method, contexts).unbind(1):
        cosines = prompts @ patches.T
        plan = torch.tensor(pot_plan(1 - cosines.detach().double().numpy(), 0.1, mass)).float()
        logits.append(SCALE * (plan * cosines).sum())
    close(method(batch)[0], torch.stack(logits))
    expected = gradients(method, {"": cross_entropy(torch.stack(logits), batch.labels[0])})
    torch.testing.assert_close(gradients(method, method.loss(batch)), expected, rtol=1e-3, atol=1e-3)


def test_plot_with_one_prompt_is_the_mean_patch_cosine(make, plain):
    method, batch = make("plot, prompts: 1, add_pooled: true")
    patches = normalize(batch[method.inputs[0]].tokens, dim=-1).mean(1)
    close(method(batch), SCALE * (patches + images_of(method, batch)) @ classes_of(plain, method)[0].T)


def test_prodas_losses(make, plain):
    method, batch = make("proda, prompts: 4")
    places = ("front", "middle", "end", "end")
    features = torch.cat([classes_of(plain, method, method.context[p, None], places[p]) for p in range(4)])
    images, mean, rows = images_of(method, batch), features.mean(0), []
    close(method(batch), SCALE * images @ mean.T)
    for image, label in zip(images, batch.labels, strict=True):
        deviations = features - mean
        variance = (image**2 * (deviations - deviations[:, label, None]) ** 2).sum((0, 2)) / 5
        rows.append(SCALE * mean @ image + SCALE**2 * variance / 2)
    bare = normalize(plain.class_features([""], method.context)[:, 0])
    overlap = torch.stack([(one @ other).abs() for one, other in permutations(bare, 2)]).mean()
    expected = {
        "cross_entropy": cross_entropy(torch.stack(rows), batch.labels),
        "orthogonality": 0.1 * overlap,
    }
    close(method.loss(batch), expected)


def test_proda_uses_every_prompt_before_any_again(make):
    method, batch = make("proda, prompts: 6, sampled: 2, orthogonality_weight: 0")
    steps = [gradients(method, method.loss(batch))["context"].flatten(1).any(1) for _ in range(6)]
    assert [sum(steps[start : start + 3]).tolist() for start in (0, 3)] == [[1] * 6] * 2


def test_prograd_removes_a_conflict_and_nothing_else(make, plain):
    method, batch = make("prograd, temperature: 2")
    teacher = SCALE * images_of(method, batch) @ normalize(written(plain, method, "{} is a color.")).T
    conflicts = set()
    for labels in (teacher.argmax(1), teacher.argmin(1), method(batch).argmax(1), method(batch).argmin(1)):
        batch.labels.copy_(labels)
        logits = SCALE * images_of(method, batch) @ classes_of(plain, method)[0].T
        distillation = -4 * ((teacher / 2).softmax(1) * (logits / 2).log_softmax(1)).sum(1).mean()
        g, h = (
            torch.autograd.grad(loss, method.context, retain_graph=True)[0].flatten()
            for loss in (cross_entropy(logits, labels), distillation)
        )
        conflicts.add(bool(g @ h < 0))
        close(method.loss(batch)["distillation"], distillation)
        ours = gradients(method, method.loss(batch))["context"].flatten()
        assert (ours - (g - (g @ h) / (h @ h) * h if g @ h < 0 else g)).norm() < 1e-4 * g.norm()
    assert conflicts == {True, False}


def test_promptsrcs_losses(make, plain):
    method, batch = make("promptsrc")
    assert (len(set(TEMPLATES)), method.context.shape[1], len(method.visual.context)) == (60, 2, 2)
    pixels = batch[method.visual.pixels]
    images, classes = (
        normalize(plain.prompted_image_features(pixels, method.visual.context)),
        classes_of(plain, method)[0],
    )
    frozen = normalize(plain.model.get_image_features(pixels).pooler_output)
    anchors = normalize(sum(written(plain, method, template) for template in TEMPLATES))
    logits, teacher = SCALE * images @ classes.T, SCALE * frozen @ anchors.T
    expected = {
        "cross_entropy": cross_entropy(logits, batch.labels),
        "text_drift": 25 * (classes - anchors).abs().mean(),
        "image_drift": 10 * (images - frozen).abs().mean(),
        "divergence": torch.tensor(
            rel_entr(*(each.softmax(1).detach().numpy() for each in (teacher, logits))).sum() / 15
        ),
    }
    close(method.loss(batch), expected)


def test_the_studys_methods_prompt_the_towers_that_they_should(make, plain):
    method, batch = make("vpt")
    images = normalize(plain.prompted_image_features(batch[method.visual.pixels], method.visual.context))
    close(method(batch), SCALE * images @ normalize(written(plain, method, "a photo of a {}.")).T)
    method, batch = make("vlpt")
    images = normalize(plain.prompted_image_features(batch[method.visual.pixels], method.visual.context))
    close(method(batch), SCALE * images @ classes_of(plain, method)[0].T)
    assert [tuple(value.shape) for value in method.trained().values()] == [(1, 1, 16, 16), (2, 16, 16)]
