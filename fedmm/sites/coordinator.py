"""`fedmm coordinate`: the server of a federation over a network, from its first round to its run folder."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import torch

from fedmm.encoders.catalog import Encoders
from fedmm.federation.messages import Broadcast
from fedmm.federation.privacy.accounting import Guarantee
from fedmm.federation.rounds import run_rounds
from fedmm.federation.server import round_context
from fedmm.reporting import terminal
from fedmm.reporting.tracking import Tracking
from fedmm.runs.assembly import strategy_for
from fedmm.runs.folder import RunFolder
from fedmm.runs.protection import guarantee_for
from fedmm.runs.records import Record, read_model, read_results, rounds_of
from fedmm.runtimes.nvflare.credentials import require_nvflare
from fedmm.runtimes.nvflare.ends import listening
from fedmm.sites.envelopes import DONE, Envelope, Heading
from fedmm.sites.invitations import KEYS, Keys, network_plan
from fedmm.sites.network import Network
from fedmm.sites.outcome import finish, results_of, server_of
from fedmm.sites.plan import differences
from fedmm.utils.console import progress, say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.processes import Processes
from fedmm.utils.storage import read_json, write_json


def coordinate(file: str, keys_folder: Path, overrides: Sequence[str], timeout: float) -> None:
    require_nvflare()
    if not (keys_folder / KEYS).is_file():
        raise UserError(f"{keys_folder} has no {KEYS}. Give the folder that fedmm invite wrote.")
    keys, processes = Keys.read(keys_folder / KEYS), Processes()
    plan = network_plan(file, overrides).changed({"federation": {"clients": len(keys.sites)}})
    config = plan.config
    encoders = Encoders(config.encoders, config.cache_dir, processes)
    method, terms = plan.method(encoders), plan.terms(encoders)
    if terms["federation.rounds"] < keys.terms["federation.rounds"] and not config.privacy.is_on:
        del terms["federation.rounds"]  # the sites have agreed to more
    if other := differences(terms, keys.terms):
        raise UserError(f"The sites' invitations hold another plan: {other}. Invite them again.")

    folder = RunFolder(config, processes)
    results, progress_file = folder.finished_results(), folder.path / "federation.json"
    if results and not progress_file.exists():
        raise UserError(f"{folder.path} holds another run. Choose another output.")
    with folder.claimed(even_if_finished=True):
        new: Record = {"federation": keys.server.federation, "run": uuid.uuid4().hex, "delivered": []}
        state = read_json(progress_file, *new) if progress_file.exists() else new
        if state["federation"] != new["federation"]:
            raise UserError(f"{folder.path} holds a run of other invitations. Choose another output.")
        if results:
            terminal.show_results(results, folder.path)
        if not (waiting := [n for n, name in enumerate(keys.sites) if name not in state["delivered"]]):
            return
        write_json(progress_file, state)
        with listening(keys.server, keys.administrator, len(keys.sites), folder.path / "network.log") as hub:
            say(f"Listening at {keys.server.address} for {first_few([keys.sites[n] for n in waiting], 10)}.")
            network = Network(
                hub, plan, method, keys.sites, state["run"], folder.path / ".replies", timeout, processes
            )
            results = results or _train(
                network, encoders, folder, guarantee_for(config, method, len(keys.sites))
            )
            for site, reply in network.replies_to(
                waiting, _last_request(network, folder, results), len(DONE)
            ):
                state["delivered"] += [keys.sites[site]] * (reply == DONE)
                write_json(progress_file, state)
    if left := [name for name in keys.sites if name not in state["delivered"]]:
        return say(f"The model has not reached {first_few(left, 10)}. The same command offers it again.")
    say("Every site has the model.")


def _train(network: Network, encoders: Encoders, folder: RunFolder, guarantee: Guarantee | None) -> Record:
    plan, method, origin = network.plan, network.method, {"run": network.run}
    folder.write_setup(None)
    server = server_of(plan, method, encoders, len(network.sites), guarantee, folder.noise_key(network.run))
    checkpoint, history = folder.resume(origin)
    network.trained = {site for record in history for site in record["clients"]}
    if checkpoint:
        server.state = checkpoint
        say(f"Resuming after round {checkpoint.round}.")
    tracking = Tracking(plan.config)
    with (
        torch.enable_grad(),
        tracking,
        progress("Training", server.rounds - server.state.round, "round") as bar,
    ):
        for record in run_rounds(server, network):
            history.append(
                record := record
                | {"rows": None if guarantee else network.rows, "absent": sorted(network.absent)}
            )
            folder.save_round(record, server.state, origin)
            network.end_round()
            tracking.log(record)
            bar.set_postfix_str(terminal.round_status(record, plan.metric), refresh=False)
            bar.update()
    network.end_round()  # a kill may have come before the last one's, and left replies that have no noise
    rows = {site: count for record in history for site, count in (record["rows"] or {}).items()}
    federation = {
        "by": "network",
        "sites": list(network.sites),
        "absent": {
            site: count
            for site in network.sites
            if (count := sum(site in each["absent"] for each in history))
        },
        "lacks_private_tensors": bool(strategy_for(plan.config).private_names(method)),
    }
    results = results_of(plan, method, encoders, history, guarantee, federation, sum(rows.values()) or None)
    finish(folder, server.state, results)
    return read_results(folder.path)


def _last_request(network: Network, folder: RunFolder, results: Record) -> Envelope:
    config, rounds = network.plan.config, results["rounds"]
    scales = {pattern: (own["scale"], own["rows"]) for pattern, own in (results["calibration"] or {}).items()}
    model = Broadcast(
        read_model(folder.path, results), round_context(rounds, rounds, config.optim, config.seed)
    )
    trained = sorted({site for record in rounds_of(folder.path, results) for site in record["clients"]})
    return Envelope(Heading(run=network.run, work="finish", trained=trained, scales=scales), model)
