"""The speed table: each workload in each precision, by fedmm and by plain PyTorch."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workloads import COMPARED, FEDMVP, FILLS, STEPS, TURNS, on

MODELS = ("rn50", "vit-b16", "vit", "bert", "small-vit")
BOOKKEEPING = ["cache_dir=cache", "trackers=[]"]
TITLES = {
    "live": "`promptfl` round, `views: live`",
    "fill-rn50": "caching an image, ResNet-50",
    "fill-vit": "caching an image, ViT-B/16",
}


@dataclass
class Table:
    measure: Callable[..., Any]  # calls the function of measure.py that it names, in `folder`
    folder: Path
    dataset: str
    settings: Sequence[str]
    precisions: Sequence[str]  # fp32 first
    turns: int | None = None
    is_profiled: bool = False
    is_tiny: bool = False
    times_cold_start: bool = True
    _plain: dict[tuple[str, str], Any] = field(default_factory=dict)

    def words(self, workload: list[str]) -> list[str]:
        return [*on(self.dataset, workload), *BOOKKEEPING, *self.settings]

    def need(self, words: list[str]) -> None:
        named = "".join(words).replace("}", ",").replace("=", ": ") + ","
        models = [name for name in MODELS if f": {name}," in named]
        if wanted := [name for name in models if not (self.folder / name).exists()]:
            self.measure("make_models", self.words(FEDMVP), wanted, self.is_tiny)

    def heading(self) -> Iterator[str]:
        columns = ["Workload", "Plain (s)", "fedmm (s)", "Speed-up"]
        for precision in self.precisions[1:]:
            columns += [f"Plain, {precision} (s)", f"fedmm, {precision} (s)"]
            columns += ["Over plain fp32", f"Over plain {precision}"]
        yield _line(columns := [*columns, "Utilisation", "Plain peak (GB)", "fedmm peak (GB)"])
        yield _line(["---"] * len(columns))

    def row(self, name: str) -> str:
        sides = [self._sides(name, precision) for precision in self.precisions]
        plain, ours = sides[0]
        cells = [TITLES.get(name, f"`{name}` {'step' if name in STEPS else 'round'}")]
        for own_plain, own in sides:
            rivals = [plain] if own is ours else [plain, own_plain]
            cells += [_rounded(side["seconds"]) for side in (own_plain, own)]
            cells += [f"{rival['seconds'] / own['seconds']:.1f}" for rival in rivals]
        cells.append(", ".join(f"{own['utilisation']:.0%}" for _, own in sides if "utilisation" in own))
        return _line([*cells, *(f"{side['peak'] / 1e9:.1f}" for side in (plain, ours))])

    def _sides(self, name: str, precision: str) -> tuple[Any, Any]:
        turns = self.turns or TURNS.get(name, 1)
        words = [*self.words(COMPARED[name]), f"precision={precision}"]
        self.need(words)
        if name in (*FILLS, "live"):  # elsewhere the encoders do not run while we time
            words.append(f"encoders.precision={precision}")
        if name in FILLS:
            plain, ours = (self.measure(side, words, turns) for side in ("plain_fill", "fill"))
        else:
            is_step, key = name in STEPS, ("promptfl" if name == "live" else name, precision)
            cold = self.measure("cold", words, is_step) if self.times_cold_start else None
            ours = self.measure("ours", words, is_step, turns, self.is_profiled) | {"cold": cold}
            if key not in self._plain:  # the plain way runs the image tower at every step anyway
                self._plain[key] = self.measure("plain", words, is_step, max(2, turns))
            plain = self._plain[key]
        print(name, precision, ours.pop("profile", ""), json.dumps([plain, ours]), file=sys.stderr)
        return plain, ours


def _rounded(seconds: float) -> str:
    return f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:#.3g}"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
