"""FED-PRIME, FedMultimodal and PmcmFL, against their definitions written out a row at a time."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
import transformers
from torch.distributions import Normal
from torch.nn.functional import cosine_similarity, cross_entropy, layer_norm

from fedmm.baselines.multimodal import prompt_matching
from fedmm.baselines.multimodal.prompt_matching import Centres, match_prompts
from fedmm.method import LocalWork, RoundContext
from fedmm.utils.hashing import torch_seeded

GAPS = "missing.ratio=0.6"
close = torch.testing.assert_close


def rows_of(batch):
    return [batch.select(slice(number, number + 1)) for number in range(len(batch))]


def test_fedmultimodal_pools_only_what_is_present(lab):
    method, batch = lab.method("method=fedmultimodal", GAPS, rows=12)
    assert not batch.has_image.all() and not batch.has_text.all()
    for row, ours in zip(rows_of(batch), method(batch), strict=True):
        text, items = row[method.text], []
        if row.has_image:
            items += method.image_mlp(row[method.image].summary)
        if row.has_text:
            items += method.gru(text.tokens[text.mask])[0]
        items = torch.stack(items)
        sums = [(method.scorer(items)[:, head].softmax(0)[:, None] * items).sum(0) for head in range(6)]
        close(ours, method.classifier(torch.cat(sums)))


@pytest.fixture
def pmcmfl(lab):
    method, batch = lab.method("method={name: pmcmfl, width: 8, matches: 2}", "data.classes=4", GAPS, rows=16)
    with torch.no_grad(), torch_seeded(0):
        for prototypes in method.prototypes.values():
            prototypes[:3] = torch.randn(3, 8)  # the fourth class has none yet
    return method, batch


def test_pmcmfl_fills_a_gap_by_matching_and_contrasts_with_every_known_class(pmcmfl):
    (method, batch), contrasts = pmcmfl, []
    for row, ours in zip(rows_of(batch), method(batch), strict=True):
        own = {each.modality: method.embed[each.modality](row[each].summary)[0] for each in method.inputs}
        for gap, other in (("image", "text"), ("text", "image")):
            if not row.present[gap]:
                cosines = cosine_similarity(own[other][None], method.prototypes[other][:3])
                best = cosines.argsort(descending=True)[:2]
                own[gap] = (cosines[best] / 0.07).softmax(0) @ method.prototypes[gap][best]
        fused = method.fuse(torch.cat([own["image"], own["text"]])).tanh()
        close(ours, method.head(fused))
        scores = cosine_similarity(fused[None], method.prototypes["fused"][:3]) / 0.07
        contrasts.append(cross_entropy(scores[None], row.labels) if row.labels < 3 else torch.zeros(()))
    close(method.loss(batch)["contrast"], 0.01 * torch.stack(contrasts).mean())
    close(method.train()(replace(batch, labels=batch.labels.roll(1))), method(batch))  # no label fills a gap


def test_pmcmfls_prototypes_are_the_pooled_class_means(pmcmfl):
    (method, batch), context = pmcmfl, RoundContext(1, 1, 0.1, 0)
    batch = batch.select(batch.labels != 1)
    parts = batch.select(slice(3)), batch.select(slice(3, None))
    sent = [method.client_update(LocalWork(context, [], 0, list, [part].__iter__, None)) for part in parts]
    sums = {name: sent[0][name] + sent[1][name] for name in sent[0] if "/" in name}
    prototypes = method.server_update(dict(method.trained()), sums, context)
    shown = {"image": batch.has_image, "text": batch.has_text, "fused": batch.has_image & batch.has_text}
    for kind, vectors in method.vectors(batch).items():
        for label in range(4):
            own = vectors[shown[kind] & (batch.labels == label)]
            close(
                prototypes[f"prototypes.{kind}"][label],
                own.mean(0) if len(own) else method.prototypes[kind][label],
            )


@pytest.mark.parametrize("backbone", ["vilt", "clip"])
def test_fedprime_picks_for_each_row_and_pulls_its_picks_closer(lab, backbone):
    method, batch = lab.method(f"method={{name: fedprime, backbone: {backbone}, pool: 6, picks: 2}}", GAPS)
    distances, used = [], set()
    for row, ours in zip(rows_of(batch), method(batch), strict=True):
        image, text, in_text = embedded = method.backbone.embed(row)
        peaks = image[0].amax(0), text[in_text].amax(0)
        peak, prompts = torch.cat(peaks) if backbone == "clip" else torch.stack(peaks).amax(0), []
        for name in ("intra", "inter"):
            cosines = cosine_similarity(method.queries[name](peak)[None], method.pools[name][:6])
            best = cosines.argsort(descending=True)[:2]
            prompts.append(method.pools[name][best])
            distances.append((1 - cosines[best]).sum())
        used |= set(best.tolist())
        close(
            ours,
            method.head(method.backbone.read(embedded, torch.cat(prompts)[None, None]))[0],
            rtol=1e-4,
            atol=1e-4,
        )
    close(method.loss(batch)["pull"], 0.01 * sum(distances) / len(batch))

    def train():
        for row in rows_of(batch):  # the record covers every batch of the round
            method.train().loss(row)

    sent = method.client_update(LocalWork(RoundContext(1, 1, 0.1, 0, client=3), [], 0, train, None, None))
    assert set(sent["used"].nonzero()[:, 0].tolist()) == used and "queries.inter.weight" in sent


def test_a_prompted_clip_is_transformers_with_the_prompts_spliced_in(lab):
    method, batch = lab.method("method={name: fedprime, backbone: clip}", rows=3)
    backbone, plain = method.backbone, transformers.CLIPModel.from_pretrained(lab.tiny["clip"])
    prompts = torch.randn(3, 1, 1, backbone.width, generator=torch.Generator().manual_seed(0))
    for row, prompt, ours in zip(
        rows_of(batch), prompts, backbone.read(backbone.embed(batch), prompts), strict=True
    ):
        for_image, for_text = prompt.split([backbone.vision.width, backbone.text.width], -1)
        vision, text, (ids, mask) = plain.vision_model, plain.text_model, row[backbone.tokens]
        patches = torch.cat([vision.pre_layrnorm(vision.embeddings(row[backbone.pixels])), for_image], 1)
        words = text.embeddings(ids[mask][None])
        words = torch.cat([words[:, :1], for_text, words[:, 1:]], 1)
        causal = torch.full([words.shape[1]] * 2, -torch.inf).triu(1)[None, None]
        towers = (
            plain.visual_projection(vision.post_layernorm(vision.encoder(patches).last_hidden_state[0, 0])),
            plain.text_projection(
                text.final_layer_norm(text.encoder(words, causal).last_hidden_state[0, -1])
            ),
        )
        close(ours, torch.cat([layer_norm(each, each.shape) for each in towers]), rtol=1e-3, atol=1e-3)


def test_a_centres_score_is_its_log_density_and_popularity():
    with torch_seeded(0):
        centres, prompts = Centres(torch.randn(4, 6)), torch.randn(3, 6)
    normal = Normal(centres.means, centres.deviation(centres.means).sigmoid())
    expected = normal.log_prob(prompts[:, None]).sum(-1) + centres.popularity(centres.means).sigmoid().log().T
    close(centres(prompts) - 3 * torch.tensor(2 * torch.pi).log(), expected)


def test_matching_takes_the_best_one_to_one_assignment(monkeypatch):
    monkeypatch.setattr(prompt_matching, "RATE", 0)
    with torch_seeded(1):
        prompts = torch.randn(3, 6) * 3 + torch.randn(2, 3, 6) / 100
        prompts[1] = prompts[1].flip(0)  # the same three, in other places
    with torch_seeded(0):
        matched = match_prompts(prompts)
    with torch_seeded(0):
        centres = Centres(prompts.flatten(0, 1))
    best = {
        place
        for scores in map(centres, prompts)
        for place in max(permutations(range(6), 3), key=lambda places: scores[range(3), places].sum().item())
    }
    assert sorted(matched.tolist()) == sorted(prompts.flatten(0, 1)[list(best)].tolist()) and len(best) < 6


def test_fedprimes_pool_changes_its_size_within_its_limit(lab, no_pages):
    run = lab.train(
        "method={name: fedprime, pool: 4, picks: 2, max_pool: 5}", "optim.lr=0.5", "scenario=personalised"
    )
    assert "client/0/pools.inter" in run.weights  # a client's own model has the pool that it trained
    is_held = run.weights["pools.inter"].any(1).tolist()
    assert len(is_held) == 5 and is_held == sorted(is_held, reverse=True) and sum(is_held) >= 2
