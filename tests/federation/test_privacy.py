import re
import shutil
from collections import Counter
from dataclasses import replace
from math import exp, sqrt

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import kstest, norm
from sklearn.metrics import f1_score, precision_recall_curve
from surveys import noisy_survey, save, survey, words_for
from torch.nn.functional import normalize

from fedmm import registry
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.simulating import simulate
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.baselines.multimodal import gaussian_private
from fedmm.baselines.multimodal.cuts import best_thresholds
from fedmm.baselines.multimodal.private_sums import Block, PrivateSums, Rows
from fedmm.federation.messages import Update
from fedmm.federation.privacy import stages
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.privacy.noise import Noise
from fedmm.federation.privacy.settings import Privacy
from fedmm.method import RoundContext
from fedmm.utils import storage
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
BY_ROW, BY_CLIENT = (
    ["method=gaussian", "privacy.epsilon=3"],
    ["method=linear", "privacy={epsilon: 3, unit: client, clip: 0.1}"],
)


def exact_epsilon(multiplier, releases, delta):
    """Balle and Wang's condition for the Gaussian mechanism (ICML 2018, Theorem 8)."""
    shift = sqrt(releases) / multiplier
    return brentq(
        lambda e: norm.cdf(shift / 2 - e / shift) - exp(e) * norm.cdf(-shift / 2 - e / shift) - delta, 0, 200
    )


@pytest.mark.parametrize(("epsilon", "delta", "releases"), [(1, 1e-5, 1), (8, 1e-5, 50), (0.1, 1e-8, 3)])
def test_the_stated_epsilon_is_the_exact_one_or_a_hair_above(epsilon, delta, releases):
    stated = Guarantee(Privacy(epsilon=epsilon, delta=delta), releases).describe()
    exact = exact_epsilon(stated["noise_multiplier"], releases, delta)
    assert 0.995 * epsilon < exact <= stated["epsilon"] <= epsilon


def test_noise_is_normal_and_repeats_only_for_its_key_and_purpose():
    zeros, noise = torch.zeros(20_000), Noise(b"fixed")
    draws = noise.added_to(zeros, 2, 1, "a")
    assert kstest(draws, "norm", (0, 2)).pvalue > 0.01
    assert draws.equal(noise.added_to(zeros, 2, 1, "a"))
    for other in (noise.added_to(zeros, 2, 2, "a"), Noise().added_to(zeros, 2, 1, "a")):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.05


def parts_of(lab, *words):
    config, encoders = lab.config(*words), lab.encoders(*words)
    loaded = load_data(config)
    task = task_for(config, loaded, encoders)
    method, completed = method_to_train(config, task), complete_data(config, loaded, encoders)
    server, simulation = simulate(config, task, method, completed)
    return server, simulation, next(server.rounds_left())


def all_that_is_sent(update):
    """As one vector, and what is no tensor."""
    tensors = update.tensors | update.sums
    rest = replace(update, tensors=[*update.tensors], sums=[*update.sums])
    return torch.cat([value.double().flatten() for value in tensors.values()]), rest


def sensitivities(client, broadcast, context, neighbours, monkeypatch):
    """Of the preview, and of the message given one answer to the preview. Nothing else in it may differ."""
    previewed, answers, plain = [], [], stages.RowPrivacy.preview

    def preview(stage, sums, context):
        previewed.append(torch.cat([value.flatten() for value in sums.values()]))
        answers.append(answers[0] if answers else plain(stage, sums, context))
        return answers[0]

    moves = []
    with monkeypatch.context() as patch:
        patch.setattr(stages.RowPrivacy, "preview", preview)
        for one, other in neighbours:
            (first, rest), (second, same) = (
                all_that_is_sent(replace(client, rows=rows).fit(broadcast, context)) for rows in (one, other)
            )
            assert rest == same
            moves.append([(previewed[-2] - previewed[-1]).norm(), (first - second).norm()])
    return torch.tensor(moves).amax(0).tolist()


