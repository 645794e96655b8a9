"""FedTPG, BPL, MaPLe, FedPGP and PromptFolio, written out plainly on transformers' own CLIP."""

import numpy as np
import pytest
import torch
from plain_clip import PlainClip
from prompt_oracles import SCALE, classes_of, close, gradients, images_of, written
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy, gelu, layer_norm, normalize

from fedmm.baselines.prompts.fedtpg import FedTPG
from fedmm.method import RoundContext
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the oracles are on the CPU")
DATA = "data={name: toys:Colours, rows_per_class: 3}"


@pytest.fixture(scope="module")
def plain(tiny):
    return PlainClip(tiny["clip"])


@pytest.fixture
def make(lab):
    return lambda method: lab.method(f"method={{name: {method}}}", DATA, rows=5)


def generated(plain, method, names):
    """FedTPG's context, head by head."""
    features = normalize(plain.encode(plain.tokenize(list(names))))
    queries, features = layer_norm(method.context[0, 0], [16]), layer_norm(features, [96])
    attention, heads = method.attention, []
    weights = (attention.q_proj_weight, attention.k_proj_weight, attention.v_proj_weight)
    q, k, v = (
        given @ weight.T + bias
        for given, weight, bias in zip(
            (queries, features, features), weights, attention.in_proj_bias.chunk(3), strict=True
        )
    )
    for own in torch.arange(16).view(4, 4):
        heads.append((q[:, own] @ k[:, own].T / 2).softmax(1) @ v[:, own])
    attended = attention.out_proj(torch.cat(heads, 1))
    wide = method.widen[1](layer_norm(attended, [16]))
    return (attended + method.narrow(wide[:, :64] * gelu(wide[:, 64:])))[None, None]


def test_fedtpg_generates_its_context_from_the_classes_in_any_order(make, plain):
    method, batch = make("fedtpg")
    context = generated(plain, method, method.names)
    close(method(batch), SCALE * images_of(method, batch) @ classes_of(plain, method, context)[0].T)
    method.use_classes(method.names[::-1])
    close(method.contexts(), context)
    method.use_classes(["pink", "brown"])
    close(method.contexts(), generated(plain, method, method.names))
    assert not torch.allclose(method.contexts(), context, atol=1e-3)


@pytest.mark.parametrize(("own", "among"), [("true", [0, 2]), ("false", [0, 1, 2])])
def test_a_fedtpg_client_trains_among_its_own_classes_and_is_scored_among_all(make, plain, own, among):
    method, batch = make(f"fedtpg, own_classes: {own}")
    batch = batch.select(batch.labels != 1)
    scored = method(batch)
    method.train().enter_round(RoundContext(1, 1, 0.1, 0, client=0, labels=[0, 2]))
    context = generated(plain, method, [method.names[label] for label in among])
    logits = SCALE * images_of(method, batch) @ classes_of(plain, method, context)[0, among].T
    labels = torch.tensor([among.index(label) for label in batch.labels])
    close(method.loss(batch)["cross_entropy"], cross_entropy(logits, labels))
    close(method.eval()(batch), scored)


def test_a_method_is_told_each_clients_labels(lab, monkeypatch, no_pages):
    told = []
    monkeypatch.setattr(FedTPG, "enter_round", lambda _, context: told.append(list(context.labels)))
    run = lab.train("method=fedtpg", "partition=shards", "federation.rounds=1")
    held = [[label for label, _ in labels] for labels in run.results["labels_by_client"]]
    assert sorted(told[:3]) == sorted(held) == [[0], [1], [2]]
    assert told[3:] == [[]]  # scoring is told of no client


def test_fedtpg_warns_once_of_clients_that_cannot_learn(lab, no_pages, capsys):
    assert lab.train("method=fedtpg", "partition=shards").column("loss") == [0, 0]
    assert capsys.readouterr().out.count("own_classes=false") == 1


