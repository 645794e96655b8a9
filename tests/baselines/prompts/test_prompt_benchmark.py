"""The prompt benchmark's protocols and scenarios, from a config to the results."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import cosine_similarity

from fedmm import registry
from fedmm.assembly.dataset import load_data
from fedmm.assembly.saved_run import SavedRun
from fedmm.config.files import load_config, validate
from fedmm.data.images.transforms import View
from fedmm.data.rows import Picture
from fedmm.encoders.clip.backbone import Backbone
from fedmm.federation.training import LocalTraining
from fedmm.options import build
from fedmm.task import Task
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
NOVEL = ["data.classes=5", "scenario=base_to_novel", "method=kgcoop", "optim.lr=0.5"]


@pytest.fixture
def rounds(monkeypatch):
    """(broadcast tensors, rows, result) for every client's round."""
    seen, plain = [], LocalTraining.run

    def spy(self, broadcast, private, rows, *rest):
        seen.append((broadcast, rows, plain(self, broadcast, private, rows, *rest)))
        return seen[-1][2]

    monkeypatch.setattr(LocalTraining, "run", spy)
    return seen


@pytest.fixture
def offices(lab):
    """Two domains of pictures with no text."""
    rng = np.random.default_rng(0)
    for domain, count in (("web", 10), ("shop", 5)):
        for name in ("red", "blue"):
            (folder := lab.folder / "offices" / domain / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(rng.integers(0, 255, (8, 8, 3), dtype="uint8")).save(folder / f"{number}.png")
    return [
        f"data={{name: domains, root: {lab.folder / 'offices'}}}",
        "federation.clients=2",
        "partition=domain",
    ]


@pytest.mark.parametrize(("name", "millions"), [("promptfl", 2.05), ("fedotp", 4.10), ("cocoop", 100.93)])
def test_flips_communication_costs_at_resnet_50s_widths(lab, name, millions):
    encoders = lab.encoders()
    small = encoders.clip
    wide = replace(small.text, embeddings=torch.zeros(len(small.text.embeddings), 512))
    encoders.clip = Backbone(**vars(small) | {"text": wide, "joint_width": 1024})
    config = load_config(["flip", "data.name=dtd", f"method={name}"])
    method = build("method", config.method, Task(["red", "blue"], encoders))
    sent = sum(value.numel() for key, value in method.trained().items() if not method.is_private(key))
    assert round(2 * config.federation.clients * config.federation.rounds * sent / 1e6, 2) == millions


def test_fedotp_keeps_its_local_prompt_only_when_personalised(lab, rounds):
    shared = lab.train("method=fedotp", output="global").results["communicated_values"]
    assert set(rounds[-1][2].shared) == {"context", "local_context"}
    rounds.clear()
    run = lab.train("method=fedotp", "scenario=personalised")
    assert all(set(broadcast) == set(result.shared) == {"context"} for broadcast, _, result in rounds)
    assert torch.equal(run.weights["client/2/local_context"], rounds[-1][2].private["local_context"])
    assert "client/2/context" not in run.weights  # it is scored with the new global prompt
    assert run.results["communicated_values"] == shared / 2


def test_zero_shot_scores_once_and_encodes_no_training_image(lab):
    run = lab.train("method=zeroshot", "federation.rounds=9")
    assert (run.column("round"), run.column("clients"), run.column("loss"), run.weights) == (
        [1],
        [[]],
        [None],
        {},
    )
    assert (run.results["communicated_values"], run.results["features"]["clip"]["encoded"]) == (0, 6)


def test_promptsrc_is_scored_on_a_gaussian_mean_that_is_never_broadcast(lab, rounds):
    words = ["method={name: promptsrc, image_depth: 0, average_peak: 0.5, average_width: 0.25}"]
    words += ["federation={clients: 1, rounds: 4}", "optim.lr=0.1"]
    run = lab.train(*words)
    aggregates = [result.shared["context"] for *_, result in rounds]
    assert all(torch.equal(rounds[n + 1][0]["context"], aggregates[n]) for n in range(3))
    weights = [math.exp(-((number - 2) ** 2) / 2) for number in (1, 2, 3, 4)]
    mean = sum(weight * each for weight, each in zip(weights, aggregates, strict=True)) / sum(weights)
    torch.testing.assert_close(run.weights["context"], mean.cpu())
    last = lab.train(*words, "method.average_width=0", output="last").weights["context"]
    assert torch.equal(last, aggregates[-1].cpu())


def test_each_half_is_scored_among_its_own_names(lab):
    words = [*NOVEL, "data.test_fraction=0.6"]
    run, data = lab.train(*words), lab.complete(*words).after
    assert {row.label for row in data.train} == {0, 1, 2}
    logits, labels = SavedRun(run.folder).logits(data.test), torch.tensor([row.label for row in data.test])
    base = (logits[labels < 3, :3].argmax(1) == labels[labels < 3]).float().mean().item()
    novel = (logits[labels >= 3, 3:].argmax(1) + 3 == labels[labels >= 3]).float().mean().item()
    assert min(base, novel) > 0
    found = [run.results["metrics"][name] for name in ("base_accuracy", "novel_accuracy", "harmonic_mean")]
    assert found == pytest.approx([base, novel, 2 * base * novel / (base + novel)])
    best = max(metrics["harmonic_mean"] for metrics in run.column("metrics"))
    assert run.results["best_on_test"]["metrics"]["harmonic_mean"] == best


def test_novel_names_have_no_bearing_on_training_or_selection(lab, monkeypatch):
    from fedmm.data.sources import demo

    words = [*NOVEL, "scenario.class_split=sorted", "data.val_fraction=0.25"]
    plain = lab.train(*words, output="plain")
    assert plain.results["classes"] == ["circle", "hexagon", "square", "star", "triangle"]
    monkeypatch.setattr(
        demo, "SHAPES", {name.replace("star", "sun"): each for name, each in demo.SHAPES.items()}
    )
    renamed = lab.train(*words)
    torch.testing.assert_close(renamed.weights, plain.weights, rtol=0, atol=0)
    assert renamed.column("validation") == plain.column("validation")


def test_the_halves_go_by_the_seed_and_keep_each_row_with_its_name(lab):
    def halves(*words):
        data = load_data(lab.config(*NOVEL, *words)).data
        assert all(row.id.startswith(data.class_names[row.label]) for *_, row in data.located_rows())
        return frozenset(data.class_names[:3])

    assert halves("method=cocoop") == halves()
    assert len({halves(f"seed={seed}") for seed in range(4)}) > 1


def test_domains_are_scored_apart_and_weighted_by_their_rows(lab, offices):
    run = lab.train(*offices, "method=vlpt")
    test, by_domain = lab.complete(*offices, "method=vlpt").after.test, run.results["by_domain"]
    hits = SavedRun(run.folder).logits(test).argmax(1) == torch.tensor([row.label for row in test])
    for domain, rows in (("shop", 2), ("web", 4)):
        own = hits[[row.domain == domain for row in test]]
        assert (by_domain[domain]["rows"], by_domain[domain]["accuracy"]) == (rows, own.float().mean().item())
    personal = lab.train(*offices, "method=promptfl", "scenario=personalised", output="personal").results
    assert [client["rows"] for client in personal["by_client"]] == [2, 4]  # each on its own domain


def test_classes_can_be_kept_by_name(lab):
    data = load_data(lab.config("data={classes: null, only: [Gear, square]}")).data
    assert (data.class_names, len(data.train)) == (["square", "gear"], 16)
    assert all(row.id.startswith(data.class_names[row.label]) for *_, row in data.located_rows())
    with pytest.raises(UserError, match="Did you mean 'square'"):
        load_data(lab.config("data.only=[circle, sqare]"))


def test_every_client_gets_its_shots(lab):
    data = load_data(lab.config("data.shots_per_client=2")).data
    assert [Counter(row.label for row in rows) for rows in data.clients] == [{0: 2, 1: 2, 2: 2}] * 3


def test_update_directions_are_cosines_of_the_first_layers_tokens(lab, rounds):
    run = lab.train(
        "method=vlpt", "federation={rounds: 1, directions: true}", "partition=shards", "optim.lr=0.1"
    )
    found = run.rounds[0]["directions"]
    assert found["clients"] == [0, 1, 2]
    for name in ("context", "visual.context"):
        start = rounds[0][0][name].cpu()
        ends = [*(result.shared[name].cpu() for *_, result in rounds), run.weights[name]]
        moves = [(end - start).view(-1, 16)[:16] for end in ends]
        cosines = np.array([[cosine_similarity(a, b, eps=1e-20).mean() for b in moves] for a in moves])
        np.testing.assert_allclose(found["prompts"][name]["to_server"], cosines[:3, 3], atol=1e-4)
        np.testing.assert_allclose(found["prompts"][name]["between"], cosines[:3, :3], atol=1e-4)


@pytest.mark.parametrize("generator", ["diffusion", "retrieval"])
def test_a_prompt_method_trains_on_filled_images(lab, rounds, generator):
    fill = lab.diffusion() if generator == "diffusion" else ["completion.image=retrieval"]
    run = lab.train("method=promptfl", "missing.ratio=0.25", "federation={clients: 1, rounds: 1}", *fill)
    assert run.completion["generated"] == {"image": 3, "text": 0}
    ((_, rows, _),) = rounds
    assert (len(rows), sum(row.gaps() == ["image"] and not row.missing() for row in rows)) == (24, 3)


@pytest.mark.parametrize("model", ["siglip", "open_resnet", "open_vit"])
@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.gpu)])
def test_the_flip_recipe_runs_on_every_backbone(lab, model, precision):
    words = [
        f"encoders={{clip: {lab.tiny[model]}, views: live, augmentation: crop}}",
        "data.rows_per_class=3",
    ]
    run = lab.train(*words, f"method={'proda' if model == 'siglip' else 'fedotp'}", f"precision={precision}")
    assert (run.results["diverged_updates"], set(run.results["models"])) == (0, {"encoders.clip"})
    assert run.results["features"]["clip"]["encoded"] == run.results["rows"]["test"]


