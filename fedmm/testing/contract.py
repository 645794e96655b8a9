"""What every method must do, as pytest tests to inherit."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from subprocess import CompletedProcess
from typing import Any, ClassVar

import pytest
import torch

from fedmm import registry
from fedmm.assembly.dataset import load_data
from fedmm.assembly.saved_run import SavedRun
from fedmm.config.trust import any_code
from fedmm.data.rows import MODALITIES, Modality
from fedmm.method.tensors import count_values
from fedmm.runtimes.simulation.trainer import promises_to_vectorise
from fedmm.testing.lab import ON_CPU, Lab, StoredRun, two_processes, without_pages
from fedmm.testing.specimen import SEVERAL_LABELS, SHORT, UNEVEN, Specimen, Watched
from fedmm.utils.errors import UserError
from fedmm.utils.tiny_models import TinyModels


class MethodContract:
    """Subclass it in a test file, under a name that starts with Test, and set `methods`."""

    methods: ClassVar[Sequence[str | Mapping[str, Any]]]  # each as it would stand under `method` in a config
    settings: ClassVar[Sequence[str]] = ()  # overrides for every run, such as a rate that suits the method

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        assert not isinstance(self.methods, str), "`methods` is a list or a tuple, even of one."
        if "specimen" in metafunc.fixturenames:
            names = [
                each if isinstance(each, str) else "-".join(map(str, each.values())) for each in self.methods
            ]
            metafunc.parametrize("specimen", range(len(names)), indirect=True, ids=names)

    @pytest.fixture
    def bench(self, tmp_path_factory: pytest.TempPathFactory) -> Iterator["_Bench"]:
        if (suite := type(self)) not in _BENCHES:
            _BENCHES[suite] = _Bench(suite, tmp_path_factory)
        with without_pages():
            yield _BENCHES[suite]

    @pytest.fixture
    def specimen(self, request: pytest.FixtureRequest, bench: "_Bench") -> Specimen:
        return bench.specimens[request.param]

    def test_it_learns_a_separable_task(self, specimen: Specimen) -> None:
        specimen.needs_training()
        run = specimen.long.run
        assert run.results["metrics"]["accuracy"] == 1, "`settings` can give it more rounds, or another rate."
        if not all(update.sums and not update.losses for update in specimen.long.uploads):  # it takes steps
            assert run.rounds[-1]["loss"] < run.rounds[0]["loss"]

    def test_it_learns_several_labels_a_row_or_says_that_it_cannot(self, specimen: Specimen) -> None:
        words, output = specimen.words(*SEVERAL_LABELS), f"{specimen.name}-several"
        kind = registry.find("method", specimen.lab.config(*words).method.name)
        if not (kind.takes_multi_label and kind.takes_any_objective()):
            with pytest.raises(UserError, match="takes one label a row"):
                specimen.lab.train(*words, output=output)
            return
        run = specimen.lab.train(*words, output=output)
        assert run.results["metrics"]["auroc"] > 0.9, "`settings` can give it more rounds, or another rate."
        row = load_data(specimen.lab.config(*words)).data.test[0].unlabelled()
        saved = SavedRun(run.folder, trust=any_code)
        (prediction,) = saved.predict([row], client=0)
        assert prediction and prediction.probabilities.keys() == {"warm", "cold"}
        if saved.inference.method.thresholds() is None:  # a method's own are for uncalibrated probabilities
            assert set(prediction.labels) == {
                name for name, own in prediction.probabilities.items() if own > 0.5
            }

    def test_frozen_tensors_stay_frozen_and_trained_ones_move(self, specimen: Specimen) -> None:
        watched = specimen.long
        after = watched.tensors()
        moved = {
            name for name, old in watched.before.items() if not torch.equal(after[name].cpu(), old.cpu())
        }
        # A tensor may be needed only between two exchanges, and be cleared for the finished model.
        moved |= {name for name, value in watched.broadcast.items() if not value.equal(watched.before[name])}
        assert moved == set(watched.method.trained())

    def test_only_shared_tensors_leave_a_client_and_all_are_saved(self, specimen: Specimen) -> None:
        specimen.needs_training()
        watched = specimen.short
        trained, results = watched.method.trained(), watched.run.results
        shared = {name for name in trained if not watched.method.is_private(name)}
        clients = 2 if watched.method.takes_steps else 3  # a closed form hears from them all
        surveyed = 3 - clients if watched.method.surveys_first else 0
        assert len(watched.uploads) == clients * results["rounds"] * watched.method.exchanges + surveyed
        for update in watched.uploads:
            assert update.tensors.keys() <= shared and not update.sums.keys() & trained.keys()
            assert update.sums or watched.method.surveys_first or update.tensors.keys() == shared
        down = len(watched.uploads) * sum(trained[name].numel() for name in shared)
        up = sum(count_values(update.tensors | update.sums) for update in watched.uploads)
        assert results["communicated_values"] == down + up
        assert results["trained_values"] == sum(value.numel() for value in trained.values())
        assert {name.split("/")[-1] for name in watched.run.weights} == set(trained)

    def test_a_rows_scores_do_not_depend_on_its_batch_mates(self, specimen: Specimen) -> None:
        rows = [*specimen.short.test, specimen.long.test[0].with_value("text", ("a red " * 12,))]
        alone = torch.cat([specimen.logits([row]) for row in rows])
        torch.testing.assert_close(specimen.logits(rows), alone, rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize("modality", MODALITIES)
    def test_a_masked_modality_has_no_effect_and_a_shown_one_has(
        self, specimen: Specimen, modality: Modality
    ) -> None:
        rows = specimen.long.test
        swapped = [row.with_value(modality, rows[n - 3].values[modality]) for n, row in enumerate(rows)]
        # Complete rows share the batch, so that the masked content is really computed with.
        masked = [specimen.logits_masking(modality, each, rows) for each in (rows, swapped)]
        remedy = f"A masked {modality} changes the logits. Multiply what it gives by batch.has_{modality}."
        assert torch.allclose(masked[0], masked[1], rtol=1e-5, atol=1e-5), remedy
        is_read = not torch.allclose(specimen.logits(rows), specimen.logits(swapped), atol=1e-4)
        assert is_read == (modality in specimen.long.method.modalities), (
            "`modalities` must list what is read."
        )

    def test_a_resumed_run_equals_a_plain_one(self, specimen: Specimen) -> None:
        specimen.needs_training()
        words, output = specimen.words(*SHORT), f"{specimen.name}-resumed"
        Watched(specimen.lab, words, output, fatal_round=specimen.short.run.results["rounds"])
        _assert_same(specimen.lab.train(*words, output=output), specimen.short.run, rtol=0, atol=0)

    def test_two_processes_equal_one(self, specimen: Specimen, bench: "_Bench") -> None:
        if torch.cuda.is_available():
            pytest.skip("the launch is on the CPU, and this process is not")
        assert bench.launch.returncode == 0, bench.launch.stderr
        two = StoredRun(bench.lab.folder / f"{specimen.name}-two")
        assert two.results["machine"]["processes"] == 2
        _assert_same(two, specimen.short.run, rtol=1e-5, atol=1e-7)

    def test_clients_together_equal_clients_in_turn(self, specimen: Specimen) -> None:
        if not promises_to_vectorise(specimen.short.method):
            pytest.skip("the method does not vectorise")
        together, in_turn = (
            specimen.lab.train(
                *specimen.words(*UNEVEN), f"speed.together={size}", output=f"{specimen.name}-{size}"
            )
            for size in (3, 1)
        )
        sizes = [sum(count for _, count in labels) for labels in in_turn.results["labels_by_client"]]
        assert len({size % 4 for size in sizes}) > 1 < len({-(-size // 4) for size in sizes})
        torch.testing.assert_close(together.weights, in_turn.weights, rtol=1e-4, atol=1e-5)
        assert together.column("loss") == pytest.approx(in_turn.column("loss"), rel=1e-4)

    def test_a_saved_run_reloads_to_the_same_predictions(self, specimen: Specimen) -> None:
        watched = specimen.short
        saved = SavedRun(watched.run.folder, trust=any_code)
        for client, logits in watched.logits.items():
            torch.testing.assert_close(saved.logits(watched.test, client), logits, rtol=0, atol=0)
        # The run's own scoring went another way to the same answers.
        rows = specimen.long.test
        answers = torch.stack([specimen.saved.logits(rows, client).argmax(1) for client in (0, 1)])
        hits = answers == torch.tensor([row.label for row in rows])
        assert specimen.long.run.results["metrics"]["accuracy"] == pytest.approx(hits.float().mean().item())


class _Bench:
    """What the tests of one class share."""

    def __init__(self, suite: type[MethodContract], folders: pytest.TempPathFactory) -> None:
        self.lab = Lab(TinyModels(folders.mktemp("models")), folders.mktemp("contract"))
        sections = ({"name": each} if isinstance(each, str) else dict(each) for each in suite.methods)
        self.specimens = [
            Specimen(self.lab, str(number), [f"method={json.dumps(section)}", *suite.settings])
            for number, section in enumerate(sections)
        ]

    @cached_property
    def launch(self) -> CompletedProcess[str]:
        jobs = [
            ["train", *self.lab.words(*each.words(*SHORT), output=f"{each.name}-two")]
            for each in self.specimens
        ]
        return self.lab.drive(jobs, two_processes(), **ON_CPU)


_BENCHES: dict[type[MethodContract], _Bench] = {}


def _assert_same(run: StoredRun, plain: StoredRun, rtol: float, atol: float) -> None:
    torch.testing.assert_close(run.weights, plain.weights, rtol=rtol, atol=atol)
    assert run.column("loss") == pytest.approx(plain.column("loss"))
    for column in ("clients", "metrics", "by_client", "communicated_values"):
        assert run.column(column) == plain.column(column)
