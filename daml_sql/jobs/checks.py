"""Points out where a pool or the owned rows do not fit the model."""

from daml_sql.data.columns import Columns
from daml_sql.data.encoder import Encoder
from daml_sql.data.files import with_filename
from daml_sql.data.pool import Pool
from daml_sql.errors import DamlError, warn

FILES_NAMED = 5


def check_features(pool: Columns, encoder: Encoder) -> None:
    encoder.select(pool)
    missing = [name for name in encoder.used if name not in pool]
    if len(missing) == len(encoder.used):
        raise DamlError(f"pool has none of the model's features: {', '.join(missing[:30])}; {pool.listing()}")
    if missing:
        warn(f"pool lacks the features {', '.join(missing)}; they count as NULL")


def check_gaps(pool: Pool, encoder: Encoder) -> None:
    """Files are matched by column name, so one with another header, or a misread one, gives rows of NULLs."""
    con, query, label = pool.session.con, pool.columns.relation.sql, encoder.label.column
    if unlabelled := pool.rows - pool.labelled_rows:
        warn(f"pool: left out {unlabelled:,} rows whose label {label!r} is NULL or NaN")
    is_text = "read_csv" in query
    if not (unlabelled or is_text) or (by_file := with_filename(con, query)) == query:
        return
    columns = [pool.columns[name] for name in (label, *(encoder.used if is_text else ())) if name in pool.columns]
    counts = f"SELECT filename, [{', '.join(f'count({column.sql})' for column in columns)}] AS daml__counts"
    gaps = f"{counts} FROM ({by_file}) GROUP BY 1 HAVING list_min(daml__counts) = 0 ORDER BY 1 LIMIT {FILES_NAMED}"
    for file, found in con.sql(gaps).fetchall():
        empty = ", ".join(column.name for column, count in zip(columns, found, strict=True) if not count)
        advice = "; check its header, and look for a title, a footer or a short line" if is_text else ""
        warn(f"pool: {file} has no value in {empty}{advice}")


def can_train_on(owned: Columns, pool: Pool, encoder: Encoder) -> bool:
    """Owned rows without the pool's features and label can only name, by key, rows not to acquire."""
    missing = [name for name in (*encoder.used, encoder.label.column) if name in pool.columns and name not in owned]
    if missing and not pool.has_key(owned):
        raise DamlError(f"owned lacks the columns {', '.join(missing[:30])}. To skip rows by their key alone, pass key")
    if missing:
        warn(f"owned lacks the columns {', '.join(missing[:30])}, so its rows are skipped but not trained on")
    return not missing