def test_training_leaves_a_resnet_and_its_batch_statistics_as_they_were(lab):
    method, batch = lab.method("method=plot", f"encoders={{clip: {lab.tiny['open_resnet']}, views: live}}")
    tower = method.clip.vision.tower
    before = {name: value.clone() for name, value in tower.state_dict().items()}
    method.backward(method.train().loss(batch))
    method.clip.vision(torch.randn(2, 3, 64, 64, device=batch.labels.device), True)
    torch.testing.assert_close(tower.state_dict(), before, rtol=0, atol=0)
    assert all(value.grad is None for value in tower.parameters())


@pytest.mark.parametrize("name", ["cocoop", "fedotp", "proda", "prograd", "promptsrc"])
def test_bf16_takes_nearly_the_same_step(lab, name):
    method, batch = lab.method(f"method={name}", "data.rows_per_class=3")
    steps = []
    for mixed in (False, True):
        with torch.autocast(batch.labels.device.type, torch.bfloat16, enabled=mixed):
            losses = {term: loss.float() for term, loss in method.loss(batch).items()}
            logits = method(batch)
        assert not torch.equal(logits, logits.bfloat16().float())  # or close classes would tie
        method.zero_grad()
        method.backward(losses)
        steps.append(method.context.grad.flatten())
    assert 0.9 < cosine_similarity(*steps, dim=0) < 1


