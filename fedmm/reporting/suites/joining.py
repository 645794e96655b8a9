"""Does joining beat training alone? For each site, from runs that differ only in how they train."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fedmm.evaluation.intervals import Estimate
from fedmm.evaluation.metrics import METRICS
from fedmm.evaluation.score_names import built_in_for
from fedmm.reporting.suites.display import Grid, Shown
from fedmm.reporting.suites.records import SuiteRun
from fedmm.reporting.suites.table import Place, describe
from fedmm.runs.results import Results
from fedmm.utils.errors import first_few

ALONE, POOLED = "local", "centralised"
FEDERATED_ROW, DEFAULT_ROW = "federated", "real sites by default"  # labels in the suite `joining`
MOST_LINES = 50


@dataclass(frozen=True)
class Gain:
    joined: Estimate
    alone: Estimate
    among: int  # sites with a verdict. Of many, some would seem to gain or lose by chance

    @property
    def size(self) -> float:
        return self.joined.score - self.alone.score

    @property
    def margin(self) -> float | None:
        return self.joined.margin_over(self.alone, self.among)

    @property
    def verdict(self) -> str:
        if self.margin is None or abs(self.size) <= self.margin:
            return "unclear"
        return "gains" if self.size > 0 else "loses"

    @property
    def in_points(self) -> str:
        return f"{100 * self.size:+.1f}" + ("" if self.margin is None else f" ± {100 * self.margin:.1f}")


@dataclass(frozen=True)
class SiteScores:
    name: str
    scores: dict[str, Estimate]  # alone, federated, and perhaps by default and pooled
    among: int

    def gain(self, way: str = "federated") -> Gain:
        return Gain(self.scores[way], self.scores["alone"], self.among)


@dataclass(frozen=True)
class Joining:
    where: Place
    metric: str
    seeds: int
    sites: list[SiteScores]  # the one that gains least first
    unscored: list[str]
    epsilon: float | None  # of the run with real sites' default privacy, if there is one

    def grid(self) -> Grid:
        """With a default run each site has two lines, since more columns would not fit a terminal."""
        ways = [way for way in self.sites[0].scores if way != "default"]
        lines = [["Site", "Test rows", *map(str.capitalize, ways), "Gain", "By joining"]]
        for site in self.sites[:MOST_LINES]:
            name = f"{site.name}, exact sums" if self.epsilon else site.name
            rows = f"{site.scores['alone'].rows:,.0f}"
            figures = [_with_interval(site.scores[way]) for way in ways]
            lines.append([name, rows, *figures, site.gain().in_points, site.gain().verdict])
            if self.epsilon:
                gain = site.gain("default")
                figures = [_with_interval(gain.joined) if way == "federated" else "" for way in ways]
                lines.append([f"{site.name}, with noise", "", *figures, gain.in_points, gain.verdict])
        return [[Shown(text) for text in line] for line in lines]

    def caption(self) -> str:
        where = f" ({describe(self.where)})" if self.where else ""
        seeds = f", over {self.seeds} seeds" if self.seeds > 1 else ""
        sentences = [f"By joining{where}, {self._tally('federated')}."]
        if self.epsilon:
            sentences = [
                f"By joining with exact sums{where}, {self._tally('federated')}.",
                f"By default, real sites each add noise (privacy.epsilon={self.epsilon:g}), "
                f"and then {self._tally('default')}.",
            ]
        sentences += [
            f"{METRICS[self.metric]} in percent on each site's own test rows{seeds}, with 95% intervals.",
            "The gain is federated minus alone, paired by row.",
        ]
        if len(self.sites) > 1:
            sentences.append(f"Its margin and verdict allow for there being {len(self.sites):,} sites.")
        if len(self.sites) > MOST_LINES:
            sentences.append(f"joining.csv has all {len(self.sites):,} sites.")
        if self.unscored:
            sentences.append(f"No score for {first_few(self.unscored)}, for want of training or test rows.")
        return " ".join(sentences)

    def _tally(self, way: str) -> str:
        verdicts = [site.gain(way).verdict for site in self.sites]
        losers = first_few(site.name for site in self.sites if site.gain(way).verdict == "loses")
        named = f" ({losers})" if losers else ""
        return (
            f"{verdicts.count('gains')} site(s) gain and {verdicts.count('loses')} lose{named}; "
            f"at {verdicts.count('unclear')} site(s), the test rows cannot tell"
        )


def _with_interval(own: Estimate) -> str:
    return "{:.1f} ({:.0f}-{:.0f})".format(*(100 * each for each in (own.score, *own.interval())))


def as_numbers(joinings: Sequence[Joining]) -> list[list[Any]]:
    axes = list(dict.fromkeys(axis for each in joinings for axis, _ in each.where))
    columns = [*_score_columns("alone", "federated", "pooled"), "gain", "margin", "verdict"]
    if any(each.epsilon for each in joinings):
        columns += [*_score_columns("default"), "default_gain", "default_margin", "default_verdict"]
    lines: list[list[Any]] = [[*axes, "site", "metric", "test_rows", *columns]]
    for joining in joinings:
        place = [*map(dict(joining.where).get, axes)]
        for site in joining.sites:
            about = [site.name, joining.metric, site.scores["alone"].rows]
            lines.append([*place, *about, *map(_figures(site).get, columns)])
    return lines


def _score_columns(*ways: str) -> list[str]:
    return [f"{way}{end}" for way in ways for end in ("", "_low", "_high")]


def _figures(site: SiteScores) -> dict[str, Any]:
    """By their column in joining.csv."""
    figures: dict[str, Any] = {}
    for way, own in site.scores.items():
        figures |= zip(_score_columns(way), (own.score, *own.interval()), strict=True)
    for way, prefix in (("federated", ""), ("default", "default_")):
        if way in site.scores:
            gain = site.gain(way)
            found = {"gain": gain.size, "margin": gain.margin, "verdict": gain.verdict}
            figures |= {prefix + name: value for name, value in found.items()}
    return figures


def joinings(records: Sequence[SuiteRun]) -> Iterator[Joining]:
    """One for each way to federate, at each place on the other axes."""
    runs = [record for record in records if record.rounds and record.rounds[-1].get("shifts")]
    axis = _axis_of_aggregators(runs)
    if not axis:
        return
    places: dict[Place, dict[str, dict[int, SuiteRun]]] = defaultdict(lambda: defaultdict(dict))
    for run in (run for run in runs if axis in run.labels):
        where = tuple(pair for pair in run.labels.items() if pair[0] not in (axis, "seed"))
        places[where][run.labels[axis]][run.seed] = run
    for where, arms in places.items():
        by_rule = {_aggregator(next(iter(arm.values()))): arm for arm in arms.values()}
        federated = {
            label: arm for label, arm in arms.items() if arm not in map(by_rule.get, (ALONE, POOLED))
        }
        default = federated.pop(DEFAULT_ROW, {}) if FEDERATED_ROW in federated else {}
        for label, arm in federated.items() if ALONE in by_rule else ():
            ways = {"alone": by_rule[ALONE], "federated": arm}
            # A folder may have had that row for only some of its seeds, which must not cost the others.
            if label == FEDERATED_ROW and arm.keys() <= default.keys():
                ways["default"] = default
            ways["pooled"] = by_rule.get(POOLED, {})
            named = (*where, (axis, label)) if len(federated) > 1 else where
            if joining := _compare(named, {way: own for way, own in ways.items() if own}):
                yield joining


def _aggregator(run: SuiteRun) -> str:
    return run.results.config["aggregator"]["name"]


def _axis_of_aggregators(runs: Sequence[SuiteRun]) -> str | None:
    for axis in dict.fromkeys(axis for run in runs for axis in run.labels):
        pairs = {(run.labels[axis], _aggregator(run)) for run in runs if axis in run.labels}
        if len(pairs) == len(dict(pairs)) and {ALONE} < {*dict(pairs).values()}:
            return axis
    return None


def _compare(where: Place, ways: dict[str, dict[int, SuiteRun]]) -> Joining | None:
    def rows_of(run: SuiteRun | None) -> Any:
        return run and [run.results.fingerprints[part] for part in ("split", "partition", "gaps")]

    alone = ways["alone"]
    seeds = [
        seed for seed in alone if all(rows_of(own.get(seed)) == rows_of(alone[seed]) for own in ways.values())
    ]
    estimates = {way: [_estimates(own[seed]) for seed in seeds] for way, own in ways.items()}
    scores, results = {}, next(iter(alone.values())).results
    for name in dict.fromkeys(name for own in estimates["alone"] for name in own):
        shared = [n for n in range(len(seeds)) if all(name in own[n] for own in estimates.values())]
        if shared:
            scores[name] = {way: _mean([own[n][name] for n in shared]) for way, own in estimates.items()}
    sites = [SiteScores(name, own, len(scores)) for name, own in scores.items()]
    unscored = sorted({*(results.sites or ()), *(results.by_site or ())} - {site.name for site in sites})
    sites.sort(key=lambda site: (site.gain().verdict != "loses", site.gain().size))
    private = next(iter(ways.get("default", {}).values()), None)
    epsilon = private.results.config["privacy"]["epsilon"] if private else None
    return Joining(where, _compared_by(results), len(seeds), sites, unscored, epsilon) if sites else None


def _compared_by(results: Results) -> str:
    """A verdict needs an interval, which a library's metric does not have."""
    return built_in_for(results.metric, results.objective == "multi_label")


def _estimates(run: SuiteRun) -> dict[str, Estimate]:
    """Of the sites that are clients, or else of simulated clients on their own test rows."""
    results, metric, shifts = run.results, _compared_by(run.results), run.rounds[-1]["shifts"]
    if results.sites:
        scores = {name: (results.by_site or {}).get(name) for name in results.sites}
    else:
        scores = {str(own["client"]): own for own in results.by_client or ()}
    by_name = shifts.get("site" if results.sites else "client", {})
    return {
        name: Estimate(own[metric], own["rows"], dict(by_name[name]))
        for name, own in scores.items()
        if own and name in by_name
    }


def _mean(seeds: Sequence[Estimate]) -> Estimate:
    """A row is in the same fold under every seed, so one that they share is not counted as new."""
    score, rows = fmean(each.score for each in seeds), fmean(each.rows for each in seeds)
    return Estimate.combined(score, rows, [(1 / len(seeds), each) for each in seeds])
