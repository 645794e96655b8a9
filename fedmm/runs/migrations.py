"""From what was stored in format 1 to today's, applied on reading. The stored files stay as they are.

Format 1 let releases add keys, so each rule says what a key stood for when it was absent.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fedmm import registry
from fedmm.config.migration import changes_to, migrate_settings
from fedmm.config.schema import overlay

Record = dict[str, Any]
QUOTED_ROWS = re.compile(r"(row\(s\) have the same \w+ as a \w+ row): .*", re.DOTALL)


def migrate_results(results: Record) -> Record:
    config, classes = results["config"], results["classes"]
    absent = {
        "headline": "harmonic_mean" if config["scenario"]["name"] == "base_to_novel" else "accuracy",
        "objective": "binary" if len(classes) == 2 else "single_label",
    }
    if "subject" not in results:
        absent["subject"] = _subject_of(config["data"]["name"])
    changed = {
        "config": migrate_settings(config),
        "data_notes": [QUOTED_ROWS.sub(r"\1.", note) for note in results.get("data_notes", ())],
    }
    return absent | migrate_round(results) | changed


def _subject_of(dataset: str) -> Any:
    if dataset not in registry.PARTS["dataset"]:
        return dataset
    subject = registry.find("dataset", dataset).subject
    return subject and asdict(subject)


def migrate_round(record: Record) -> Record:
    """Its mistakes quote rows, which only the page of examples may."""
    for figures in (record.get("by_pattern") or {}).values():
        figures.pop("mistakes", None)
    return record


def migrate_checkpoint(record: Record) -> Record:
    return record | {"config": migrate_settings(record["config"])}


def migrate_terms(terms: Record) -> Record:
    """What the parties to a plan agreed on: its settings by dotted key, and a few facts."""
    facts = {
        "the prefix of texts": "",
        "several labels a row": bool(terms.get("data.label_separator")),
    }
    migrated = terms | changes_to(terms) | facts
    # None of these changed what a site sent.
    unshared = ("format", "encoders.text_prefix", "completion.stand_ins", "method.cuts")
    return {key: value for key, value in migrated.items() if key not in unshared}


def migrate_contribution(record: Record) -> Record:
    """Its digest is of the terms as they were written."""
    return record | {"terms": migrate_terms(record["terms"]), "digested_terms": record["terms"]}


def migrate_keys(record: Record) -> Record:
    """The coordinator's, or an invitation."""
    terms = migrate_terms(record["terms"])
    plan = (
        {"plan": as_agreed_in_format_1(migrate_settings(record["plan"]), terms)} if "plan" in record else {}
    )
    return record | {"terms": terms, "is_migrated": True} | plan


def as_agreed_in_format_1(plan: Record, terms: Mapping[str, Any]) -> Record:
    """Sites that did not add noise themselves had agreed to send exact values."""
    noise = terms.get("privacy.noise") or ("server" if terms.get("privacy.unit") == "client" else "clients")
    is_exact = not terms.get("privacy.epsilon") or noise == "server"
    return overlay(plan, {"privacy": {"exact": True}}) if is_exact else plan
