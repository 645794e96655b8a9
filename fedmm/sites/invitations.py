"""`fedmm invite`: the coordinator's keys, and for each site one file with its own keys and the plan."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from fedmm import registry
from fedmm.assembly.privacy import masked_sites_for
from fedmm.config.schema import PART_KINDS, PLACES, Config
from fedmm.encoders.pretrained import ShapeOnlyModel
from fedmm.federation.privacy.masks import session_of
from fedmm.runs.migrations import migrate_keys
from fedmm.runs.outputs import Output
from fedmm.runtimes.network.credentials import Credentials, provision
from fedmm.sites.plan import Plan, model_folders
from fedmm.utils.console import say
from fedmm.utils.errors import Damaged, UserError
from fedmm.utils.files import folder_digest
from fedmm.utils.hashing import digest
from fedmm.utils.permissions import OWNER_ONLY, make_private_folder
from fedmm.utils.storage import read_json, write_json
from fedmm.version import build

KEYS = "coordinator.keys"
MOST_BYTES = 2**24  # of an invitation, whose plan may list many classes


class _Stored(BaseModel):
    sites: list[str]  # in the order of their numbers
    terms: dict[str, Any]
    is_migrated: bool = Field(False, exclude=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > MOST_BYTES:
            raise Damaged(f"{path} is too large to be from fedmm invite.")
        try:
            return cls.model_validate(read_json(path, migrate=migrate_keys))
        except ValidationError as error:
            raise Damaged(f"{path} is damaged, or is not from fedmm invite.") from error

    def masked_sites(self, config: Config) -> int:
        """Sites that were invited in format 1 agreed to a federation without masks."""
        return 0 if self.is_migrated else masked_sites_for(config, len(self.sites))

    def session(self, run: str, public_keys: Sequence[str]) -> bytes:
        return session_of(digest("over a network", self.terms, self.sites, run), public_keys)


class Keys(_Stored):
    server: Credentials
    administrator: Credentials


class Invitation(_Stored):
    site: NonNegativeInt
    version: str  # the build that made it
    plan: dict[str, Any]
    folders: dict[str, str]  # by setting, the digest of each model's folder that the plan names
    credentials: Credentials


def network_plan(file: str, overrides: Sequence[str] = (), earlier: Mapping[str, Any] | None = None) -> Plan:
    """A site that marks no test rows has some drawn, so that the model is scored. Sites make new keys."""
    plan = Plan.read(file, overrides, _refuse, earlier)
    refuse_plug_ins(plan.config.as_json())
    return plan.changed({"data": {"test_fraction": plan.test_fraction}, "sites": None})


def _refuse(name: str) -> NoReturn:
    raise UserError(f"The plan names {name}. A site runs only what is part of fedmm, and no plug-in.")


def refuse_plug_ins(settings: dict[str, Any]) -> None:
    """Before the settings are validated, which would import them."""
    for place, kind in PART_KINDS.items():
        name: Any = settings
        for key in (*place.split("."), "name"):
            name = name.get(key) if isinstance(name, dict) else None
        if not isinstance(name, str) or name not in registry.PARTS[kind]:
            _refuse(f"the {kind} {name}")


def _is_a_name(name: str) -> bool:
    """It names a file too. Many scripts write their vowels as marks."""
    is_lettering = [unicodedata.category(each)[0] in "LMN" or each == "_" for each in name]
    rest = {each for each, is_letter in zip(name, is_lettering, strict=True) if not is_letter}
    return 0 < len(name) <= 64 and is_lettering[0] and rest <= set(" .-\u200c\u200d")


def invite(file: str, sites: Sequence[str], address: str, out: Path) -> None:
    if unfit := [name for name in sites if not _is_a_name(name)]:
        raise UserError(
            f"'{unfit[0]}' cannot name a site. Use up to 64 letters, digits, spaces, dots or hyphens."
        )
    if len({name.casefold() for name in sites}) < len(sites):
        raise UserError("Two sites have the same name. Give each its own.")
    names, plan = sorted(sites), network_plan(file)  # as a simulation numbers them
    paths = [out / f"{name}.invitation" for name in names]
    # New keys are never the same job as the old ones.
    reason = "already has keys, and new ones would lock their federation out"
    output = Output(out, "--out", lambda: reason, [KEYS, *(path.name for path in paths)])
    output.require_free()
    task = plan.task(plan.encoders(kind=ShapeOnlyModel))
    plan.method(task)
    server, administrator, credentials = provision(address, len(names))

    settings = plan.config.model_dump(mode="json", exclude=PLACES)
    settings["aggregator"].pop("probe", None)
    settings["encoders"]["text_prefix"] = task.encoders.text_prefix  # a site's copy may have another name
    folders = {setting: folder_digest(path) for setting, path in model_folders(plan.config).items()}
    terms = plan.terms(task)
    make_private_folder(out)
    with output.claimed():
        for site, (path, own) in enumerate(zip(paths, credentials, strict=True)):
            invitation = Invitation(
                sites=names,
                terms=terms,
                site=site,
                version=build(),
                plan=settings,
                folders=folders,
                credentials=own,
            )
            write_json(path, invitation.model_dump(), OWNER_ONLY)
        keys = Keys(sites=names, terms=terms, server=server, administrator=administrator)
        write_json(out / KEYS, keys.model_dump(), OWNER_ONLY)
    say("\n".join(map(str, paths)))
    say(
        "Each holds a private key, so send it to its site alone, in a safe way. They last 360 days.\n"
        f"Then run: fedmm coordinate {file} {out}"
    )
