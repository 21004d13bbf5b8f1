"""Each SQL function as a Python method."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from types import FrameType
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

from duckdb import DuckDBPyRelation

from daml_sql.options import (
    AcquireOptions,
    CompareOptions,
    CoresetMethodOptions,
    ModelOptions,
    PoolOptions,
    PruneOptions,
    RelationLike,
    TraceOptions,
)
from daml_sql.quoting import identifier

if TYPE_CHECKING:
    from daml_sql.connection import Connection
    from daml_sql.report import Report


class Methods(ABC):
    """A relation may be a name, a path, a query's text, or a pandas, Arrow or DuckDB object."""

    def acquire(self, pool: RelationLike, model: str, k: int, **options: Unpack[AcquireOptions]) -> DuckDBPyRelation:
        """The k rows of the pool that most improve the model, in the order acquired."""
        return self._call("acquire", pool, model, k, **options)

    def coreset(
        self, rows: RelationLike, model: str, k: int | Literal["auto"], **options: Unpack[CoresetMethodOptions]
    ) -> DuckDBPyRelation:
        """At most k weighted rows that stand for all the rows, which may be a join too large to build."""
        return self._call("coreset", rows, model, k, **options)

    def daml_compare(
        self, pool: RelationLike, model: str, k: int, **options: Unpack[CompareOptions]
    ) -> DuckDBPyRelation:
        """Methods side by side over several seeds, each scored by a model retrained with its rows."""
        return self._call("daml_compare", pool, model, k, **options)

    def daml_value(self, pool: RelationLike, model: str, **options: Unpack[PoolOptions]) -> DuckDBPyRelation:
        """Each source's Shapley value for the model, best first. `source` names the pool's column of sources."""
        return self._call("daml_value", pool, model, **options)

    def daml_trace(self, pool: RelationLike, **options: Unpack[TraceOptions]) -> DuckDBPyRelation:
        """A run's pool, with `daml_row_key`, `daml_cluster`, `daml_round` and `daml_acquired` added to each row."""
        return self._call("daml_trace", pool, **options)

    def daml_prune(self, keep: int, **options: Unpack[PruneOptions]) -> DuckDBPyRelation:
        """Delete all but the latest runs and those they resumed, and the clusterings that nothing then uses."""
        return self._call("daml_prune", keep, **options)

    def report(self, run_id: int | None = None) -> Report:
        """A run's report, by default the latest. It shows inline in a notebook, and `save` writes it to a file."""
        from daml_sql.report import make_report

        return make_report(cast("Connection", self), run_id)

    def daml_create_model(self, name: str, **options: Unpack[ModelOptions]) -> DuckDBPyRelation:
        """Train a model and store it. The same name again makes a new version."""
        return self._call("daml_create_model", name, **options)

    def daml_drop_model(self, name: str) -> DuckDBPyRelation:
        """Delete every version of a stored model."""
        return self._call("daml_drop_model", name)

    def daml_predict(self, model: str, rows: RelationLike, **options: Unpack[ModelOptions]) -> DuckDBPyRelation:
        """The rows with `daml_prediction` and, for a classifier, `daml_probability`."""
        return self._call("daml_predict", model, rows, **options)

    def daml_evaluate(self, model: str, rows: RelationLike, **options: Unpack[ModelOptions]) -> DuckDBPyRelation:
        """The model's metrics on labelled rows."""
        return self._call("daml_evaluate", model, rows, **options)

    compare = daml_compare
    create_model = daml_create_model
    drop_model = daml_drop_model
    predict = daml_predict
    evaluate = daml_evaluate
    value = daml_value
    trace = daml_trace
    prune = daml_prune

    def _call(self, function: str, /, *positional: Any, **options: Any) -> DuckDBPyRelation:
        arguments = ["?"] * len(positional) + [f"{identifier(name)} := ?" for name in options]
        query = f"SELECT * FROM {function}({', '.join(arguments)})"
        return self._sql(sys._getframe(2), query, "", [*positional, *options.values()])

    @abstractmethod
    def _sql(self, caller: FrameType, query: Any, alias: str, params: object) -> DuckDBPyRelation: ...
