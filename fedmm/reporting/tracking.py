"""Each round's figures, sent to Accelerate's trackers."""

from typing import Any

from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from fedmm.config.schema import Config, flatten
from fedmm.utils.errors import UserError, suggestion


class Tracking:
    def __init__(self, config: Config) -> None:
        # Accelerate would pass over a tracker that is not installed.
        installed = [str(tracker) for tracker in get_available_trackers()]
        for name in sorted(set(config.trackers) - set(installed)):
            raise UserError(
                f"The tracker '{name}' is unknown or not installed. {suggestion(name, installed)}"
            )
        self.config = config
        self.accelerator = Accelerator(
            mixed_precision="no",
            log_with=list(config.trackers) or None,
            project_dir=str(config.output / "logs"),
        )

    def __enter__(self) -> None:
        settings = {key: str(value) for key, value in flatten(self.config.as_json())}
        self.accelerator.init_trackers("fedmm", settings)

    def __exit__(self, *_: object) -> None:
        for tracker in self.accelerator.trackers:  # end_training would also dissolve the process group
            tracker.finish()

    def log(self, record: dict[str, Any]) -> None:
        figures = {key.replace(".", "/"): value for key, value in flatten(record) if isinstance(value, float)}
        self.accelerator.log(figures, step=record["round"])
