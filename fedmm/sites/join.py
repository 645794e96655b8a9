"""`fedmm join`: a site in a federation over a network. An error ends it here, and is told to nobody else."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from fedmm.assembly.privacy import guarantee_for
from fedmm.config.files import read_overrides, validate
from fedmm.config.schema import flatten, overlay
from fedmm.federation.privacy.masks import public_key_of
from fedmm.options import setting_of
from fedmm.reporting import terminal
from fedmm.runs.folder import RunFolder
from fedmm.runtimes.network.credentials import require_nvflare
from fedmm.runtimes.network.ends import Dialler, dialling
from fedmm.runtimes.network.envelopes import Envelope
from fedmm.sites import consent
from fedmm.sites.account import RUN, Account, series_terms
from fedmm.sites.invitations import Invitation, refuse_plug_ins
from fedmm.sites.keys import read_key, write_new_key
from fedmm.sites.member import Member
from fedmm.sites.plan import MODELS, OWN, Plan, differences, is_under, model_folders
from fedmm.sites.site import Site, guard_small_classes, own_table, read_rows
from fedmm.sites.site_state import SiteState
from fedmm.utils.console import say
from fedmm.utils.errors import UserError
from fedmm.utils.files import folder_digest
from fedmm.utils.hashing import digest
from fedmm.utils.processes import Processes
from fedmm.version import build

POLL_SECONDS, FAREWELL_SECONDS = 0.02, 2


def join(file: Path, table: Path, overrides: Sequence[str], agrees: Callable[[str], bool]) -> None:
    require_nvflare()
    invitation, changes = Invitation.read(file), read_overrides(overrides)
    plan = plan_in(invitation, changes)
    config, processes, name = plan.config, Processes(), invitation.sites[invitation.site]
    folder = RunFolder(config, processes)
    if results := folder.finished_results():
        if not results.federation or results.federation.id != invitation.credentials.federation:
            raise UserError(f"{folder.path} holds another run. Choose another output.")
        if not table.is_file():
            raise UserError(f"{table} is not a file. Give this site's table.")
        say(f"The run in {folder.path} has finished, so the table was not read again.")
        return terminal.show_results(results, folder.path)

    invitation.credentials.require_current("The invitation", "ask the coordinator for a new one")
    own = {key for key, _ in flatten(changes)}
    folders = {
        setting: path for setting, path in model_folders(config).items() if setting_of(setting) not in own
    }
    if unvouched := sorted(folders.keys() - invitation.folders.keys()):
        raise UserError(
            f"The plan names a folder of this machine under {unvouched[0]}. fedmm reads none on its word."
        )
    masked_sites = invitation.masked_sites(config)
    say("\n".join(consent.describe(invitation, plan, masked_sites, folders)))
    if invitation.version != build():
        say(
            f"The invitation is from fedmm {invitation.version}. "
            f"The coordinator must now run {build()}, as you do."
        )
    task = plan.task(plan.encoders(invitation.is_migrated))
    source = own_table(plan, table, list(changes.get("data", {}).get("columns") or ()))
    data = read_rows(plan, task, source, name)
    guard_small_classes(plan, task, data)
    if not agrees("Join?"):
        raise UserError("You did not agree, and nothing was sent.")
    for setting, path in folders.items():
        if folder_digest(path) != invitation.folders[setting]:
            raise UserError(f"{path} is not the coordinator's model. Set {setting} to a copy of that.")

    method = plan.method(task)
    if other := differences(plan.terms(task), invitation.terms):
        raise UserError(
            f"The coordinator has other models or settings: {other}. A hub model takes id@revision."
        )
    guarantee = guarantee_for(config, method, len(invitation.sites), masked_sites)
    federation = invitation.credentials.federation
    with folder.claimed(), torch.enable_grad():
        key_file = folder.path / "site.key"
        key = read_key(key_file) if key_file.exists() else write_new_key(key_file)
        if config.privacy.is_by_row and config.privacy.is_local:  # its sums can serve another federation too
            series = series_terms(plan.terms(task), method, federation if masked_sites else None)
        else:
            series = series_terms(plan.terms(task), method, None) | {RUN: public_key_of(key)}
        account = Account.of(plan, method, series, data.train, guarantee)
        for note in account.notes():
            say(note)
        site = Site.of(plan, task, data, invitation.site, method, account.guarantee or guarantee)
        site = site.limited_to(account.rows_allowed)
        folder.write_setup(site.completed.completion.summary())
        about = digest(federation, invitation.site, [row.fingerprint for row in data.train])
        state = SiteState(folder.path, site.client, about)
        member = Member(invitation, plan, site, task, account, folder, state, key, masked_sites > 0, agrees)
        with dialling(invitation.credentials, invitation.site, folder.path / "network.log") as dialler:
            _serve(member, dialler)


def plan_in(invitation: Invitation, changes: dict[str, object]) -> Plan:
    """Where things are on this machine is never the invitation's to say."""
    if invitation.site >= len(invitation.sites):
        raise UserError("The invitation is damaged: it is for none of its sites. Ask for it again.")
    if fixed := [key for key, _ in flatten(changes) if not is_under(key, (*OWN, *MODELS))]:
        raise UserError(
            f"{fixed[0]} is the plan's to set. A site can set: {', '.join((*OWN[:-1], *MODELS))}."
        )
    settings = {key: value for key, value in invitation.plan.items() if key not in OWN}
    refuse_plug_ins(settings)
    settings["data"] = {key: value for key, value in settings["data"].items() if key != "image_root"}
    settings["aggregator"] = {key: value for key, value in settings["aggregator"].items() if key != "probe"}
    own: dict[str, object] = {
        "output": f"runs/{Path(invitation.sites[invitation.site]).name.strip('.')}-joined",
        "trackers": [],
    }
    own |= {"federation": {"clients": len(invitation.sites)}}
    return Plan.of(validate(overlay(overlay(settings, own | {"data": {"root": None}}), changes)).as_json())


def _serve(member: Member, dialler: Dialler) -> None:
    box, was_reached = dialler.mailbox, None
    while not member.folder.results.exists():
        is_reached = dialler.keep_up()
        if is_reached != was_reached:
            say(
                f"{'Connected to' if is_reached else 'Waiting for'} the coordinator at {dialler.own.address}."
            )
            was_reached = is_reached
        if box.tag("request") == box.tag("reply"):
            time.sleep(POLL_SECONDS)
            continue
        tag, request = box.get("request")
        box.put(
            "reply", tag, member.answer(Envelope.from_bytes(request, member.task.encoders.processes.device))
        )
    until = time.monotonic() + 10 * FAREWELL_SECONDS
    while box.tag("taken") != box.tag("reply") and time.monotonic() < until:
        time.sleep(POLL_SECONDS)
    time.sleep(FAREWELL_SECONDS)  # for the last word to arrive
