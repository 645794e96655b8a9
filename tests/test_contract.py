"""What every registered method must do. A new method joins this suite through its line in the registry."""

from dataclasses import replace
from functools import cached_property

import pytest
import torch
from lab import ON_CPU, Lab, Run, two_processes

from fedmm import experiment, registry
from fedmm.data.rows import MODALITIES
from fedmm.federation.aggregator import FedAvg
from fedmm.federation.examiner import Examiner
from fedmm.federation.inference import Inference
from fedmm.pretrained import Pretrained
from fedmm.saved_run import SavedRun

SPECIMENS = {name: f"method={name}" for name in registry.PARTS["method"]} | {
    # Narrower, for speed.
    "mmfed": "method={name: mmfed, width: 16}",
    # A random CLIP's hand-written prompts are wrong, so the pull towards them is weakened.
    "kgcoop": "method={name: kgcoop, anchor_weight: 0.5}",
    # Options that take another path through a method.
    "linear": "method={name: linear, private_bias: true}",
    "lora-vilt": "method={name: lora, backbone: vilt}",
    "missing_prompts-attention": "method={name: missing_prompts, kind: attention}",
}
TASK = [
    "data={name: colours, test_fraction: 0.25}",
    "federation.clients=2",
    "optim={optimizer: adamw, momentum: 0, lr: 0.004, batch_size: 5}",
]
LONG = [
    "missing.ratio=0.3",
    "federation={rounds: 6, local_epochs: 3, score_every: 6}",
    "optim.weight_decay=0",
]
SHORT = [
    "federation={clients: 3, rounds: 2, participation: 0.67}",
    "missing={ratio: 0.4, test_ratio: 0.4}",
    "scenario=personalised",
]


class Watched:
    """A run, and what passed inside it."""

    def __init__(self, lab, words, output):
        self.uploads, self.logits, self.loaded = [], {}, []
        load = Pretrained.load_frozen
        assemble, aggregate, score = experiment.assemble, FedAvg.aggregate, Examiner.score

        def watch_assembly(config, method, loaded, completed, processes):
            self.method, self.data = method, completed.completion.after
            self.before = {name: value.clone() for name, value in self.tensors().items()}
            return assemble(config, method, loaded, completed, processes)

        def watch_loading(*arguments, **keywords):
            self.loaded.append(found := load(*arguments, **keywords))
            return found

        def watch_uploads(aggregator, state, updates, server):
            self.uploads += (updates := list(updates))
            return aggregate(aggregator, state, updates, server)

        def watch_scoring(examiner, state):
            scores, inference = score(examiner, state), Inference(self.method, examiner.local.feed, "fp32")
            for client in range(len(self.data.clients)):
                inference.load(examiner.tensors_of(client, state))
                self.logits[client] = inference.logits(self.data.test).cpu()
            return scores

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(experiment, "assemble", watch_assembly)
            patch.setattr(Pretrained, "load_frozen", watch_loading)
            patch.setattr(FedAvg, "aggregate", watch_uploads)
            patch.setattr(Examiner, "score", watch_scoring)
            self.run = lab.train(*words, output=output)

    def tensors(self):
        """The method's, and those of the pretrained models that it holds outside itself, as CLIP is."""
        inside = {id(module) for module in self.method.modules()}
        outside = torch.nn.ModuleList(model for model, _ in self.loaded if id(model) not in inside)
        return self.method.state_dict() | outside.state_dict(prefix="outside.")


class Specimen:
    def __init__(self, lab, name):
        self.lab, self.name, self.words = lab, name, [SPECIMENS[name], *TASK]

    @cached_property
    def long(self):
        return Watched(self.lab, [*self.words, *LONG], f"{self.name}-long")

    @cached_property
    def short(self):
        return Watched(self.lab, [*self.words, *SHORT], f"{self.name}-short")

    @cached_property
    def saved(self):
        return SavedRun(self.long.run.folder)

    def logits(self, rows):
        return self.saved.logits(rows, client=0)

    def needs_training(self):
        if not self.short.method.trained():
            pytest.skip(f"{self.name} trains nothing")


@pytest.fixture(scope="module")
def lab(tiny, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "render_page", lambda *_: "")
        yield Lab(tiny, tmp_path_factory.mktemp("contract"))


