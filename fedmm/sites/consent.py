"""What a site is shown before it agrees to join."""

from collections.abc import Mapping
from pathlib import Path

from fedmm import registry
from fedmm.config.yaml_text import to_yaml
from fedmm.method import Method
from fedmm.sites.invitations import Invitation
from fedmm.sites.plan import Plan
from fedmm.utils.errors import first_few


def sends_sums(plan: Plan) -> bool:
    return registry.find("method", plan.config.method.name).server_update is not Method.server_update


def describe(invitation: Invitation, plan: Plan, folders: Mapping[str, Path]) -> str:
    config, name = plan.config, invitation.sites[invitation.site]
    agreed = {key: value for key, value in config.as_json().items() if key in invitation.plan}
    lines = [
        to_yaml(agreed),
        f"This is the plan. You would be the site {name}, of {first_few(invitation.sites, 10)}.",
        f"fedmm would dial {invitation.credentials.address}, and train {config.method.name} on your table.",
        *(f"It would load {setting} from your folder {path}." for setting, path in folders.items()),
        "\nWhat would leave this machine:",
        *(f"- {line}" for line in _what_leaves(plan)),
        "No picture, text, file name, error message or log would leave it.",
    ]
    return "\n".join(lines)


def _what_leaves(plan: Plan) -> list[str]:
    config, privacy = plan.config, plan.config.privacy
    sums = "for each class, the number of your training rows and the sum of their features"
    weights = f"the weights that you train, in at most {config.federation.rounds:,} rounds"
    takes_steps = registry.find("method", config.method.name).takes_steps
    if not privacy.is_on:
        return [
            *[f"{weights}, with your number of rows and mean losses"] * takes_steps,
            *[sums + ("" if takes_steps else ", and of their products")] * sends_sums(plan),
            "for scores: how many held-out rows of each class got each answer and each rounded probability",
            *["for calibration: the summed losses of your validation rows"] * config.calibrate,
            "None of this has noise, and it may tell the coordinator about single rows",
        ]
    guarantee = f"({privacy.epsilon:g}, {privacy.delta:g})-differential privacy for each {privacy.unit}"
    return [
        f"{sums if privacy.is_by_row else weights}, clipped",
        f"You add the noise, for {guarantee}"
        if privacy.is_local
        else f"You send it WITHOUT noise, and trust the coordinator to add that, for {guarantee}",
        "No score, loss or exact count",
    ]
