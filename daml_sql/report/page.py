"""Lays a run's history out as a page."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from daml_sql.report import charts
from daml_sql.report.answer import Answer, answer, count, metric_name, score
from daml_sql.store.history import History, Record

CHARTED_CLUSTERS = 15
CHARTED_COLUMNS = 9
CHARTED_BINS = 10

Bar = tuple[str, float, float | None]


@dataclass(frozen=True)
class Profile:
    """`difference` is the total variation distance between the pool's histogram and the result's."""

    column: str
    bars: list[Bar]
    difference: float


def render(history: History) -> tuple[str, str]:
    """The headline and the page."""
    run, found = history.run, answer(history.run)
    environment = Environment(
        loader=PackageLoader("daml_sql.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": partial(score, run), "count": count, "percent": _percent, "plain": _plain}
    with charts.styled():
        sections = _coreset(history) if run["function"] == "coreset" else _rounds(history, found)
        sections |= _clusters(history) | _profiles(history)
    started = datetime.fromtimestamp(run["started_at"], UTC)
    template = environment.get_template("page.html")
    return found.headline, template.render(run=run, answer=found, metric=metric_name(run), started=started, **sections)


def _rounds(history: History, found: Answer) -> dict[str, Any]:
    run, rounds = history.run, [each for each in history.rounds if each["score"] is not None]
    levels = (run[name] if found.shares_round_scale else None for name in ("score_before", "score_random"))
    return {"rounds": rounds, "rounds_chart": rounds and charts.score_by_round(rounds, metric_name(run), *levels)}


def _coreset(history: History) -> dict[str, Any]:
    trials, weights = history.rounds, history.weights
    return {
        "sizes_chart": trials and charts.score_by_size(trials, metric_name(history.run)),
        "weights": weights,
        "weights_chart": weights and charts.weights([each["weight"] for each in weights]),
    }


def _clusters(history: History) -> dict[str, Any]:
    by_source = bool(history.run["options"].get("source"))
    names = [_cluster_name(each, by_source) for each in history.clusters]
    named = zip(history.clusters, names, _distinctive_parts(names), strict=True)
    clusters: list[Record] = [each | {"name": name, "short_name": short} for each, name, short in named]
    bars = [(each["short_name"], each["pool_share"], each["acquired_share"]) for each in clusters[:CHARTED_CLUSTERS]]
    colours = {each["cluster"]: colour for each, colour in zip(clusters, charts.PALETTE, strict=False)}
    series = {"score": "Bandit score", "forgetting_factor": "Forgetting factor"}
    return {
        "noun": "source" if by_source else "cluster",
        "clusters": clusters,
        "colours": colours,
        "clusters_chart": bars and charts.shares(bars, charts.WIDE, 44),
        "charted_clusters": len(bars),
        "bandit_charts": [
            charts.over_time(history.standings, column, label, colours)
            for column, label in series.items()
            if clusters and any(each[column] is not None for each in history.standings)
        ],
    }


def _cluster_name(cluster: Record, by_source: bool) -> str:
    if not by_source:
        return f"Cluster {cluster['cluster']}"
    return "NULL" if cluster["source"] is None else cluster["source"] or "(empty)"


def _distinctive_parts(names: list[str]) -> list[str]:
    """Paths, less the folders and file name that they all share."""
    paths = [name.split("/") for name in names]
    shared = set.intersection(*map(set, paths)) if len(paths) > 1 else set()
    return ["/".join(part for part in path if part not in shared) or "/".join(path) for path in paths]


def _profiles(history: History) -> dict[str, Any]:
    profiles = []
    compared = (each for each in history.profiles if each["acquired_share"] is not None)
    for column, bins in groupby(compared, lambda each: each["column_name"]):
        bars = [(each["bin"], each["pool_share"], each["acquired_share"]) for each in bins]
        difference = sum(abs(pool - acquired) for _, pool, acquired in bars) / 2
        if len(bars) > CHARTED_BINS:
            bars.sort(key=lambda bar: -max(bar[1:]))
        profiles.append(Profile(column, _gathered(list(bars), CHARTED_BINS), difference))
    profiles.sort(key=lambda each: (each.column != history.run["label"], -each.difference))
    return {
        "profiles": [(each, charts.shares(each.bars, charts.THIRD, 24)) for each in profiles[:CHARTED_COLUMNS]],
        "other_profiles": profiles[CHARTED_COLUMNS:],
    }


def _gathered(bars: list[Bar], limit: int) -> list[Bar]:
    """At most `limit` bars, of which the last may stand for all the rest."""
    if len(bars) <= limit:
        return bars
    rest = bars[limit - 1 :]
    together = (f"{len(rest):,} others", sum(bar[1] for bar in rest), sum(bar[2] or 0 for bar in rest))
    return [*bars[: limit - 1], together]


def _percent(share: float | None) -> str:
    return "" if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
