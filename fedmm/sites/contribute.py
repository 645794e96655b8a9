"""`fedmm contribute`: a site's side of a federation by files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedmm.assembly.privacy import guarantee_for, masking_for
from fedmm.config.files import read_overrides
from fedmm.config.trust import Trust, no_code
from fedmm.federation.messages import Update
from fedmm.federation.privacy.masks import Masks, fingerprint_of, public_key_of
from fedmm.federation.server import round_context
from fedmm.method import BaseMethod
from fedmm.method.tensors import read_from
from fedmm.runs.opening import digest_tensors
from fedmm.runs.outputs import Output
from fedmm.sites import consent
from fedmm.sites.account import Account, masks_used, series_terms
from fedmm.sites.contributions import About, Contribution, files_session, in_one_exchange, method_for_files
from fedmm.sites.keys import read_key
from fedmm.sites.plan import Plan
from fedmm.sites.released_cache import enter_cached_files
from fedmm.sites.site import Site, guard_small_classes, own_table, read_rows
from fedmm.utils.console import say
from fedmm.utils.errors import UserError, first_few
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import private_mode


def contribute(
    file: str,
    table: Path,
    out: Path,
    overrides: Sequence[str] = (),
    trust: Trust = no_code,
    key_file: Path | None = None,
) -> None:
    plan = in_one_exchange(Plan.read(file, overrides, trust))
    config, typed = plan.config, read_overrides(overrides, tell=lambda _: None)
    key = _own_key(plan, key_file)
    public_key, public_keys = public_key_of(key) if key else None, sorted(plan.public_keys.values())
    source = own_table(plan, table, list(typed.get("data", {}).get("columns") or ()))
    task = plan.task(plan.encoders(), source.has_label_lists())
    method = method_for_files(plan, task)
    terms = plan.terms(task)
    output = Output(out, "--out", lambda: _objection(out, terms, method))
    output.require_free()
    data = read_rows(plan, task, source, "", is_by_files=True)
    guard_small_classes(plan, task, data)

    masked_sites = len(public_keys) if plan.masks_files else 0
    guarantee = guarantee_for(config, method, 1, masked_sites)
    if guarantee:
        enter_cached_files(plan, method, data)
    series = series_terms(terms, method, digest(public_keys) if masked_sites else None)
    account = Account.of(plan, method, series, data.train, guarantee, public_key)
    broadcast, context = read_from(method, method.trained()), round_context(1, 1, config.optim, config.seed)

    with output.claimed():
        _require_same_table(out, account)
        sums = None
        if account.is_due:
            site = Site.of(plan, task, data, 0, method, account.guarantee or guarantee, is_scored=False)
            sums = site.sums_of(account.new_rows, broadcast, context)
        releases = account.record(sums)
        rows = 1 if guarantee else len(data.train)
        update, session = Update(0, rows, {}, sums=account.total_of(releases)), None
        if key and masked_sites:
            session = files_session(plan, terms)
            masking = replace(masking_for(config, method), masks=Masks(key, session), public_keys=public_keys)
            update = masking.on_client(update, broadcast, context)
            if not account.ledger.claim_masks(digest(public_key, session.hex()), digest_tensors(update.sums)):
                raise masks_used(config.privacy.edition)
        about = About(
            terms=terms,
            rows=update.rows,
            site=account.site,
            releases=[each.entry.id for each in releases],
            public_key=public_key,
            session=session.hex() if session else None,
        )
        Contribution(about, update.sums).write(out, private_mode(out.parent))

    lines = [f"\n{out} ({out.stat().st_size / 1e6:,.2f} MB) is the file to send."]
    lines += [*consent.what_could_be_learned(plan, masked_sites, is_scored=False), *account.notes()]
    if session:
        lines.append(
            f"Before you send it, check that every site has the fingerprint {fingerprint_of(session)}."
        )
    if data.test:
        lines.append(
            f"{len(data.test):,} row(s) are held out. fedmm evaluate scores the shared model on them."
        )
    say("\n".join(lines))


def _require_same_table(out: Path, account: Account) -> None:
    """With noise, a file stands for all that its table has released."""
    if account.guarantee and out.exists():
        others = {each.entry.id for each in account.ledger.releases} - {
            each.entry.id for each in account.series
        }
        if others.intersection(Contribution.read(out).about.releases):
            raise UserError(
                f"{out} holds the sums of other rows. If they are this site's, give its whole table, with "
                "the old rows and the new. Otherwise choose another --out."
            )


def _own_key(plan: Plan, key_file: Path | None) -> X25519PrivateKey | None:
    if key_file is None:
        if plan.masks_files:
            raise UserError(
                "The plan lists the sites' keys, so its files are masked. Give yours with --key. "
                "A site that is not listed can add sites=null, and send its file without masks."
            )
        return None
    key = read_key(key_file)
    if plan.public_keys and public_key_of(key) not in plan.public_keys.values():
        raise UserError(
            f"{key_file} is not the key of any site in the plan ({first_few(plan.public_keys, 10)}). "
            f"Its public key is {public_key_of(key)}. Check the plan's copy of it."
        )
    return key


def _objection(out: Path, terms: dict[str, Any], method: BaseMethod) -> str | None:
    """A site may replace its file as its table grows, under the same plan."""
    try:
        other = Contribution.read(out).about.other_plan(terms, method)
    except UserError:
        return "exists, and is no contribution"
    return f"was made for another plan or encoder: {other}" if other else None
