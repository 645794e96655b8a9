"""Clients that share nothing with the server or each other but bytes give what the simulation gives."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedmm.config.options import build
from fedmm.data.federated import FederatedData
from fedmm.encoders.catalog import Encoders
from fedmm.evaluation.scoring import Scoring
from fedmm.evaluation.statistics import Statistics
from fedmm.federation.client import Client
from fedmm.federation.messages import Broadcast, Update, from_bytes, to_bytes
from fedmm.federation.rounds import run_rounds
from fedmm.runs import assembly
from fedmm.runs.preparation import build_method, fill_gaps, load_data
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


class Site:
    """It has its own rows, fills, encoders and model, and takes and gives only bytes."""

    def __init__(self, config, number, own):
        encoders = Encoders(config.encoders, config.cache_dir, Processes())
        completion = fill_gaps(config, own, None, encoders).completion
        method, data = build_method(config, own.class_names, encoders), completion.after
        inference = assembly.inference_for(config, method.to(Processes().device), Processes().device)
        inference.feed.prepare(*assembly.rows_read(config, data, method))
        setup = assembly.client_setup(config, inference, assembly.strategy_for(config), own.class_names)
        context, scenario = assembly.evaluation_context(config, completion), setup.evaluator.scenario
        held_out = scenario.held_out(context)[0] if scenario.personalised else context.all_rows()
        self.client = Client(number, data.train, held_out, setup)

    def answer(self, work, request):
        broadcast = from_bytes(Broadcast, request, Processes().device)
        asked = [broadcast.request] if broadcast.request else []
        return to_bytes(getattr(self.client, work)(broadcast.tensors, broadcast.context, *asked))


class Wire:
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
    method = build_method(
        config, data.class_names, Encoders(config.encoders, cache_of("server"), Processes())
    )
    inference = assembly.inference_for(config, method, Processes().device)
    scoring = Scoring(build("scenario", config.scenario), data.class_names, calibrates=True)
    server, wire = (
        assembly.server_for(config, inference, assembly.strategy_for(config), scoring, len(sites)),
        Wire(sites),
    )
    records = list(run_rounds(server, wire))
    assert not server.state.owners
    own = {site.client.number: site.client.private | site.client.personal for site in sites}
    weights = replace(server.state, private=own).trained_tensors()
    return {name: value.cpu() for name, value in weights.items()}, records, wire.carried


@pytest.mark.parametrize("case", CASES)
def test_a_federation_over_bytes_gives_the_simulations_weights_and_scores(lab, case):
    run, config = lab.train(*SITES, *CASES[case]), lab.config(*SITES, *CASES[case])
    weights, records, carried = federate(config, lambda _: config.cache_dir)
    torch.testing.assert_close(weights, run.weights, rtol=0, atol=0)
    for key in ("clients", "losses", "communicated_values", "metrics", "validation", "by_site"):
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


def test_a_message_of_another_version_is_refused(monkeypatch):
    content = to_bytes(Statistics())
    monkeypatch.setattr("fedmm.utils.storage.FORMAT", 2)
    with pytest.raises(UserError, match="A message has format 1"):
        from_bytes(Statistics, content)
