"""`fedmm compare TABLE`: its mean, its verdicts, and its row for what real sites get by default."""

from statistics import stdev

import numpy as np
import pandas
import pytest
from consortium import command
from lab import StoredRun
from scipy.stats import t
from surveys import noisy_survey, save

from fedmm.evaluation.intervals import Estimate
from fedmm.reporting.suites.joining import SiteScores
from fedmm.suites.checks import check_suite
from fedmm.suites.definition import load_suite

pytestmark = pytest.mark.usefixtures("no_pages", "no_figures")
DEFAULT = "real sites by default"


@pytest.fixture
def words(lab, tiny):
    """Oslo has no texts."""
    records = noisy_survey(lab.folder, 54)
    records = [each | {"text": ""} if each["client"] == "Oslo" else each for each in records]
    return [
        str(save(lab.folder / "rows.csv", records)),
        f"encoders={{image: {tiny['vit']}, text: {tiny['bert']}}}",
        f"cache_dir={lab.folder / 'cache'}",
        f"output={lab.folder / 'suite'}",
        "trackers=[]",
    ]


def test_a_folder_without_the_row_is_reported_and_then_gains_it(lab, words):
    folder = lab.folder / "suite"
    command("compare", *words, "grid.training=[alone, federated, pooled]")
    assert "By joining, " in command("report", folder)
    before, exact = pandas.read_csv(folder / "joining.csv"), StoredRun(folder / "training=federated")
    assert "default" not in before and exact.results["privacy"] is None

    assert "4 runs" in (output := command("compare", *words)) and "1 still to finish" in output
    sites = pandas.read_csv(folder / "joining.csv")
    pandas.testing.assert_frame_equal(sites[before.columns], before)
    private = StoredRun(folder / "training=real+sites+by+default").results
    assert (private["config"]["privacy"]["epsilon"], private["privacy"]["noise"]) == (8, "clients")
    page = (folder / "report.html").read_text()
    assert "By joining with exact sums" in page and "real sites each add noise (privacy.epsilon=8)" in page
    for site in sites.itertuples():
        assert site.default == pytest.approx(private["by_site"][site.site]["accuracy"])
        assert site.default_gain == pytest.approx(site.default - site.alone)
        assert f"{100 * site.default_gain:+.1f} ± {100 * site.default_margin:.1f}" in page


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("method=linear", "under gaussian, not linear"),
        ("aggregator=cka", "weighs each client"),
        ("completion.text=retrieval", "may fill one row from others"),
        ("completion.text=drop", "no row to train on"),
        ("privacy.epsilon=2", "privacy is already set"),
        ("privacy.min_rows=2", "privacy is already set"),
    ],
)
def test_the_row_is_left_out_with_one_line_on_why(words, capsys, change, reason):
    suite, trainings = check_suite(load_suite([*words, change, "grid.seed=[0, 1]"]))
    assert {cell.labels["training"] for cell in suite.cells} == {"alone", "federated", "pooled"}
    assert sum(map(len, trainings)) == 6
    (line,) = [line for line in capsys.readouterr().out.splitlines() if DEFAULT in line]
    assert reason in line


def test_an_aggregator_or_an_epsilon_is_for_the_federated_rows(words):
    def rows(*changes):
        cells = load_suite([*words, *changes]).cells
        return [(each.config.aggregator.name, each.config.privacy.epsilon) for each in cells]

    alone, pooled = ("local", None), ("centralised", None)
    assert rows("aggregator=fedprox") == [alone, ("fedprox", None), ("fedprox", 8), pooled]
    assert rows("privacy.epsilon=2") == [alone, ("fedavg", 2), pooled]


def test_the_mean_is_the_one_that_train_gives_and_each_margin_allows_for_the_sites(lab, words):
    """Oslo has most of the test rows, and the fewest training rows."""
    records = noisy_survey(lab.folder, 54)
    save(lab.folder / "rows.csv", [each | {"client": "Oslo"} for each in records[-12:]] + records[:-12])
    command("train", *words, f"output={lab.folder / 'run'}")
    said = " ".join(command("compare", *words, "grid.training=[alone, federated]").split())
    compared = StoredRun(lab.folder / "suite/training=federated").results["metrics"]
    assert compared == pytest.approx(StoredRun(lab.folder / "run").results["metrics"])
    assert compared["accuracy"] < 1 and "counts once" in said and "there being 3 sites" in said


def test_a_folder_from_when_sites_counted_by_size_goes_on_so(lab, words):
    (run := lab.folder / "suite/training=alone").mkdir(parents=True)
    (run / "config.yaml").write_text("scenario: {name: personalised, model: adapted}")
    assert {cell.config.scenario.site_weights for cell in load_suite(words).cells} == {"training_rows"}


def test_of_many_sites_that_gain_nothing_hardly_ever_is_one_named():
    def estimate(right):
        shifts = (right.sum() - right) / (len(right) - 1) - right.mean()
        return Estimate(right.mean(), len(right), dict(enumerate(shifts)))

    def gain(rows, among):
        return SiteScores("any", {"alone": estimate(rows[0]), "federated": estimate(rows[1])}, among).gain()

    trials = (np.random.default_rng(0).random((40, 20, 2, 60)) < 0.6).astype(float)
    named = [
        sum(any(gain(own, n).verdict != "unclear" for own in sites) for sites in trials) for n in (1, 20)
    ]
    assert named[0] > 15 and named[1] <= 4
    alone, joined = rows = trials[0, 0]
    error = (stdev(joined - alone) ** 2 / 60 + 1 / 60**2) ** 0.5
    assert gain(rows, 20).margin == pytest.approx(t.ppf(1 - 0.05 / 20 / 2, 59) * error)
