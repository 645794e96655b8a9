"""What runs only beside a GPU. Most of it can be forced on the CPU, or traced on torch's meta device."""

import threading
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from fedmm import registry
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import complete_data
from fedmm.assembly.tasks import method_to_train, task_for
from fedmm.baselines.prompts import transport
from fedmm.data.images.transforms import View
from fedmm.encoders import frozen, prefetcher
from fedmm.encoders.catalog import Encoders
from fedmm.encoders.feed import Feed
from fedmm.method import RoundContext
from fedmm.runtimes.simulation import vectorised
from fedmm.runtimes.simulation.trainer import promises_to_vectorise
from fedmm.utils.processes import Processes

CPU, META = torch.device("cpu"), torch.device("meta")
# transformers' BERT reads its mask on the host, once a pass.
RUN_BERT = {"fedbert", "fedclip", "prompt_tuning", "prefix_tuning", "lora"}
NEVER_WAIT = sorted(registry.PARTS["method"].keys() - RUN_BERT - {"zeroshot", "gaussian"})
GAPS = ["data={name: toys:Colours, rows_per_class: 4}", "missing.ratio=0.5"]


def method_and_feed(lab, name, device, *words):
    config, processes = lab.config(*GAPS, f"method={name}", *words), Processes()
    processes.device = device
    loaded, encoders = load_data(config), Encoders(config.encoders, config.cache_dir, processes)
    rows = complete_data(config, loaded, encoders).completion.after.train
    task = task_for(config, loaded, encoders)
    method = method_to_train(config, task).to(device)
    feed = Feed(method.inputs, config.encoders.views, 0, device, objective=task.objective)
    feed.prepare(training=rows)
    return method, feed, rows


def stepped(method):
    """The server alone sets the others."""
    return [
        value
        for name, value in method.trained().items()
        if not name.startswith(("prototypes.", "familiarity."))
    ]


def step(method, feed, rows, size=6):
    method.enter_round(RoundContext(2, 2, 0.1, 0, client=0, labels=[0, 1, 2]))
    batch = next(feed.epoch(rows, size, np.random.default_rng(0)))
    method.backward(method.loss(batch))
    if promises_to_vectorise(method):
        stack = {name: torch.stack([value] * 2) for name, value in method.trained().items()}
        losses = {name: each.sum() for name, each in vectorised._losses(method, stack, batch, 2).items()}
        vectorised._with(method, stack, method.backward, losses)


@pytest.mark.parametrize("name", NEVER_WAIT)
@pytest.mark.soak
def test_a_step_reads_nothing_back_from_the_device(lab, monkeypatch, name):
    """Meta tensors have no values, so whatever would wait for one fails, as does mixing up the devices."""
    method_and_feed(lab, name, CPU)  # fills the cache
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    with pytest.MonkeyPatch.context() as loading:
        loading.setattr(torch.Tensor, "item", lambda _: 1.0)
        loading.setattr(torch.Tensor, "cpu", lambda values: torch.zeros_like(values, device=CPU))
        method, feed, rows = method_and_feed(lab, name, META)
    step(method, feed, rows)
    assert all(value.grad.is_meta for value in stepped(method))


@pytest.mark.gpu
@pytest.mark.parametrize("name", NEVER_WAIT)
def test_a_step_does_not_synchronise_with_cuda(lab, name):
    method, feed, rows = method_and_feed(lab, name, Processes().device)
    step(method, feed, rows)  # the first lays texts out and moves features
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(method, feed, rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.grad.isfinite().all() for value in stepped(method))


@pytest.mark.parametrize(("epsilon", "mass"), [(0.1, 1), (0.1, 0.8), (0.01, 0.8)])
def test_sinkhorn_without_its_early_exit_finds_the_same_plans(monkeypatch, epsilon, mass):
    cost = torch.rand(20, 2, 49, generator=torch.Generator().manual_seed(0))
    stopping = transport.transport_plan(cost, epsilon, mass, 100, 1e-3)
    monkeypatch.setattr(transport, "is_accelerator", lambda _: True)
    torch.testing.assert_close(transport.transport_plan(cost, epsilon, mass, 100, 1e-3), stopping)


def batches(feed, rows):
    return [batch.inputs for batch in feed.epoch(rows, 2, np.random.default_rng(0))]


def assert_same_batches(ours, plain):
    torch.testing.assert_close(
        *([list(each.values()) for each in side] for side in (ours, plain)), rtol=0, atol=0
    )


@pytest.mark.parametrize("fits", [True, False])
def test_resident_features_are_the_caches(lab, monkeypatch, fits):
    monkeypatch.setattr(frozen, "SMALL_ITEM", 0)
    plain = batches(*method_and_feed(lab, "fedmvp", CPU, "encoders.views=2")[1:])
    monkeypatch.setattr(frozen, "is_accelerator", lambda _: True)
    monkeypatch.setattr(frozen, "memory_budget", lambda *_: 2**30 if fits else 99)
    method, feed, rows = method_and_feed(lab, "fedmvp", CPU, "encoders.views=2")
    assert_same_batches(batches(feed, rows), plain)
    assert (method.bert._resident is not None) == fits
    monkeypatch.setattr(frozen, "memory_budget", lambda *_: 2**30)
    method.bert.prepare(["a new text"])  # as `predict` does
    assert method.bert.collate(["a new text"]).mask.all()
    assert len(method.bert._resident.places) == 1  # what came before is not moved again
    assert_same_batches(batches(feed, rows), plain)


@pytest.fixture
def renders(monkeypatch):
    threads, render = [], View.render
    monkeypatch.setattr(
        View, "render", lambda view: threads.append(threading.current_thread()) or render(view)
    )
    return threads


def test_threads_decode_live_views_ahead_once_each_and_alike(lab, monkeypatch, renders):
    words = ["encoders.views=live", "missing.ratio=0", "method.joint_input=pixels"]
    method, feed, rows = method_and_feed(lab, "fedmvp", CPU, *words)
    plain = batches(feed, rows)
    monkeypatch.setattr(prefetcher, "is_accelerator", lambda _: True)
    renders.clear()
    epoch = feed.epoch(rows, 2, np.random.default_rng(0))
    first = next(epoch)
    assert len(method.vit.pixels.prefetcher.ahead) == 4
    assert_same_batches([first.inputs, *(batch.inputs for batch in epoch)], plain)
    assert len(renders) == len(rows) and threading.main_thread() not in renders
    assert not method.vit.pixels.prefetcher.ahead


@pytest.mark.parametrize("room", [3, 99])
def test_pictures_that_recur_are_decoded_once_while_there_is_room(lab, monkeypatch, renders, room):
    monkeypatch.setattr(prefetcher, "CPU_BUDGET", room * 3 * 32 * 32 * 4)
    _, feed, rows = method_and_feed(lab, "vpt", CPU, "missing.ratio=0")
    renders.clear()
    assert_same_batches(batches(feed, rows), batches(feed, rows))
    assert len(renders) == len(rows) + max(0, len(rows) - room)
