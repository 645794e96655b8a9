"""The one rule: what leaves a site has a stated guarantee, unless the plan says `privacy.exact: true`."""

from fedmm import registry
from fedmm.config.files import validate
from fedmm.config.schema import Config, overlay
from fedmm.federation.privacy.settings import SITES_EPSILON
from fedmm.utils.errors import UserError

ACCEPTING = "If the sites accept that, set privacy.exact=true in the plan"


def with_sites_privacy(config: Config) -> Config:
    privacy, name = config.privacy, config.method.name
    if privacy.exact or privacy.is_local:
        return config
    if privacy.noise == "server":
        raise UserError(
            f"With privacy.noise=server, sites send exact values, which can give rows away. {ACCEPTING}."
        )
    if privacy.is_on:
        return _changed(config, noise="clients")
    if registry.find("method", name).takes_steps:
        raise UserError(
            f"{name} has no useful guarantee for rows, so what the sites send can give them away. "
            f"{ACCEPTING}. Otherwise choose method=gaussian, which adds noise."
        )
    return _changed(config, epsilon=SITES_EPSILON, unit="group" if config.has_groups_at_clients else "row")


def _changed(config: Config, **privacy: object) -> Config:
    changed: Config = validate(overlay(config.as_json(), {"privacy": privacy}))
    return changed
