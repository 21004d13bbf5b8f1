"""`coreset(rows, model, k, ...)`: at most k weighted rows that stand for all the rows, which may be an unbuilt join."""

import time
from typing import Any

import numpy as np
import pyarrow as pa

from daml_sql.acquisition.loop import REACHED_K
from daml_sql.coresets.base import Method, Selection, find_method
from daml_sql.coresets.growth import FIRST_SIZE, LARGEST_SIZE, Growth
from daml_sql.data.columns import Column, Columns, is_empty
from daml_sql.data.encoder import Encoder, choose_columns
from daml_sql.data.pool import row_key
from daml_sql.errors import DamlError, warn
from daml_sql.jobs.choosing import describe_call
from daml_sql.jobs.summarising import Summary
from daml_sql.joins.join import POSITION, Join
from daml_sql.joins.opening import open_join
from daml_sql.session import Arguments, Session
from daml_sql.store.coresets import save_coreset
from daml_sql.training import MIN_TRAIN_ROWS, Training
from daml_sql.workers import open_workers

ADDED = ("daml_weight", "daml_rows")
SAMPLE_CELLS = 40_000_000
# Before there is an encoding: about how many numbers a column of each kind will become.
WIDTHS = {"text": 16, "texts": 32, "numbers": 256, "blob": 3000}
ALL_ROWS = "every row fits in k"


def describe(session: Session, arguments: Arguments) -> str:
    added = ", ".join(f"NULL::DOUBLE AS {name}" for name in ADDED)
    return f"SELECT {Columns(session, arguments['rows']).without(*ADDED)}, {added} FROM {arguments['rows']} LIMIT 0"


def run(session: Session, arguments: Arguments) -> str:
    began, k = time.perf_counter(), arguments["k"]
    try:
        training, label, features, method = _checked(session, arguments)
    except DamlError:
        # Asked only now, since an aggregate gives its first row no sooner than its last.
        if is_empty(session, arguments["rows"]):
            return describe(session, arguments)
        raise
    if k == 0:
        return describe(session, arguments)
    columns, seed, size = Columns(session, arguments["rows"]), training.recipe.seed, _sample_size(method, features, k)
    with open_workers(arguments["workers"]):
        join = open_join(session, columns, label, size, seed)
        if not join.rows:
            if join.unlabelled:
                warn(f"coreset returned no rows: the label {label.name!r} is NULL or NaN in every row")
            return describe(session, arguments)
        selection, growth, outcome = _select(join, training.arguments, method, size, seed)
    table = _weighted_rows(join, selection)
    outcome |= {
        "k": len(selection.joined) if k == "auto" else k,
        "acquired": len(selection.joined),
        "label": label.name,
    }
    about = describe_call(training, "coreset", arguments, began) | join.description() | outcome
    save_coreset(session, about, table, row_key(columns, None), growth)
    return f"SELECT * EXCLUDE ({POSITION}) FROM {table} ORDER BY {POSITION}"


def _checked(session: Session, arguments: Arguments) -> tuple[Training, Column, list[Column], type[Method]]:
    """What can be settled before a row is read. A stored model gives the call its features and its task."""
    columns = Columns(session, arguments["rows"])
    if taken := [name for name in ADDED if name in columns]:
        raise DamlError(f"rows already has {taken[0]}, and each row counts once here. Leave the column out to go on")
    if arguments["train"] is not None:
        warn("coreset does not use train: it chooses from rows alone")
    training = Training(session, {**arguments, "train": arguments["rows"]})
    if training.stored and arguments["label"] is None:
        stored = Encoder.from_json(training.stored.encoding())
        inherited = {"features": arguments["features"] or stored.used, "task": arguments["task"] or stored.label.task}
        training = Training(session, {**training.arguments, **inherited})
    recipe, reading = training.recipe, training.estimator.reading
    named = reading.columns if recipe.features is None else recipe.features
    features = choose_columns(columns, training.label_name, named, recipe.exclude, (), reading)
    return training, columns[training.label_name], features, find_method(arguments["method"], training.estimator)


def _sample_size(method: type[Method], features: list[Column], k: int | str) -> int:
    """As many rows as the method wants, or fewer where they are wide."""
    most = k if isinstance(k, int) else LARGEST_SIZE
    width = sum(WIDTHS.get(column.kind, 1) for column in features) or 1
    return max(
        2 * most, min(max(method.sample_rows, method.sample_rows_per_row * most), max(SAMPLE_CELLS // width, 5000))
    )


def _select(
    join: Join, arguments: Arguments, method: type[Method], size: int, seed: int
) -> tuple[Selection, Growth | None, dict[str, Any]]:
    k = arguments["k"]
    fits = join.rows <= (FIRST_SIZE if k == "auto" else k)
    if fits or join.rows < MIN_TRAIN_ROWS:
        sample = join.sample(join.rows if fits else k, np.random.default_rng(seed))
        return Selection(sample.joined, sample.represents), None, {"stop_reason": ALL_ROWS if fits else REACHED_K}
    summary = Summary(join, arguments, size, seed)
    outcome = {"task": summary.encoder.label.task}
    if k != "auto":
        return summary.choose(method, k), None, outcome | {"stop_reason": REACHED_K}
    growth = summary.grow(method)
    kept = growth.trials[growth.kept]
    scored = {"metric": summary.training.metric.name, "score_after": kept.score, "stop_reason": growth.stop_reason}
    return kept.selection, growth, {**outcome, **scored}


def _weighted_rows(join: Join, selection: Selection) -> str:
    weight = selection.weight
    weights = {POSITION: np.arange(len(weight)), "daml_weight": weight / weight.mean(), "daml_rows": weight}
    view = join.session.temp_view(pa.table(weights))
    return join.session.temp_table(f"SELECT * FROM ({join.fetch(selection.joined)}) JOIN {view} USING ({POSITION})")
