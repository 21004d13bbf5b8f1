"""`method := 'all'`: every pool row that may be acquired. It stays in DuckDB, so the pool can be any size."""

from typing import Any

from daml_sql.acquisition.loop import POOL_RAN_OUT
from daml_sql.data.exclusion import AVAILABLE, available
from daml_sql.data.pool import KEY, repeated
from daml_sql.jobs.setup import Setup


def take_everything(setup: Setup) -> tuple[str, dict[str, Any]]:
    """A relation of the rows with their details, and the run's summary."""
    session, pool, sample = setup.session, setup.pool, setup.candidates.sample
    distinct = sample.table if sample.is_whole_pool else session.temp_table(pool.distinct(pool.labelled))
    rows = repeated(available(pool, distinct, setup.held, setup.encoder), AVAILABLE)
    details = f"row_number() OVER (ORDER BY {pool.priority}) AS daml__rank, 1 AS daml__round"
    table = session.temp_table(f"SELECT *, {details}, NULL::INTEGER AS daml__cluster FROM {rows}")
    [(acquired,)] = session.con.sql(f"SELECT count({KEY}) FROM {table}").fetchall()
    problem, _ = setup.problem(setup.cluster(False))
    # Scoring means training on the rows, which is done only where they are in memory anyway.
    in_memory = len(problem.candidates) == acquired
    after = problem.score(problem.estimator.fit(problem.train + problem.candidates)) if in_memory else None
    scores = {"score_before": problem.score(problem.model), "score_after": after, "score_random": after}
    return table, {"acquired": acquired, "stop_reason": POOL_RAN_OUT, **scores}
