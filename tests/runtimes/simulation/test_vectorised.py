"""Clients that are vectorised, or share a first step, end where they would alone."""

import pytest
import torch
from lab import Lab

from fedmm import registry
from fedmm.baselines.prompts.promptfl import PromptFL
from fedmm.encoders.clip.text import Texts
from fedmm.federation.training import LocalTraining
from fedmm.runtimes.simulation import trainer
from fedmm.runtimes.simulation.placement import place
from fedmm.utils import products
from fedmm.utils.batching import chunks
from fedmm.utils.errors import UserError

pytestmark = pytest.mark.usefixtures("no_pages")
# Clients of unlike sizes, so that batches are short at different steps and clients finish at different ones.
UNEVEN = [
    "data={name: toys:Colours, rows_per_class: 14}",
    "partition={name: dirichlet, alpha: 0.5, min_rows: 2}",
    "federation={clients: 4, rounds: 2, local_epochs: 2}",
    "optim.lr=0.01",
]


@pytest.fixture(scope="module")
def shared(tiny, tmp_path_factory):
    return Lab(tiny, tmp_path_factory.mktemp("together"))


@pytest.fixture
def lab(shared, tmp_path):
    shared.folder = tmp_path
    return shared


@pytest.fixture
def groups(monkeypatch):
    """The sizes of the clients in each vectorised group that trains."""
    seen, plain = [], trainer.train_vectorised

    def spy(local, broadcast, clients, context):
        seen.append([len(client.rows) for client in clients])
        return plain(local, broadcast, clients, context)

    monkeypatch.setattr(trainer, "train_vectorised", spy)
    return seen


def assert_alike(together, alone, tolerance=1e-4):
    torch.testing.assert_close(together.weights, alone.weights, rtol=tolerance, atol=tolerance / 10)
    for ours, plain in zip(together.column("losses"), alone.column("losses"), strict=True):
        assert ours == pytest.approx(plain, rel=tolerance, abs=1e-6)


