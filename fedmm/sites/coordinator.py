"""`fedmm coordinate`: the server of a federation over a network, from its first round to its run folder."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedmm.assembly.participants import RealSites
from fedmm.experiment import fit
from fedmm.federation.aggregators.base import private_names
from fedmm.federation.messages import Broadcast
from fedmm.federation.privacy.masks import MasksDoNotCancel, fingerprint_of
from fedmm.federation.server import round_context
from fedmm.reporting import terminal
from fedmm.runs.folder import RunFolder
from fedmm.runs.opening import read_model, rounds_of
from fedmm.runs.results import Federation, Results
from fedmm.runtimes.network.credentials import require_nvflare
from fedmm.runtimes.network.ends import listening
from fedmm.runtimes.network.envelopes import DONE, Envelope
from fedmm.runtimes.network.runtime import Network
from fedmm.sites.invitations import KEYS, Keys, network_plan
from fedmm.sites.plan import differences
from fedmm.sites.server import server_of
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.processes import Processes
from fedmm.utils.storage import read_json, write_json


def coordinate(file: str, keys_folder: Path, overrides: Sequence[str], timeout: float) -> None:
    require_nvflare()
    if not (keys_folder / KEYS).is_file():
        raise UserError(f"{keys_folder} has no {KEYS}. Give the folder that fedmm invite wrote.")
    keys, processes = Keys.read(keys_folder / KEYS), Processes()
    plan = network_plan(file, overrides, keys.terms if keys.is_migrated else None)
    plan = plan.changed({"federation": {"clients": len(keys.sites)}})
    config = plan.config
    task = plan.task(plan.encoders(keys.is_migrated))
    method, terms = plan.method(task), plan.terms(task)
    if terms["federation.rounds"] < keys.terms["federation.rounds"] and not config.privacy.is_on:
        del terms["federation.rounds"]  # the sites have agreed to more
    if other := differences(terms, keys.terms):
        raise UserError(f"The sites' invitations hold another plan: {other}. Invite them again.")

    folder = RunFolder(config, processes)
    results, progress_file = folder.finished_results(), folder.path / "federation.json"
    if results and not progress_file.exists():
        raise UserError(f"{folder.path} holds another run. Choose another output.")
    with folder.claimed(even_if_finished=True):
        new: dict[str, Any] = {"federation": keys.server.federation, "run": uuid.uuid4().hex, "delivered": []}
        state = read_json(progress_file, *new) if progress_file.exists() else new
        if state["federation"] != new["federation"]:
            raise UserError(f"{folder.path} holds a run of other invitations. Choose another output.")
        if results:
            terminal.show_results(results, folder.path)
        waiting = [number for number, name in enumerate(keys.sites) if name not in state["delivered"]]
        if not waiting:
            return
        write_json(progress_file, state)
        noise_key = None if results else folder.noise_key(state["run"])
        server = server_of(config, task, method, len(keys.sites), noise_key)
        with listening(keys.server, keys.administrator, len(keys.sites), folder.path / "network.log") as hub:
            say(f"Listening at {keys.server.address} for {first_few([keys.sites[n] for n in waiting], 10)}.")
            network = Network(
                hub, server, config.privacy, keys.sites, state["run"], folder.path / ".replies", timeout
            )
            if keys.masked_sites(config):
                state["public_keys"] = state.get("public_keys") or network.collect_keys()
                write_json(progress_file, state)
                network.public_keys = state["public_keys"]
                fingerprint = fingerprint_of(keys.session(network.run, network.public_keys))
                say(f"Messages are masked. The fingerprint of the sites' keys is {fingerprint}.")
            if not results:
                is_partial = bool(private_names(method, server.aggregator))
                federation = Federation(
                    by="network",
                    sites=keys.sites,
                    id=keys.server.federation,
                    lacks_private_tensors=is_partial,
                    is_masked=bool(network.public_keys),
                    test_fraction=plan.test_fraction,
                )
                participants = RealSites(federation, {"run": network.run}, task.encoders)
                try:
                    results = fit(server, network, folder, participants)
                except MasksDoNotCancel:
                    network.drop_last_replies()
                    raise
                terminal.show_results(results, folder.path)
            for site, reply in network.replies_to(
                waiting, _last_request(network, folder, results), len(DONE)
            ):
                if reply == DONE:
                    state["delivered"].append(keys.sites[site])
                    write_json(progress_file, state)
    if left := [name for name in keys.sites if name not in state["delivered"]]:
        return say(f"The model has not reached {first_few(left, 10)}. The same command offers it again.")
    say("Every site has the model.")


def _last_request(network: Network, folder: RunFolder, results: Results) -> Envelope:
    config, rounds = folder.config, results.rounds
    scales = {pattern: (own.scale, own.rows) for pattern, own in (results.calibration or {}).items()}
    model = Broadcast(
        read_model(folder.path, results), round_context(rounds, rounds, config.optim, config.seed)
    )
    trained = sorted({site for record in rounds_of(folder.path, results) for site in record["clients"]})
    return Envelope(
        network.heading("finish").model_copy(update={"trained": trained, "scales": scales}), model
    )
