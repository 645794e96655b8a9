"""An estimate against the real run, on a clock that only work moves."""

import re
from collections import Counter

import pytest
import torch
from toys import Scribe
from typer.testing import CliRunner

from fedmm import experiment
from fedmm.assembly.dataset import load_data
from fedmm.cli import app
from fedmm.encoders.clip.paired import PairedImages, PairedTexts
from fedmm.encoders.image import ImageFeatures
from fedmm.encoders.text import TextFeatures
from fedmm.estimating.estimator import estimating
from fedmm.estimating.meter import Meter
from fedmm.estimating.rounds import PAGES_BYTES, ROUND_BYTES
from fedmm.estimating.trial import Trial
from fedmm.evaluation.evaluator import Evaluator
from fedmm.federation.optim import Stepper
from fedmm.federation.server import Server
from fedmm.federation.training import LocalTraining
from fedmm.suites.checks import check_suite
from fedmm.suites.definition import load_suite
from fedmm.suites.estimates import estimate_groups

pytestmark = pytest.mark.usefixtures("no_pages")
SMALL = ("data={name: toys:Colours, rows_per_class: 8}", "speed.together=1")
LINEAR = (*SMALL, "method=linear")


class Work:
    """The seconds that each stage has been charged. Their sum is the time."""

    def __init__(self, monkeypatch):
        self.seconds, self.steps, self.monkeypatch = Counter(), 0, monkeypatch
        self.charge("Encoding", ImageFeatures, "encode", lambda _, items: 3 * len(items))
        self.charge("Encoding", TextFeatures, "encode", lambda _, items: 2 * len(items))
        self.charge("Training", Stepper, "step", self._step)
        self.charge("Training", LocalTraining, "run", self._client)
        self.charge("Training", Server, "step", lambda _, total, __: 11 if total.logs else 0)
        self.charge("Scoring", Evaluator, "_logits", lambda _, batch, __: len(batch))

    def charge(self, stage, owner, name, price):
        plain = getattr(owner, name)

        def charged(*arguments):
            self.seconds[stage] += price(*arguments)
            return plain(*arguments)

        self.monkeypatch.setattr(owner, name, charged)

    def _step(self, stepper, batches, _):
        self.steps += 1
        stage = 10 if getattr(stepper.method, "aligning", False) else 1
        return stage * sum(5 + len(batch) for batch in batches)

    def _client(self, training, broadcast, private, rows, context):
        return 7 if training.method.takes_steps else 7 + (1 + context.exchange) * len(rows)

    def estimate(self, config):
        dataset = load_data(config)
        with estimating(self.seconds.total) as estimator:
            estimate = estimator.estimate([[config]], lambda _: dataset)
        self.seconds.clear()
        self.steps = 0
        return estimate

    def assert_was(self, estimate):
        assert not estimate.findings
        expected = {stage: estimate.of(stage).seconds for stage in self.seconds}
        assert expected == pytest.approx(dict(self.seconds))
        assert estimate.seconds == pytest.approx(self.seconds.total())


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


def stored(lab):
    return [path for kind in ("features", "fills") for path in (lab.folder / "cache" / kind).rglob("*.*")]


PARTIAL = ("federation={rounds: 3, participation: 0.67, local_epochs: 2, score_every: 2}",)
CASES = {
    "short batches": (*LINEAR, *PARTIAL, "optim.accumulation=2", "data.val_fraction=0.2"),
    "two stages": (*SMALL, "method=fedclip", "federation={rounds: 3, clients: 1}", "optim.batch_size=12"),
}
SLOW_CASES = {
    "own models": (*LINEAR, *PARTIAL, "aggregator=local"),
    "closed form": (*SMALL, "method={name: gaussian, calibration: rows}"),
    "retrieval": (*SMALL, "missing.ratio=0.4", "completion.image=retrieval", "federation.clients=1"),
    "centralised": (*LINEAR, "aggregator=centralised"),
    "personalised": (*LINEAR, "scenario=personalised"),
    "probe": (*SMALL, "aggregator=cka", "encoders.views=2"),
    "prompts": ("data.classes=4", "speed.together=1", "method=promptfl", "scenario=base_to_novel"),
    "untrained": (*SMALL, "method=zeroshot"),
    "private": (*LINEAR, "privacy={unit: client, epsilon: 8}"),
}