@pytest.fixture(scope="module", params=SPECIMENS)
def specimen(request, lab):
    return Specimen(lab, request.param)


@pytest.fixture(scope="module")
def launched(lab):
    if torch.cuda.is_available():
        pytest.skip("the launch is on the CPU, and this process is not")
    jobs = [["train", *lab.words(SPECIMENS[name], *TASK, *SHORT, output=f"{name}-two")] for name in SPECIMENS]
    launch = lab.drive(jobs, two_processes(), **ON_CPU)
    assert launch.returncode == 0, launch.stderr


def test_it_learns_a_separable_task(specimen):
    specimen.needs_training()
    run = specimen.long.run
    assert run.results["metrics"]["accuracy"] == 1
    assert run.rounds[-1]["loss"] < run.rounds[0]["loss"]


def test_frozen_tensors_stay_frozen_and_trained_ones_move(specimen):
    watched = specimen.long
    after = watched.tensors()
    moved = {
        name for name, before in watched.before.items() if not torch.equal(after[name].cpu(), before.cpu())
    }
    assert moved == set(watched.method.trained())


def test_only_shared_trained_tensors_leave_a_client_and_all_trained_ones_are_saved(specimen):
    specimen.needs_training()
    watched = specimen.short
    trained, results = watched.method.trained(), watched.run.results
    shared = {name for name in trained if not watched.method.is_private(name)}
    assert [set(update.tensors) for update in watched.uploads] == [shared] * 4
    assert results["communicated_values"] == 2 * 4 * sum(trained[name].numel() for name in shared)
    assert results["trained_values"] == sum(value.numel() for value in trained.values())
    assert {name.split("/")[-1] for name in watched.run.weights} == set(trained)


def test_a_rows_scores_do_not_depend_on_its_batch_mates(specimen):
    rows = [*specimen.short.data.test, replace(specimen.long.data.test[0], texts=("a red " * 12,))]
    alone = torch.cat([specimen.logits([row]) for row in rows])
    torch.testing.assert_close(specimen.logits(rows), alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("modality", MODALITIES)
def test_a_masked_modality_has_no_effect_and_a_shown_one_has(specimen, modality):
    rows = specimen.long.data.test
    field = {"image": "image", "text": "texts"}[modality]
    swapped = [replace(row, **{field: getattr(rows[n - 3], field)}) for n, row in enumerate(rows)]
    # Complete rows share the batch, so that the masked content is really computed with.
    masked = [
        specimen.logits([*(replace(row, gap=modality, masked=True) for row in each), *rows])
        for each in (rows, swapped)
    ]
    torch.testing.assert_close(*masked, rtol=1e-5, atol=1e-5)
    is_read = not torch.allclose(specimen.logits(rows), specimen.logits(swapped), atol=1e-4)
    assert is_read == (modality in specimen.long.method.modalities)


def assert_same_run(run, plain, **tolerance):
    torch.testing.assert_close(run.weights, plain.weights, **tolerance)
    assert run.column("loss") == pytest.approx(plain.column("loss"))
    for column in ("clients", "metrics", "by_client", "communicated_values"):
        assert run.column(column) == plain.column(column)


def test_a_resumed_run_equals_a_plain_one(specimen, lab):
    specimen.needs_training()
    words, output = [*specimen.words, *SHORT], f"{specimen.name}-resumed"
    lab.interrupt(words, write=2, output=output)
    assert_same_run(lab.train(*words, output=output), specimen.short.run, rtol=0, atol=0)


def test_two_processes_equal_one(specimen, lab, launched):
    two = Run(lab.folder / f"{specimen.name}-two")
    assert two.results["machine"]["processes"] == 2
    assert_same_run(two, specimen.short.run, rtol=1e-5, atol=1e-7)


def test_a_saved_run_reloads_to_the_same_predictions(specimen):
    watched = specimen.short
    saved = SavedRun(watched.run.folder)
    for client, logits in watched.logits.items():
        torch.testing.assert_close(saved.logits(watched.data.test, client), logits, rtol=0, atol=0)
    # The run's own scoring went another way to the same answers.
    rows = specimen.long.data.test
    hits = specimen.logits(rows).argmax(1) == torch.tensor([row.label for row in rows])
    assert specimen.long.run.results["metrics"]["accuracy"] == pytest.approx(hits.float().mean())