@pytest.mark.parametrize("unit", ["row", "group"])
@pytest.mark.parametrize("separator", ["null", "|"])
def test_one_row_or_group_moves_each_step_by_at_most_one_but_only_if_it_is_weighed(
    lab, monkeypatch, colour_clip, separator, unit
):
    records = [
        each | {"patient": f"p{n // 12} {n % 3}"} for n, each in enumerate(noisy_survey(lab.folder, 36))
    ]
    records[0]["label"] = "red|green|blue" if separator == "|" else "red"
    records[1]["text"], records[2]["image"] = "", ""
    words = [
        *words_for(save(lab.folder / "rows.csv", records)),
        f"encoders={{image: [{lab.tiny['vit']}, {colour_clip}], text: [{lab.tiny['bert']}, {colour_clip}]}}",
        "federation.clients=1",
        "partition=iid",
        f"data.label_separator={separator}",
        "data.columns.group=patient" if unit == "group" else "data.columns.ignore=patient",
    ]
    server, simulation, context = parts_of(lab, *words, *BY_ROW, "privacy.noise=server")
    rows = (client := simulation.clients[0]).rows
    assert lab.config(*words, *BY_ROW).privacy.unit == unit
    if unit == "group":
        groups = {row.group for row in rows}
        neighbours = [(rows, [row for row in rows if row.group != group]) for group in groups]
        assert len(groups) < len(rows) / 3
    else:
        neighbours = [(rows, [each for each in rows if each is not row]) for row in rows]
        neighbours += [([row], [row, other]) for row in rows if row.gaps() for other in rows[3:6]]
    found = sensitivities(client, server.broadcast, context, neighbours, monkeypatch)
    assert all(0.5 < each <= 1 + 1e-6 for each in found)
    monkeypatch.setattr(PrivateSums, "_weights", lambda _, rows: rows.present)
    assert min(sensitivities(client, server.broadcast, context, neighbours, monkeypatch)) > 1.1


