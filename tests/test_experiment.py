from dataclasses import replace

import pytest
import torch
from toys import Linear

from fedmm.assembly.dataset import load_data
from fedmm.data.splits import load_splits
from fedmm.encoders.feed import Feed
from fedmm.evaluation.scoring import Scoring
from fedmm.federation.optim import Stepper
from fedmm.federation.training import LocalTraining
from fedmm.task import Task
from fedmm.utils.errors import UserError
from fedmm.utils.hashing import torch_seeded

pytestmark = pytest.mark.usefixtures("no_pages")

ONE_SGD_STEP = [
    "method=toys:Linear",
    "federation.rounds=1",
    "optim={optimizer: sgd, lr: 0.5, batch_size: 999}",
]


def test_one_full_batch_step_a_client_equals_one_step_on_the_pooled_rows(lab, monkeypatch):
    def one_caption_each(source, *rest):
        splits = load_splits(source, *rest)
        return replace(splits, train=[row.with_value("text", row.texts[:1]) for row in splits.train])

    monkeypatch.setattr("fedmm.assembly.dataset.load_splits", one_caption_each)
    overrides = [*ONE_SGD_STEP, "partition={name: dirichlet, min_rows: 2, alpha: 0.5}"]
    config, encoders = lab.config(*overrides), lab.encoders(*overrides)
    data = load_data(config).data
    assert len({len(rows) for rows in data.clients}) > 1

    with torch_seeded(config.seed, "model"):
        pooled = Linear(config.method, Task(data.class_names, encoders)).to(encoders.processes.device)
    feed = Feed(pooled.inputs, 1, 0, encoders.processes.device)
    feed.prepare(fixed=data.train)
    logits = pooled(feed.fixed_batch(data.train)).cpu()
    torch.nn.functional.cross_entropy(logits, torch.tensor([row.label for row in data.train])).backward()
    expected = {name: (value - 0.5 * value.grad).detach().cpu() for name, value in pooled.named_parameters()}

    torch.testing.assert_close(lab.train(*overrides).weights, expected)
    equal = lab.train(*overrides, "aggregator.weights=equal", output="equal").weights
    assert not torch.allclose(equal["head.weight"], expected["head.weight"], atol=1e-4)


@pytest.mark.soak
def test_fedmvp_learns(lab):
    wider = "method={common_width: 32, latent_width: 64}"
    run = lab.train(
        wider, "federation={rounds: 12, local_epochs: 2}", "data.rows_per_class=60", "optim.batch_size=12"
    )
    assert run.results["metrics"]["accuracy"] > 0.9
    assert run.rounds[-1]["loss"] < run.rounds[0]["loss"] / 2


def test_the_run_folder_holds_what_the_manual_says(lab):
    run = lab.train("missing.ratio=0.5", "federation={rounds: 3, score_every: 2, participation: 0.67}")
    results = run.results
    assert {path.name for path in run.folder.glob("[!.]*")} == {
        *(
            "config.yaml",
            "results.json",
            "rounds.jsonl",
            "model.safetensors",
            "completion.json",
            "report.html",
        )
    }
    assert (results["format"], run.completion["format"], run.column("format")) == (2, 2, [2] * 3)
    assert (results["method"], results["method_options"]["joint_input"]) == ("fedmvp", "tokens")
    assert results["missing"] == {"complete": 12, "no_image": 6, "no_text": 6}
    assert results["communicated_values"] == 2 * 2 * 3 * sum(value.numel() for value in run.weights.values())
    assert results["validation_selected"] is None
    assert results["metrics"] == run.rounds[-1]["metrics"]
    assert run.column("round") == [1, 2, 3]
    assert [metrics is not None for metrics in run.column("metrics")] == [False, True, True]
    assert set(results["models"]) == {"encoders.image", "encoders.text"}


def test_validation_selects_without_looking_at_the_test_rows(lab, monkeypatch):
    scores = iter([(0.1, 0.5), (0.9, 0.2), (0.3, 0.8), (0.4, 0.8)])

    def score(*arguments):
        record = plain(*arguments)
        record["metrics"]["accuracy"], record["validation"]["accuracy"] = next(scores)
        return record

    plain = Scoring._scores
    monkeypatch.setattr(Scoring, "_scores", score)
    results = lab.train("federation.rounds=4", "data.val_fraction=0.2").results
    assert (
        results["validation_selected"]["round"],
        results["validation_selected"]["metrics"]["accuracy"],
    ) == (3, 0.3)
    assert (results["best_on_test"]["round"], results["metrics"]["accuracy"]) == (2, 0.4)


