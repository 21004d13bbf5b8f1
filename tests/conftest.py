import os

import pytest
from planted import make_tables

import daml_sql

os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def con():
    with daml_sql.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield connection


@pytest.fixture
def shop(con):
    """`train`, `val`, `test` and `pool`, and a linear model `m` of the label `y`."""
    make_tables(con)
    con.execute("CALL daml_create_model('m', train := train, validation := val, label := 'y', estimator := 'linear')")
    return con