def test_what_cannot_work_is_refused(lab, offices):
    for words, message in (
        (["data.classes=4", "scenario=base_to_novel"], "fedmvp knows only the classes that it trains on"),
        (["method=promptfl", "scenario=base_to_novel"], "two classes in each half"),
        (["federation.directions=true"], "fedmvp has none"),
        (offices, "fedmvp reads texts, and the dataset domains has none"),
        ([*offices, "method=promptfl", "missing.ratio=0.5"], "no modality to spare"),
        (["method={name: zeroshot, template: a bird}"], "a text with {} for the class name"),
    ):
        with pytest.raises(UserError, match=message):
            lab.train(*words)


def test_the_flip_presets_state_their_settings_for_any_method_and_dataset():
    config = load_config(["flip-partial", "method=kgcoop", "data.name=caltech101"])
    assert (config.method.anchor_weight, config.data.shots, config.federation.clients) == (1, 16, 100)
    assert load_config(["flip", "data.name=dtd", "method={name: plot, prompts: 2}"]).method.prompts == 2
    assert validate({"method": "kgcoop"}).method.anchor_weight == 8
    assert load_config(["study-combined"]).partition.model_dump(exclude={"min_rows"}) == {
        "name": "domain",
        "alpha": 0.1,
    }
    with pytest.raises(UserError, match="Did you mean 'plot'"):
        load_config(["flip", "data.name=dtd", "per_method.plott.prompts=1"])


def test_flips_released_schedule_is_one_step_of_torchs_recursive_cosine():
    schedule = registry.find("schedule", "near_constant")(None)
    for done in (1, 25, 40, 49):
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50)
        scheduler.last_epoch = done - 1
        optimizer.step()
        scheduler.step()
        assert schedule.factor(done + 1, 50) == pytest.approx(scheduler.get_last_lr()[0])
    assert schedule.factor(1, 50) == 1


@pytest.mark.parametrize(("augmentation", "least", "most"), [("crop", 0.63, 0.66), ("resized_crop", 0.07, 1)])
def test_crops_keep_their_share_of_the_picture_and_flip_half_the_time(augmentation, least, most):
    ramps = np.stack(np.broadcast_arrays(np.arange(200)[None], np.arange(150)[:, None], 0), -1)
    picture = Picture.from_image("", Image.fromarray(ramps.astype("uint8")))
    views = [View(picture, number, True, augmentation) for number in range(1, 61)]
    spans = np.array([np.subtract(*np.array(view.render(), float)[[-1, 0], [-1, 0], :2]) for view in views])
    shares = np.abs(spans.prod(1)) / (200 * 150)
    assert least <= shares.min() <= shares.max() <= most
    assert 15 < (spans[:, 0] < 0).sum() < 45
    assert views[0].key != View(picture, 1).key
    assert View(picture, 0, True, augmentation).key == View(picture).key