@given(st.integers(0, 10**6), st.sampled_from([0, 0.1, 30]), st.integers(1, 5))
def test_any_group_moves_each_step_by_at_most_one_whatever_the_preview_answered(seed, noise, size):
    draw = torch.Generator().manual_seed(seed)

    def units(count, width):
        return normalize(torch.randn(count, width, generator=draw, dtype=torch.float64))

    blocks = [Block(slice(0, 2), 0.8), Block(slice(2, 5), 0.6, units(3, 3))]
    sums = PrivateSums(
        4,
        {"image": blocks, "text": blocks},
        {"image": 1, "text": 0.5},
        [[["image", "text"]], [["image"], ["text"]]][seed % 2],
    )
    has = torch.randint(1, 4, (size,), generator=draw)
    members = (torch.rand(size, 4, generator=draw) < 0.3).double()
    members[:, seed % 4] = 1
    group = Rows(
        {each: torch.cat([units(size, 2), units(size, 3)], 1) for each in sums.blocks},
        {"image": (has % 2).double(), "text": (has // 2).double()},
        members,
        torch.full((size,), size).double(),
    )

    def length(tensors):
        return torch.cat([value.flatten() for name, value in tensors.items() if "preview" not in name]).norm()

    def preview(exact):
        assert length(exact) <= 1 + 1e-9
        noised = {name: own + noise * torch.randn(own.shape, generator=draw) for name, own in exact.items()}
        return noised | {"noise_variance": torch.tensor(noise**2)}

    assert length(sums.of(lambda: [group], preview)) <= 1 + 1e-9


def test_one_clients_rows_move_its_update_by_at_most_the_clip_but_only_if_it_is_clipped(lab, monkeypatch):
    server, simulation, context = parts_of(
        lab, *BY_CLIENT, "missing={ratio: 0.5, dropout: 0.5}", "optim.lr=1"
    )
    client, start = simulation.clients[0], torch.cat([value.flatten() for value in server.broadcast.values()])
    tables = [client.rows, client.rows[:1], simulation.clients[1].rows]

    def longest(context=context):
        sent = [
            all_that_is_sent(replace(client, rows=rows).fit(server.broadcast, context)) for rows in tables
        ]
        assert all(rest == sent[0][1] for _, rest in sent) and not sent[0][1].diverged
        return max((vector - start).norm().item() for vector, _ in sent)

    assert longest() == pytest.approx(0.1, rel=1e-5)
    assert longest(replace(context, lr=torch.inf)) == 0
    monkeypatch.setattr(stages, "shrinkage", lambda length, most: 1)
    assert longest() > 0.3


@pytest.mark.parametrize("noise", ["server", "clients"])
def test_the_noise_on_the_model_is_as_stated_and_the_count_is_of_the_rounds_that_happened(lab, noise):
    settings = [
        "method=toys:Linear",
        "data.classes=6",
        "optim={optimizer: sgd, lr: 1.0e-12}",
        "federation={clients: 4, rounds: 6, participation: 0.5}",
    ]
    start = lab.train(*settings, output="plain").weights
    run = lab.train(*settings, f"privacy={{epsilon: 3, unit: client, clip: 0.1, noise: {noise}}}")
    stated, turns = (
        run.results["privacy"],
        Counter(each for clients in run.column("clients") for each in clients),
    )
    assert stated["releases"] == max(turns.values()) < 6
    assert exact_epsilon(stated["noise_multiplier"], stated["releases"], 1e-5) == pytest.approx(
        stated["epsilon"], rel=0.005
    )
    moved = torch.cat([(run.weights[name] - start[name]).flatten() for name in start])
    expected = stated["noise_multiplier"] * 0.1 * sqrt(6) / (2 if noise == "server" else sqrt(2))
    assert moved.std().item() == pytest.approx(expected, rel=5 / sqrt(2 * len(moved)))
    assert run.column("loss") == [None] * 6 and run.results["labels_by_client"] is None


@pytest.mark.parametrize(("noise", "copies"), [("server", 1), ("clients", 3)])
def test_the_noise_on_both_steps_is_as_stated_and_together_they_spend_epsilon(
    lab, monkeypatch, noise, copies
):
    seen, plain = [], gaussian_private.PrivateGaussian.server_update
    monkeypatch.setattr(
        gaussian_private.PrivateGaussian,
        "server_update",
        lambda *given: seen.append(given[2]) or plain(*given),
    )
    # Otherwise the second step's sums would differ with the first's noise.
    monkeypatch.setattr(
        PrivateSums, "_weights", lambda _, rows: dict.fromkeys(rows.present, 0 * rows.group_sizes)
    )
    for name in "ab":
        run = lab.train(
            *BY_ROW, "data={classes: 6, val_fraction: 0.2}", f"privacy.noise={noise}", output=name
        )
    variances = seen[0]["preview/noise_variance"].item(), seen[0]["noise_variance"].item()
    cost = 3 / variances[0] + copies / variances[1]
    assert exact_epsilon(cost**-0.5, 1, 1e-5) == pytest.approx(run.results["privacy"]["epsilon"], rel=0.005)
    assert run.results["calibration"] is None

    previewed = [name for name in seen[0] if re.fullmatch(r"preview/\w+/(size|total|counts)", name)]
    summed = [name for name in seen[0] if name.startswith(("image/", "text/"))]
    for names, variance in zip((previewed, summed), variances, strict=True):
        apart = torch.cat([(seen[0][name] - seen[1][name]).flatten() for name in names])
        assert apart.count_nonzero() == len(apart)  # the seed is the same
        assert apart.std().item() == pytest.approx(sqrt(2 * variance), rel=5 / sqrt(2 * len(apart)))


@pytest.mark.parametrize("spent", [0, 1.5])
@pytest.mark.parametrize("sites", [3, 7])
def test_shared_noise_is_enough_without_one_sites_part_even_for_a_site_that_has_spent_more(sites, spent):
    fresh = Guarantee(Privacy(epsilon=8), 1, masked_sites=sites)
    zeros, context = Update(0, 1, {}, sums={"x": torch.zeros(20_000).double()}), RoundContext(1, 1, 0, 0)
    total = 0
    for client, own in enumerate([replace(fresh, spent=spent), *[fresh] * (sites - 2)]):
        stage = stages.RowPrivacy(own, Noise(b"fixed"))
        total += stage.on_client(zeros, {}, replace(context, client=client)).sums["x"]
    assert exact_epsilon((spent + 1 / total.var().item()) ** -0.5, 1, 1e-5) == pytest.approx(8, rel=0.02)


def test_when_the_noise_drowns_the_sums_the_class_names_still_answer(lab, colour_clip):
    table = save(lab.folder / "rows.csv", [each | {"text": ""} for each in survey(lab.folder, 45)])
    words = [*words_for(table), "data.columns.text=null", "method=gaussian", "privacy.epsilon=0.1"]
    run = lab.train(*words, f"encoders.image=[{lab.tiny['vit']}, {colour_clip}]")
    assert run.results["metrics"]["accuracy"] == 1


def test_a_threshold_has_the_best_f1_on_drawn_rows():
    shares, separation = torch.tensor([0.03, 0.2, 0.5]).double(), torch.tensor([2.0, 6, 1]).double()
    cuts, rng = best_thresholds(shares.logit(), shares, separation), np.random.default_rng(0)
    for share, apart, cut in zip(shares.tolist(), separation.tolist(), cuts.tolist(), strict=True):
        has = rng.random(200_000) < share
        values = rng.normal(has * sqrt(apart))
        chances = share * norm.pdf(values, sqrt(apart))
        chances /= chances + (1 - share) * norm.pdf(values)
        precision, recall, _ = precision_recall_curve(has, chances)
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        assert f1_score(has, chances > cut) == pytest.approx(best, abs=0.005)


def test_with_little_noise_the_model_learns(lab):
    run = lab.train(
        "data={name: toys:Colours, rows_per_class: 60}",
        "method=gaussian",
        "missing.ratio=0.5",
        "privacy.epsilon=30",
    )
    assert run.results["metrics"]["accuracy"] > 0.9


def test_a_round_that_is_resumed_draws_the_noise_that_it_drew(lab):
    lab.interrupt(BY_CLIENT, write=2)
    shutil.copytree(lab.folder / "run", lab.folder / "copy")
    torch.testing.assert_close(
        *(lab.train(*BY_CLIENT, output=name).weights for name in ("run", "copy")), rtol=0, atol=0
    )
    assert not (lab.folder / "run/.noise-key").exists()


def test_a_release_with_a_new_option_resumes_with_the_same_noise(lab, monkeypatch):
    lab.interrupt(BY_CLIENT, write=2)
    shutil.copytree(lab.folder / "run", lab.folder / "copy")
    before, linear = lab.train(*BY_CLIENT).weights, registry.find("method", "linear")

    class Later(linear.Options):
        new_option: bool = True

    monkeypatch.setattr(linear, "Options", Later)
    after = lab.train(*BY_CLIENT, output="copy")
    assert after.results["method_options"]["new_option"]
    torch.testing.assert_close(after.weights, before, rtol=0, atol=0)


def test_a_run_that_starts_again_with_other_settings_draws_other_noise(lab):
    keys = set()
    for rate in (0.1, 0.2):
        lab.interrupt([*BY_CLIENT, f"optim.lr={rate}"], write=1)
        keys.add(storage.read_json(lab.folder / "run/.noise-key")["key"])
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([*BY_ROW, "aggregator=cka"], "weighs each client"),
        ([*BY_ROW, "completion.text=retrieval"], "from others"),
        ([*BY_ROW, "completion.text={name: toys:Scribe, log: x}"], "from others"),
        ([*BY_ROW, "method=linear"], "does not bound"),
        ([*BY_CLIENT, "method=gaussian"], "sends sums"),
        ([*BY_CLIENT, "method=pmcmfl"], "sends sums"),
        ([*BY_CLIENT, "aggregator=toys:Streaming"], "a plug-in"),
        ([*BY_CLIENT, "aggregator=centralised"], "pools the rows"),
        ([*BY_CLIENT, "optim.class_weights=balanced"], "label counts"),
        ([*BY_CLIENT, "method=promptfl", "federation.directions=true"], "logs each client"),
        ([*BY_ROW, "privacy.unit=group"], "needs data.columns.group"),
        (["privacy.unit=client"], "without an epsilon"),
    ],
)
def test_what_would_void_the_guarantee_is_refused(lab, words, cause):
    with pytest.raises(UserError, match=cause):
        lab.train(*words)
