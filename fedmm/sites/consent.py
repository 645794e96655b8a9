"""What a site is told, in a few plain lines, before anything leaves it."""

from collections.abc import Mapping
from pathlib import Path

from fedmm import registry
from fedmm.sites.invitations import Invitation
from fedmm.sites.plan import Plan
from fedmm.utils.errors import first_few

UNITS = {"row": "row", "group": "group of rows, such as a patient's,", "client": "site's table"}


def describe(invitation: Invitation, plan: Plan, masked_sites: int, folders: Mapping[str, Path]) -> list[str]:
    config, name = plan.config, invitation.sites[invitation.site]
    return [
        f"You would be the site {name}, of {first_few(invitation.sites, 10)}. fedmm would dial "
        f"{invitation.credentials.address}, and train {config.method.name} on your table. The whole plan is "
        "in the invitation, which is a text file.",
        *(f"It would load {setting} from your folder {path}." for setting, path in folders.items()),
        *what_could_be_learned(plan, masked_sites, is_scored=True),
    ]


def what_could_be_learned(plan: Plan, masked_sites: int, is_scored: bool) -> list[str]:
    """`masked_sites` is how many sites' messages are seen only as a total, or 0."""
    privacy = plan.config.privacy
    lines = [f"What leaves this site: {_what_leaves(plan, is_scored)}. No image, text or file name does."]
    if privacy.is_local:
        lines.append(
            f"It has noise, for ({privacy.epsilon:g}, {privacy.delta:g})-differential privacy: that limits "
            f"how well it, or the model, can tell anyone whether one {UNITS[privacy.unit]} took part."
        )
        lines.append("What holds for many rows, such as what a class looks like, can be learned.")
    else:
        lines.append(
            "It has NO noise and no guarantee (privacy.exact). Whoever gets it, and has a copy of an image "
            "or a text, may well tell that it is in your table, and read its label."
        )
        if privacy.is_on:
            lines.append(
                f"You trust the coordinator to add noise to the model, for epsilon {privacy.epsilon:g}."
            )
    if masked_sites and privacy.is_local:
        lines.append(
            f"Masks show only the total of {masked_sites} sites, which share the noise. The guarantee holds "
            "if at most one other site works with the coordinator."
        )
    elif masked_sites:
        lines.append(
            f"Masks show only the total of {masked_sites} sites. That hides which site a row is at, but not "
            "the row."
        )
    else:
        lines.append("It is not masked, so whoever gets it sees this site's part by itself.")
    return lines


def _what_leaves(plan: Plan, is_scored: bool) -> str:
    config, privacy = plan.config, plan.config.privacy
    if privacy.is_by_row:
        return "each class's count and sum of features, and the features' summed products"
    weights = f"trained weights, in at most {config.federation.rounds:,} rounds"
    if privacy.is_on:
        return weights
    parts = (
        [f"{weights}, with your losses"] if registry.find("method", config.method.name).takes_steps else []
    )
    if config.sent_sums.description:
        parts.append(config.sent_sums.description)
    parts.append("your number of rows")
    if is_scored:
        parts.append("counts of the answers on your held-out rows, and their losses")
    return "; ".join(parts)
