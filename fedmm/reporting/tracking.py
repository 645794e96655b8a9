"""Each round's figures, sent to Accelerate's trackers."""

from collections.abc import Sequence
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from fedmm.config.schema import Config, flatten
from fedmm.utils.errors import UserError, suggestion


def check_trackers(config: Config) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    if unknown := sorted(set(config.trackers) - set(installed)):
        raise UserError(
            f"The tracker '{unknown[0]}' is unknown or not installed. {suggestion(unknown[0], installed)}"
        )


class Tracking:
    def __init__(self, config: Config) -> None:
        check_trackers(config)
        self.config, self.trackers = config, list[Any]()

    def __enter__(self) -> None:
        settings = {key: str(value) for key, value in flatten(self.config.as_json())}
        for kind in (LOGGER_TYPE_TO_CLASS[name] for name in dict.fromkeys(self.config.trackers)):
            logs = str(self.config.output / "logs")
            tracker = kind("fedmm", logs) if kind.requires_logging_directory else kind("fedmm")
            tracker.start()
            tracker.store_init_configuration(settings)
            self.trackers.append(tracker)

    def __exit__(self, *_: object) -> None:
        for tracker in self.trackers:
            tracker.finish()

    def log_all(self, history: Sequence[dict[str, Any]]) -> None:
        with self:
            for record in history:
                self.log(record)

    def log(self, record: dict[str, Any]) -> None:
        curves = flatten(
            {key: value for key, value in record.items() if key not in ("by_class", "by_pattern")}
        )
        figures = {key.replace(".", "/"): value for key, value in curves if isinstance(value, float)}
        for tracker in self.trackers:
            tracker.log(figures, step=record["round"])
