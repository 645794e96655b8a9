"""What a site is shown before it agrees to join."""

from collections.abc import Mapping
from pathlib import Path

from fedmm import registry
from fedmm.config.yaml_text import to_yaml
from fedmm.sites.invitations import Invitation
from fedmm.sites.plan import Plan
from fedmm.utils.errors import first_few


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
    method = registry.find("method", config.method.name)
    weights = f"any weights that you train, in at most {config.federation.rounds:,} rounds"
    if not privacy.is_on:
        lines = []
        if method.takes_steps:
            lines.append(f"{weights}, your mean losses, and the share of your rows that have each modality")
        lines.append("your number of training rows")
        if config.sent_sums.description:
            lines.append(config.sent_sums.description)
        lines.append(
            "for scores: how many held-out rows of each class got each answer and each rounded probability"
        )
        if config.calibrate:
            lines.append("for calibration: the summed losses of your validation rows")
        return [*lines, "None of this has noise, and it may tell the coordinator about single rows"]
    guarantee = f"({privacy.epsilon:g}, {privacy.delta:g})-differential privacy for each {privacy.unit}"
    trusting = "It goes WITHOUT noise. You trust the coordinator to add that"
    return [
        "each class's count and sum of features, with every row clipped"
        if privacy.is_by_row
        else f"{weights}, clipped",
        f"{'You add the noise' if privacy.is_local else trusting}, for {guarantee}",
        "No score or loss",
    ]