@pytest.mark.parametrize(
    "words",
    [
        ["method=promptfl"],
        ["method={name: promptfl, prompts: 2, depth: 2}", "aggregator={name: fedprox, mu: 5}"],
        ["method=promptfl", "optim={optimizer: adamw, momentum: 0, lr: 0.001}", "encoders.views=live"],
        ["method=prograd", "aggregator=local"],
        ["method=fedotp", "scenario=personalised"],
        ["method={name: promptsrc, image_depth: 0}"],
    ],
    ids=" ".join,
)
@pytest.mark.soak
def test_vectorised_clients_equal_clients_in_turn(lab, groups, words):
    together = lab.train(*UNEVEN, *words, "speed.together=3", output="together")
    assert len(groups) == 2 and len({-(-size // 4) for size in groups[0]}) > 1
    assert any(size % 4 for size in groups[0])
    assert_alike(together, lab.train(*UNEVEN, *words, "speed.together=1"))
    assert len(groups) == 2


@pytest.mark.parametrize("name", ["prograd", "plot", "proda"])
def test_vectorised_clients_train_in_bf16(lab, name):
    words = [*UNEVEN, f"method={name}", "precision=bf16", "federation={rounds: 1, local_epochs: 1}"]
    together, alone = (lab.train(*words, f"speed.together={size}", output=str(size)) for size in (4, 1))
    assert together.column("loss") == pytest.approx(alone.column("loss"), rel=0.05)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_vectorised_clients_train_where_onednn_is_preferred(lab, monkeypatch):
    monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    monkeypatch.setattr(products, "SMALLEST", 0)
    words = [*UNEVEN, "method=kgcoop", "federation={rounds: 1, local_epochs: 1}"]
    assert_alike(*(lab.train(*words, f"speed.together={size}", output=str(size)) for size in (4, 1)))


def test_a_group_makes_one_pass_through_the_text_tower_a_step(lab, groups, monkeypatch):
    passes, encode = [], Texts._encode
    monkeypatch.setattr(
        Texts, "_encode", lambda self, given: passes.append(len(given)) or encode(self, given)
    )
    lab.train(*UNEVEN, "method=promptfl", "speed.together=4", "federation={rounds: 1, local_epochs: 1}")
    steps = [-(-size // 4) for size in groups[0]]
    assert passes == [*(sum(own > step for own in steps) for step in range(steps[0])), 1]  # then the scoring


def test_a_group_that_does_not_fit_is_halved_and_loses_nothing(lab, monkeypatch, capsys):
    plain = trainer.train_vectorised

    def cramped(local, broadcast, clients, context):
        results = plain(local, broadcast, clients, context)
        if len(clients) > 2:
            raise torch.OutOfMemoryError
        return results

    monkeypatch.setattr(trainer, "train_vectorised", cramped)
    together = lab.train(*UNEVEN, "method=promptfl", "speed.together=4", output="together")
    assert capsys.readouterr().out.count("Going on with 2") == 1
    assert_alike(together, lab.train(*UNEVEN, "method=promptfl", "speed.together=1"))


def test_a_client_that_does_not_fit_is_tried_once_more_with_nothing_kept(lab, monkeypatch):
    kept, plain = [], LocalTraining.run

    def cramped(local, *arguments):
        result = plain(local, *arguments)
        kept.append(len(local.feed.inputs[0].prefetcher.kept))
        if kept[-1] >= limit:
            raise torch.OutOfMemoryError
        return result

    roomy, limit = lab.train("method=vpt", output="roomy"), 1
    monkeypatch.setattr(LocalTraining, "run", cramped)
    torch.testing.assert_close(lab.train("method=vpt").weights, roomy.weights)
    assert kept == [8] + [0] * 6
    limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        lab.train("method=vpt", output="hopeless")


def test_a_group_is_bounded_by_one_chunk_of_texts(lab):
    method, _ = lab.method("method=fedotp")
    texts = method.class_texts()
    texts.rows_per_chunk = 7 * len(texts.symbols)
    assert method.max_vectorised() == 3  # of two contexts each


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "fedmvp does not"),
        (["method={name: proda, prompts: 8}"], "proda does not"),
        (["method=promptfl", "optim.accumulation=2"], "accumulation"),
        (["method=promptfl", "precision=fp16"], "fp16"),
    ],
)
def test_what_cannot_be_vectorised_is_refused_if_it_was_asked_for(lab, words, cause):
    with pytest.raises(UserError, match=f"cannot be vectorised: .*{cause}"):
        lab.train(*words, "speed.together=2")


def test_a_method_with_its_own_client_update_is_never_vectorised(lab, monkeypatch):
    monkeypatch.setattr("toys.NearestMean.vectorises", True)
    with pytest.raises(UserError, match="its own `client_update`"):
        lab.train("method=toys:NearestMean", "speed.together=2")


def test_a_subclass_does_not_inherit_the_promise_to_vectorise(lab):
    assert issubclass(registry.find("method", "cocoop"), PromptFL) and PromptFL.vectorises
    with pytest.raises(UserError, match="setting `vectorises` in its own class"):
        lab.train("method=cocoop", "speed.together=2")


def test_a_run_resumes_under_another_speed(lab):
    lab.interrupt([*UNEVEN, "method=promptfl", "speed.together=1"], write=2)
    resumed = lab.train(*UNEVEN, "method=promptfl", "speed.together=4")
    assert_alike(resumed, lab.train(*UNEVEN, "method=promptfl", output="plain"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the CPU shares it")
@pytest.mark.parametrize("name", ["promptfl", "prograd"])
def test_clients_share_the_first_steps_texts_and_nothing_changes(lab, monkeypatch, name):
    passes, encode = [], Texts._encode
    monkeypatch.setattr(Texts, "_encode", lambda self, given: passes.append(1) or encode(self, given))
    sharing, shared_passes = lab.train(*UNEVEN, f"method={name}", output="sharing"), len(passes)
    monkeypatch.setattr(Texts, "share_first_step", lambda _: None)
    plain = lab.train(*UNEVEN, f"method={name}")
    torch.testing.assert_close(sharing.weights, plain.weights, rtol=0, atol=0)
    assert len(passes) - 2 * shared_passes == 2 * 3  # in each round, all clients but the first


@pytest.mark.gpu
def test_a_gpu_vectorises_unasked(lab, groups):
    together = lab.train(*UNEVEN, "method=promptfl", output="together")
    assert [len(group) for group in groups] == [4, 4]
    assert_alike(together, lab.train(*UNEVEN, "method=promptfl", "speed.together=1"), 1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU vectorises every model that it can")
def test_a_cpu_vectorises_only_small_models_unasked(lab, groups, monkeypatch):
    together = lab.train(*UNEVEN, "method=linear", output="together")
    assert [len(group) for group in groups] == [4]  # in the first round each also sends its sums
    lab.train(*UNEVEN, "method=promptfl", output="with a text tower")
    lab.train(*UNEVEN, "method=linear", "encoders.views=live", output="with an image tower")
    monkeypatch.setattr(trainer, "SMALL_STEP", 99)
    assert_alike(together, lab.train(*UNEVEN, "method=linear"))
    assert len(groups) == 1


def test_clients_are_placed_largest_first():
    assert place({0: 2, 1: 9, 2: 4, 3: 4, 4: 1}, 2) == [[1, 4], [2, 3, 0]]


@pytest.mark.parametrize("processes", [1, 2, 3, 5])
def test_a_cpus_groups_do_not_depend_on_the_number_of_processes(processes):
    placed = place({0: 2, 1: 9, 2: 4, 3: 4, 4: 1}, processes, at_once=2)
    assert sorted(group for own in placed for group in chunks(own, 2)) == [[1, 2], [3, 0], [4]]
