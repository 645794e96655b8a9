"""Clients that share nothing with the server or each other but bytes give what the simulation gives."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmm.assembly import parties
from fedmm.assembly.dataset import load_data
from fedmm.assembly.imputation import Imputation
from fedmm.assembly.tasks import build_method, define_task
from fedmm.data.federated import FederatedData
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.statistics import Statistics
from fedmm.federation.client import Client
from fedmm.federation.messages import Broadcast, Update, from_bytes, to_bytes
from fedmm.federation.rounds import Runtime, run_rounds
from fedmm.sites.server import server_of
from fedmm.utils.errors import UserError
from fedmm.utils.processes import Processes

pytestmark = pytest.mark.usefixtures("no_pages")
SITES = [
    "data={name: toys:ColoursAtSites, rows_per_class: 12, test_fraction: 0.4, val_fraction: 0.2}",
    "partition=column",
    "missing={ratio: 0.3, test_ratio: 0.3}",
    "completion={image: retrieval, text: retrieval}",
    "optim={optimizer: sgd, lr: 0.01}",
    "speed.together=1",
]
CASES = {
    "FedCLIP's stages": ["method=fedclip", "federation.rounds=4", "aggregator=fedprox"],
    "FedOTP's private prompt": [
        "method=fedotp",
        "scenario=personalised",
        "aggregator=fedadam",
        "federation={rounds: 4, participation: 0.67}",
    ],
    "adapted models": ["method={name: mmfed, width: 8}", "scenario=personalised"],
    "sums": ["method=toys:NearestMean"],
}


def task_in(config, cache_dir, data):
    encoders = Encoders(config.encoders, cache_dir, Processes())
    return define_task(config, encoders, data.class_names, False, ["image", "text"])


class Site:
    """It has its own rows, fills, encoders and model, and takes and gives only bytes."""

    def __init__(self, config, number, own):
        task = task_in(config, config.cache_dir, own)
        completion = Imputation(config, None, task.class_names, task.encoders).complete(own, ()).completion
        method, data = build_method(config, task), completion.after
        inference = parties.inference_for(config, task, method.to(Processes().device))
        inference.feed.prepare(*parties.rows_read(config, data, method))
        setup = parties.client_setup(config, task, inference, parties.aggregator_for(config))
        context, scenario = parties.evaluation_context(config, completion), setup.evaluator.scenario
        held_out = scenario.held_out(context)[0] if scenario.personalised else context.all_rows()
        self.client = Client(number, data.train, held_out, setup)

    def answer(self, work, request):
        broadcast = from_bytes(Broadcast, request, Processes().device)
        asked = [broadcast.request] if broadcast.request else []
        return to_bytes(getattr(self.client, work)(broadcast.tensors, broadcast.context, *asked))


class Wire(Runtime):
    def __init__(self, sites):
        self.sites, self.processes, self.carried = sites, Processes(), []

    def ask(self, site, work, *message):
        request = to_bytes(Broadcast(*message))
        self.carried += [request, site.answer(work, request)]
        return self.carried[-1]

    def fit(self, clients, broadcast, context):
        for number in clients:
            yield from_bytes(Update, self.ask(self.sites[number], "fit", broadcast, context))

    def evaluate(self, model, context, request):
        total = Statistics()
        for site in self.sites:
            total += from_bytes(Statistics, self.ask(site, "evaluate", model, context, request))
        return total


def federate(config, cache_of):
    data, sites = load_data(config).data, []
    for number, (name, rows) in enumerate(zip(data.sites, data.clients, strict=True)):
        validation, test = (
            [row for row in split if row.site == name] for split in (data.validation, data.test)
        )
        own = FederatedData(data.class_names, [rows], validation, test, [name])
        sites.append(Site(config.model_copy(update={"cache_dir": cache_of(name)}), number, own))
    task = task_in(config, cache_of("server"), data)
    server, wire = server_of(config, task, build_method(config, task), len(sites)), Wire(sites)
    records = [each.record for each in run_rounds(server, wire)]
    assert not server.state.owners
    own = {site.client.number: site.client.private | site.client.personal for site in sites}
    weights = replace(server.state, private=own).trained_tensors()
    return {name: value.cpu() for name, value in weights.items()}, records, wire.carried


@pytest.mark.parametrize("case", CASES)
@pytest.mark.soak
def test_a_federation_over_bytes_gives_the_simulations_weights_and_scores(lab, case):
    run, config = lab.train(*SITES, *CASES[case]), lab.config(*SITES, *CASES[case])
    weights, records, carried = federate(config, lambda _: config.cache_dir)
    torch.testing.assert_close(weights, run.weights, rtol=0, atol=0)
    assert [record["losses"] for record in records] == [*map(pytest.approx, run.column("losses"))]
    for key in ("clients", "communicated_values", "metrics", "validation", "by_site"):
        assert [record[key] for record in records] == run.column(key)
    for key in ("calibration", "by_class", "interval"):
        assert records[-1][key] == run.results[key] is not None
    assert not any(b"local_context" in message for message in carried)

    # With caches of their own, the sites encode in other batches, which round differently.
    weights, _, _ = federate(config, lambda name: lab.folder / name)
    torch.testing.assert_close(weights, run.weights, rtol=1e-3, atol=1e-5)
    assert not (lab.folder / "server").exists()

    if case == "FedCLIP's stages":
        assert ["contrastive" in record["losses"] for record in records] == [True, True, False, False]
    if case == "FedOTP's private prompt":
        first, second, *_ = (value for name, value in weights.items() if name.endswith("/local_context"))
        assert not torch.equal(first, second)
        assert [record["by_client"] for record in records] == run.column("by_client")


@given(st.dictionaries(st.text(max_size=5), st.floats(allow_nan=False, allow_infinity=False), max_size=3))
def test_an_update_comes_back_as_it_went(figures):
    table = torch.arange(6.0).view(2, 3)
    sums = {name: torch.tensor(value, dtype=torch.float64) for name, value in figures.items()}
    sent = Update(3, 9, {"a/b": table.T, "record": table}, figures, sums, figures)
    back = from_bytes(Update, to_bytes(sent))
    torch.testing.assert_close([back.tensors, back.sums], [sent.tensors, sent.sums], rtol=0, atol=0)
    assert [*back.tensors, *back.sums] == [*sent.tensors, *sent.sums]
    assert replace(back, tensors={}, sums={}) == replace(sent, tensors={}, sums={})


def test_a_message_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fedmm.utils.storage.FORMAT", 3)
        content = to_bytes(Statistics())
    with pytest.raises(UserError, match="A message has format 3"):
        from_bytes(Statistics, content)
