"""The report's charts, as inline SVG. Their text stays text, so the browser's fonts draw any script."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daml_sql.store.history import Record

BLUE, GREY, FAINT, RED, MUTED = "#2563eb", "#b4bcc8", "#e6e9ee", "#d1495b", "#5b6575"
PALETTE = (BLUE, "#e8890c", "#11998e", RED, "#7c4dcc", "#8a6a3b", "#e06cb5", "#38b6e8")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "daml",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": MUTED,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
WIDE, HALF, THIRD = 9.0, 4.4, 2.9


@contextmanager
def styled() -> Iterator[None]:
    """Charts are drawn inside this, whatever style the user has set."""
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def score_by_round(rounds: Sequence[Record], metric: str, before: float | None, random: float | None) -> Markup:
    axes = _by_round(WIDE, 2.9, metric)
    kept = [(each["round"], each["score"]) for each in rounds if each["accepted"]]
    dropped = [(each["round"], each["score"]) for each in rounds if not each["accepted"]]
    if kept:
        start = [] if before is None else [(rounds[0]["round"] - 1, before)]
        axes.plot(*zip(*start, *kept, strict=True), "o-", color=BLUE, ms=4, lw=1.8, label="batch kept")
    if dropped:
        axes.plot(*zip(*dropped, strict=True), "x", color=RED, ms=5, label="batch put back")
    for level, name, line in ((before, "before", "-"), (random, "as many random rows", "--")):
        if level is not None:
            axes.axhline(level, color=MUTED, lw=0.9, ls=line, label=name, zorder=1)
    axes.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)
    return _svg(axes)


def score_by_size(trials: Sequence[Record], metric: str) -> Markup:
    """The coresets that `k := 'auto'` tried."""
    axes, sizes = _axes(WIDE, 2.6), [each["rows"] for each in trials]
    axes.semilogx(sizes, [each["score"] for each in trials], "o-", color=GREY, ms=4, lw=1.8)
    for each in filter(lambda trial: trial["accepted"], trials):
        axes.plot(each["rows"], each["score"], "o", color=BLUE, ms=8)
    axes.set(xlabel="Rows", ylabel=metric)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.grid(axis="y")
    return _svg(axes)


def weights(values: Sequence[float]) -> Markup:
    axes = _axes(WIDE, 2.4)
    axes.hist(values, bins=40, range=(0, 1.02 * max(values)), color=BLUE, rwidth=0.9)
    axes.set(xlabel="daml_weight", ylabel="Coreset rows")
    axes.grid(axis="y")
    return _svg(axes)


def over_time(standings: Sequence[Record], column: str, label: str, colours: Mapping[int, str]) -> Markup:
    """A line for each cluster: in its colour if it has one, else faint."""
    axes, lines = _by_round(HALF, 2.8, label), defaultdict(list)
    for each in standings:
        lines[each["cluster"]].append((each["round"], each[column]))
    gap = (None, None)
    others = [point for cluster, points in lines.items() if cluster not in colours for point in (*points, gap)]
    axes.plot(*np.array([*others, gap], float).T, color=GREY, lw=0.6, alpha=0.6)
    for cluster, colour in reversed(list(colours.items())):
        axes.plot(*np.array([*lines[cluster], gap], float).T, ".-", color=colour, lw=1.3, ms=2.5)
    return _svg(axes)


def shares(bars: Sequence[tuple[str, float, float | None]], width: float, label_length: int) -> Markup:
    """For each name, its share of the pool above its share of the result."""
    names, pool, acquired = zip(*bars, strict=True)
    axes, rows = _axes(width, 0.4 + 0.24 * len(bars)), np.arange(len(bars))
    axes.barh(rows - 0.19, pool, 0.36, color=GREY)
    axes.barh(rows + 0.19, [share or 0 for share in acquired], 0.36, color=BLUE)
    axes.set_yticks(rows, [_shorten(name, label_length) for name in names])
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(8 if width == WIDE else 3, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    axes.grid(axis="x")
    return _svg(axes)


def _shorten(name: str, length: int) -> str:
    """Paths differ at their end and most other names at their start, so the middle goes."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= length else f"{name[: length // 3]}…{name[length // 3 - length + 1 :]}"


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _by_round(width: float, height: float, label: str) -> Axes:
    axes = _axes(width, height)
    axes.set(xlabel="Round", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    return axes


def _svg(axes: Axes) -> Markup:
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside a page, SVG needs neither its XML prologue nor its namespaces. Matplotlib has escaped the text.
    opening, _, rest = text.getvalue().partition("<svg")[2].partition(">")
    return Markup(f"<svg{re.sub(r' xmlns[^ ]*', '', opening)}>{rest}")