def test_a_second_run_generates_and_encodes_nothing(lab, monkeypatch):
    overrides = ["missing.ratio=0.5", "completion.image=retrieval", *lab.blip()]
    first = lab.train(*overrides)
    monkeypatch.delattr("fedmm.encoders.pretrained.Pretrained.load_frozen")
    second = lab.train(*overrides, output="again")
    assert min(first.completion["generated"].values()) > 0
    assert second.completion["generated"] == {"image": 0, "text": 0}
    assert second.completion["reused"] == first.completion["generated"]
    assert [counts["encoded"] for counts in second.results["features"].values()] == [0, 0]
    torch.testing.assert_close(second.weights, first.weights, rtol=0, atol=0)


def test_methods_and_completions_see_the_same_split_partition_and_gaps(lab):
    def prints(*overrides, output):
        found = lab.train("missing.ratio=0.5", *overrides, output=output).results["fingerprints"]
        return [found[name] for name in ("split", "partition", "gaps")]

    plain = prints(output="a")
    assert prints("method=toys:Linear", "completion.image=drop", output="b") == plain
    assert not set(prints("seed=1", output="c")) & set(plain)


def test_the_test_rows_have_no_bearing_on_the_weights(lab, monkeypatch):
    overrides = ["missing={ratio: 0.5, test_ratio: 0.5}", "completion.image=retrieval", "aggregator=cka"]
    plain = lab.train(*overrides)

    def other_test_rows(source, *rest):
        splits = load_splits(source, *rest)
        return replace(
            splits, test=[replace(row, label=0).with_value("text", ("red",)) for row in splits.test[:4]]
        )

    monkeypatch.setattr("fedmm.assembly.dataset.load_splits", other_test_rows)
    changed = lab.train(*overrides, output="changed")
    assert changed.results["metrics"] != plain.results["metrics"]
    torch.testing.assert_close(changed.weights, plain.weights, rtol=0, atol=0)


def test_scores_by_modality_use_the_rows_that_really_have_it(lab):
    run = lab.train("missing={test_ratio: 0.5, image_share: 0.34}", "completion={image: drop, text: drop}")
    rows = [run.results["metrics"][f"{case}rows"] for case in ("", "complete_", "image_only_", "text_only_")]
    assert rows == [6, 3, 5, 4]
    none_complete = lab.train("missing.test_ratio=1", output="none").results["metrics"]
    assert none_complete["complete_accuracy"] is None


def test_a_client_left_with_no_rows_sits_out(lab):
    run = lab.train("federation.clients=24", "missing.ratio=0.5", "completion={image: drop, text: drop}")
    assert [len(clients) for clients in run.column("clients")] == [12, 12]
    with pytest.raises(UserError, match="Every training row was dropped"):
        lab.train("missing.ratio=1", "completion={image: drop, text: drop}", output="empty")


def test_private_tensors_stay_with_their_client(lab, monkeypatch):
    starts, ends, plain = [], [], LocalTraining.run

    def spy(self, broadcast, private, *rest):
        result = plain(self, broadcast, private, *rest)
        assert set(broadcast) == set(result.shared) == {"head.weight"}
        starts.append(private["head.bias"])
        ends.append(result.private["head.bias"])
        return result

    monkeypatch.setattr(LocalTraining, "run", spy)
    run = lab.train("method={name: toys:Linear, private_bias: true}")
    assert all(torch.equal(start, starts[0]) for start in starts[:3])
    assert all(map(torch.equal, starts[3:], ends[:3]))
    assert all(
        torch.equal(run.weights[f"client/{client}/head.bias"], ends[3 + client]) for client in range(3)
    )
    assert run.results["communicated_values"] == 2 * 3 * 2 * run.weights["head.weight"].numel()


