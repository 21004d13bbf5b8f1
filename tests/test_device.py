"""The device path. Its logic runs on torch's CPU device everywhere, and on CUDA where there is a GPU."""

import sys

import pytest
from planted import column, make_tables

from daml_sql import DamlError
from daml_sql.acquisition import learners
from daml_sql.models import device

pytestmark = pytest.mark.filterwarnings("ignore:acquire returned")
CREATE = (
    "CALL daml_create_model('m', train := train, validation := val, label := 'y', estimator := '{}', device := '{}')"
)


def rewards(con, where="cpu"):
    con.execute(f"FROM acquire(pool, 'm', 60, method := 'ias_ams', rounds := 3, device := '{where}')")
    last = "run_id = (SELECT max(run_id) FROM daml.runs)"
    return column(con, f"SELECT reward FROM daml.scores WHERE {last} AND reward IS NOT NULL ORDER BY round, cluster")


@pytest.mark.parametrize("where", ["cpu", "cuda"])
@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("estimator", ["xgboost", "svm"])
def test_heads_on_a_device_earn_the_same_rewards(con, monkeypatch, estimator, classes, where):
    pytest.importorskip("torch")
    if where == "cuda" and not device.sees_gpu("torch"):
        pytest.skip("needs a GPU")
    from daml_sql.models import resident

    sent, batches = [], []

    class Counted(resident.Resident):
        def __init__(self, rows, device):
            sent.append(len(rows))
            super().__init__(rows, device)

        def predict(self, heads):
            batches.append(len(heads.z))
            return super().predict(heads)

    make_tables(con, classes, pool_rows=300)
    con.execute(CREATE.format(estimator, "cpu"))
    expected = rewards(con)
    monkeypatch.setattr(resident, "Resident", Counted)
    monkeypatch.setattr(learners, "head_device", lambda *_: where)
    assert rewards(con) == pytest.approx(expected, abs=1e-3)
    assert max(map(abs, expected)) > 1e-3
    assert len(sent) <= 2
    assert sum(size > 1 for size in batches) == 3


@pytest.mark.parametrize(("estimator", "library"), [("xgboost", "xgboost"), ("mlp", "torch")])
def test_cuda_fits_on_a_gpu(con, estimator, library):
    if not device.sees_gpu(library):
        pytest.skip("needs a GPU")
    make_tables(con)
    con.execute(CREATE.format(estimator, "cuda"))
    assert column(con, "SELECT score FROM daml.models")[0] > 0.8
    assert rewards(con, "cuda") == rewards(con, "cuda")


@pytest.mark.parametrize(("estimator", "library"), [("xgboost", "xgboost"), ("mlp", "torch"), ("linear", "torch")])
def test_a_missing_gpu_is_an_error(con, estimator, library):
    pytest.importorskip(library)
    if device.sees_gpu(library):
        pytest.skip("needs a machine without a GPU")
    make_tables(con)
    with pytest.raises(DamlError, match=f"{library} finds no GPU"):
        con.execute(CREATE.format(estimator, "cuda"))


@pytest.mark.parametrize(("estimator", "where"), [("lstm", "auto"), ("linear", "cuda")])
def test_a_missing_extra_is_named(con, monkeypatch, estimator, where):
    make_tables(con)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(DamlError, match=r"pip install 'daml-sql\[torch\]'"):
        con.execute(CREATE.format(estimator, where))


def test_auto_takes_a_gpu_only_for_large_work(monkeypatch):
    monkeypatch.setattr(device.shutil, "which", lambda name: name)
    monkeypatch.setattr(device, "sees_gpu", lambda library: library == "xgboost")
    assert device.choose_device("auto", "xgboost", device.GPU_CELLS) == "cuda"
    assert device.choose_device("auto", "xgboost", device.GPU_CELLS - 1) == "cpu"
    assert device.choose_device("cpu", "xgboost", device.GPU_CELLS) == "cpu"
    assert device.choose_device("auto", "torch", device.GPU_CELLS) == "cpu"
    assert device.head_device("cuda", device.GPU_CELLS) is None