@pytest.mark.parametrize(("conditional", "scale"), [("false", 1), ("true", 1), ("false", 0.1)])
def test_bpl_averages_probabilities_over_its_draws(make, plain, conditional, scale):
    method, batch = make(f"bpl, samples: 3, conditional: {conditional}, noise_scale: {scale}")
    images, rows, divergences = images_of(method, batch), [], []
    torch.manual_seed(0)
    noise = scale * torch.randn(3, 16)
    for image in images:
        mean, log_variance = (
            (method.mean_net(image), method.log_variance_net(image))
            if conditional == "true"
            else (method.mean, method.log_variance)
        )
        shifts = Normal(mean, log_variance.exp().sqrt())
        contexts = (method.context + shifts.loc + shifts.scale * draw for draw in noise)
        rows.append(
            sum((SCALE * classes_of(plain, method, each)[0] @ image).softmax(0) for each in contexts) / 3
        )
        divergences.append(kl_divergence(shifts, Normal(0, 1)).mean())
    chances = torch.stack(rows)
    torch.manual_seed(0)
    close(method(batch).exp(), chances)
    torch.manual_seed(0)
    losses = method.loss(batch)
    close(losses["cross_entropy"], -chances[range(5), batch.labels].log().mean())
    close(1000 * losses["divergence"], torch.stack(divergences).mean())


def test_a_prompt_is_as_long_as_its_words_unless_told(make, plain):
    method, _ = make("bpl")
    ids = plain.tokenize(["a photo of a"])[0, 1 : 1 + plain.count("a photo of a")]
    close(method.context[0, 0], plain.embedding(ids))
    with pytest.raises(UserError, match=r"Set method\.length"):
        make("bpl, words: null")


def test_maple_projects_each_text_prompt_into_the_vit(make, plain):
    method, batch = make("maple")
    layers = zip(method.context[0], method.couplings, strict=True)
    prompts = torch.stack([tokens @ layer.weight.T + layer.bias for tokens, layer in layers])
    images = normalize(plain.prompted_image_features(batch[method.inputs[0]], prompts))
    close(method(batch), SCALE * images @ classes_of(plain, method)[0].T)
    by_layer = gradients(method, {"": method.image_features(batch).sum()})["context"][0]
    assert by_layer.flatten(1).any(1).tolist() == [True, True]
    # The same formula gives the paper's 3,555,072 at depth 9, length 2 and widths 512 and 768.
    assert sum(value.numel() for value in method.trained().values()) == 2 * (
        method.length * 16 + 16 * 16 + 16
    )


def test_fedpgps_losses(make, plain):
    method, batch = make("fedpgp")
    method.local_left.data *= 50  # or the client's features would hardly differ
    context = method.context + method.local_left[0, 0] @ method.local_right[0, 0]
    shared, own = classes_of(plain, method)[0], classes_of(plain, method, context)[0]
    positive = (shared * normalize(written(plain, method, "a photo of a {}."))).sum(1)
    negative = (shared * own).sum(1)
    logits = SCALE * images_of(method, batch) @ own.T
    contrast = cross_entropy(torch.stack([positive, negative], 1) / 0.5, torch.zeros(3, dtype=torch.long))
    close(method(batch), logits)
    close(
        method.loss(batch), {"cross_entropy": cross_entropy(logits, batch.labels), "contrast": 0.5 * contrast}
    )

    method.local_left.data.zero_()
    close(method(batch), SCALE * images_of(method, batch) @ shared.T)
    close(method.loss(batch)["contrast"], 0.5 * (1 + ((1 - positive) / 0.5).exp()).log().mean())


@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_promptfolio_mixes_unit_features(make, plain, share):
    method, batch = make(f"promptfolio, local_share: {share}")
    mix = (1 - share) * classes_of(plain, method) + share * classes_of(plain, method, method.local_context)
    close(method(batch), SCALE * images_of(method, batch) @ mix[0].T)
    moved = {name: bool(value.any()) for name, value in gradients(method, method.loss(batch)).items()}
    assert moved == {"context": share < 1, "local_context": share > 0}


@pytest.mark.parametrize("name", ["fedpgp", "promptfolio"])
def test_only_the_global_context_travels(lab, no_pages, name):
    run = lab.train(f"method={name}", "federation.rounds=1")
    assert [key for key in run.weights if not key.startswith("client/")] == ["context"]
    assert run.results["communicated_values"] == 2 * 3 * np.prod(run.weights["context"].shape)