@pytest.mark.parametrize(
    "overrides",
    [
        *(pytest.param(own, id=name) for name, own in CASES.items()),
        *(pytest.param(own, id=name, marks=pytest.mark.soak) for name, own in SLOW_CASES.items()),
    ],
)
def test_it_foresees_the_work_and_the_bytes_of_a_run(lab, work, overrides):
    estimate = work.estimate(lab.config(*overrides))
    assert not stored(lab)
    assert not (lab.folder / "run").exists()

    run = lab.train(*overrides)
    work.assert_was(estimate)
    (training,) = estimate.of("Training").costs
    assert work.steps == (training.count if training.unit == "steps" else 0)
    weights = sum(value.nbytes for value in run.weights.values())
    assert training.disk == weights + PAGES_BYTES + len(run.rounds) * ROUND_BYTES
    shards = [path.read_bytes() for path in stored(lab) if path.suffix == ".safetensors"]
    features = sum(len(shard) - 8 - int.from_bytes(shard[:8], "little") for shard in shards)
    assert estimate.of("Encoding").disk == pytest.approx(features, abs=2)


def test_what_is_stored_or_trained_already_costs_nothing(lab, work):
    work.charge("Completion", Scribe, "generate", lambda _, jobs: 100 * len(jobs))
    overrides = (*LINEAR, "missing.ratio=0.5", *lab.scribe())
    before = work.estimate(lab.config(*overrides))
    assert not stored(lab)
    lab.interrupt(overrides, write=2)
    assert before.of("Completion").seconds == work.seconds["Completion"] > 0

    after = work.estimate(lab.config(*overrides))
    lab.train(*overrides)
    work.assert_was(after)
    assert after.of("Training").seconds == pytest.approx(before.of("Training").seconds / 2)
    assert after.of("Completion").disk == after.of("Encoding").disk == 0


@pytest.mark.soak
def test_the_pool_of_a_search_and_the_judges_work_are_counted(lab, work):
    for tower in (PairedImages, PairedTexts):
        work.charge("Encoding", tower, "encode", lambda _, items: len(items))
    search = "completion.image={name: search, pool: demo-shapes, least_match: 0}"
    overrides = (*SMALL, "method=fedvit", "missing.ratio=0.5", search)
    overrides += (f"completion.agreement.model={lab.tiny['clip']}",)
    estimate = work.estimate(lab.config(*overrides))
    assert not stored(lab)
    lab.train(*overrides)
    # The few prompts that name classes are not counted.
    assert estimate.of("Encoding").seconds == pytest.approx(work.seconds["Encoding"], rel=0.2)


def test_a_suite_times_each_group_once_and_counts_shared_work_once(lab, work, monkeypatch):
    words = [lab.suite({"optim.batch_size": [4, 8], "optim.lr": [0.1, 0.2]}), *LINEAR]
    trials, plain = [], Trial.measure
    monkeypatch.setattr(Trial, "measure", lambda *arguments: trials.append(1) or plain(*arguments))
    with estimating(work.seconds.total) as estimator:
        groups = estimate_groups(*check_suite(load_suite(words)), estimator)
    assert [(name, runs) for name, runs, _ in groups] == [
        ("optim.batch_size=4", 2),
        ("optim.batch_size=8", 2),
    ]
    assert len(trials) == 2

    first, second = (estimate for *_, estimate in groups)
    alone = work.estimate(lab.config(*LINEAR))
    assert first.of("Encoding").seconds == alone.of("Encoding").seconds > 0
    assert first.of("Training").seconds == pytest.approx(2 * alone.of("Training").seconds)
    assert second.of("Encoding").seconds == 0


@pytest.mark.soak
def test_compare_starts_no_run_and_leaves_out_those_that_have_finished(lab):
    words = [lab.suite({"optim.lr": [0.1, 0.2]}), *LINEAR]
    done, waiting = (cell.config for cell in load_suite(words).cells)
    experiment.train(done)
    result = CliRunner().invoke(app, ["compare", *words, "--estimate"])
    assert re.search(r"optim.lr=0.2 +1 .*\s+Total +1 ", result.stdout), result.output
    assert not waiting.output.exists()


def test_inspect_reports_running_out_of_memory(lab, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Stepper, "step", fail)
    monkeypatch.setattr("fedmm.commands.inspect.render_data", lambda *_, **__: "")
    result = CliRunner().invoke(app, ["inspect", *lab.words(*LINEAR), "--estimate"])
    assert result.exit_code == 0, result.output
    assert "The GPU ran out of memory while training" in result.stdout
    assert re.search(r"Encoding +\d+ images.*Total +over", result.stdout, re.DOTALL)


def test_a_gpu_is_waited_for_before_the_clock_is_read(monkeypatch):
    queued, done = [], []

    def synchronize():
        done.extend(queued)
        queued.clear()

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    meter = Meter(torch.device("cuda", 0), lambda: sum(done))
    assert meter.typical(lambda: queued.append(5)) == 5