def test_a_diverged_client_is_left_out_and_reported(lab):
    run = lab.train("method={name: toys:Linear, poisoned_label: 1}", "partition=shards")
    assert [len(clients) for clients in run.column("diverged")] == [1, 1]
    assert all(value.isfinite().all() for value in run.weights.values())
    with pytest.raises(UserError, match="Every client diverged in round 1"):
        lab.train("method={name: toys:Linear, poisoned_label: 1}", "federation.clients=1", output="all")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_takes_nearly_the_same_step(lab, precision):
    step = ["federation.rounds=1", "optim={optimizer: sgd, lr: 0.5, batch_size: 99}", "missing.ratio=0.5"]
    start = lab.train(*step, "optim.lr=1e-12", output="start").weights
    exact, mixed = (
        lab.train(*step, f"precision={each}", output=each).weights for each in ("fp32", precision)
    )
    error, length = (
        sum((exact[name] - other[name]).square().sum() for name in exact).sqrt() for other in (mixed, start)
    )
    assert 0 < error < 0.1 * length


def test_an_overflowing_fp16_step_is_taken_again_not_skipped(lab, monkeypatch):
    plain = Linear.loss
    monkeypatch.setattr(
        Linear, "loss", lambda self, batch: {"loss": 1000 * plain(self, batch)["cross_entropy"]}
    )
    exact, half = (
        lab.train(*ONE_SGD_STEP, f"precision={each}", output=each).weights for each in ("fp32", "fp16")
    )
    torch.testing.assert_close(half, exact, rtol=0.02, atol=0.2)


def test_the_papers_recipe_runs_whole(lab):
    overrides = [
        *lab.diffusion(),
        *lab.blip(),
        "missing.ratio=0.3",
        "encoders.views=live",
        "method.joint_input=pixels",
    ]
    run = lab.train(*overrides, "aggregator={name: cka, probe_size: 4}")
    assert run.results["probe"] == {"rows": 4, "with_image": 4}
    assert run.completion["generated"]["image"] == run.results["missing"]["no_image"] == 3
    averaged = lab.train(*overrides, "aggregator.weights=equal", output="equal")
    assert not torch.equal(run.weights["classifier.weight"], averaged.weights["classifier.weight"])


def test_tensorboard_gets_every_round(lab):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = lab.train("trackers=[tensorboard]")
    events = EventAccumulator(str(run.folder / "logs" / "fedmm")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(run.column("loss"))
    assert [event.step for event in events.Scalars("metrics/accuracy")] == [1, 2]
    with pytest.raises(UserError, match="Did you mean 'tensorboard'"):
        lab.train("trackers=[tensorbored]", output="typo")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_papers_recipe_on_a_gpu(lab, precision):
    generators = [*lab.diffusion(), "completion.image.cpu_offload=true", *lab.blip(), "missing.ratio=0.3"]
    run = lab.train(*generators, "aggregator=cka", "method.joint_input=pixels", f"precision={precision}")
    assert run.results["machine"]["device"] != "cpu"
    assert run.results["diverged_updates"] == 0


@pytest.mark.parametrize("lowest", [None, torch.finfo().min])
def test_logits_may_be_a_view_of_a_parameter_or_as_low_as_can_be(lab, monkeypatch, lowest):
    def constant(method, batch):
        bias = next(value for value in method.parameters() if value.shape == (3,))
        logits = bias.expand(len(batch), -1)
        return logits.masked_fill(torch.arange(3, device=bias.device) > 0, lowest) if lowest else logits

    plain = Linear.forward
    monkeypatch.setattr(Linear, "forward", lambda own, rows: (plain if own.training else constant)(own, rows))
    assert lab.train(*ONE_SGD_STEP).results["metrics"]["accuracy"] == pytest.approx(1 / 3)


def test_a_model_that_has_blown_up_is_not_scored(lab):
    with pytest.raises(UserError, match="output is not finite"):
        lab.train("optim={lr: 1e20, batch_size: 99}", "federation.rounds=1")


@pytest.mark.parametrize("optim", ["{optimizer: adamw}", "{optimizer: sgd, momentum: 0.9}"])
def test_a_reused_optimiser_equals_a_new_one_for_every_client(lab, monkeypatch, optim):
    reused = lab.train(f"optim={optim}", output="reused")
    start = Stepper.start
    monkeypatch.setattr(Stepper, "start", lambda self, lr: (self.optimizer.state.clear(), start(self, lr)))
    torch.testing.assert_close(lab.train(f"optim={optim}").weights, reused.weights, rtol=0, atol=0)
