"""Every argument of every function, declared once for SQL checking, the Python methods and the reference page."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

# A name, path or query as text, or a pandas, Arrow or DuckDB object.
RelationLike = object

Task = Literal["classification", "regression"]
MetricName = Literal["auc", "log_loss", "accuracy", "f1", "rmse", "mae", "r2"]

MAX_CLUSTERS = 1000
MAX_SEED = 2**31 - 1


@dataclass(frozen=True)
class Option:
    """An argument's meaning, its value when left out or NULL, and the range of a number."""

    doc: str
    default: Any = None
    low: float | None = None
    high: float | None = None


class ModelOptions(TypedDict, total=False):
    """Left out, these take the stored model's value, or else the default that their text gives."""

    train: Annotated[RelationLike, Option("Labelled rows to train on.")]
    label: Annotated[str, Option("The column to predict.")]
    validation: Annotated[RelationLike, Option("Labelled rows to score on. Default: a quarter of `train`, held out.")]
    estimator: Annotated[str, Option("A built-in or registered estimator. Default: `xgboost`.")]
    task: Annotated[Task, Option("Default: inferred from the label.")]
    features: Annotated[list[str], Option("The feature columns. Default: all others in `train`.")]
    exclude: Annotated[list[str], Option("Columns that are not features.")]
    params: Annotated[dict[str, Any], Option("The estimator's settings in its library's names, as a struct or JSON.")]
    metric: Annotated[MetricName, Option("Default: `auc` for two classes, `log_loss` for more, else `rmse`.")]
    seed: Annotated[int, Option("Seeds every random choice. Default: 0.", low=0, high=MAX_SEED)]
    device: Annotated[Literal["auto", "cpu", "cuda"], Option("Where models are fitted.", "auto")]


class PoolOptions(ModelOptions, total=False):
    key: Annotated[str, Option("A pool column that identifies each row: unique and never NULL.")]
    owned: Annotated[RelationLike, Option("Rows you already have. They count as training rows.")]
    source: Annotated[str, Option("A pool column that names where each row came from. It replaces clustering.")]
    workers: Annotated[
        int | str,
        Option("A number of threads, `'ray'` or a Ray address. Default: a thread per core.", low=1, high=1024),
    ]


class LoopOptions(PoolOptions, total=False):
    clusters: Annotated[int | Literal["auto"], Option("How many clusters.", 10, low=1, high=MAX_CLUSTERS)]
    clusterer: Annotated[str, Option("`gmm`, `kmeans`, `dbscan`, `meanshift` or `none`.", "gmm")]
    assignments_folder: Annotated[str, Option("A shared folder or URL where Ray's tasks leave assignments as Parquet.")]
    batch_size: Annotated[int, Option("Rows per round. Default: it follows from `k`.", low=1)]
    rounds: Annotated[int, Option("The most rounds to run. Default: until `k` rows are kept or progress stops.", low=1)]
    online: Annotated[bool, Option("Update the model with FTRL each round instead of retraining it.", True)]
    adaptive: Annotated[bool, Option("Use adaptive scores instead of plain UCB.", True)]
    alpha: Annotated[float, Option("FTRL's learning rate.", 0.1, low=1e-9)]
    beta: Annotated[float, Option("FTRL's smoothing of the learning rate.", 1.0, low=1e-9)]
    l1: Annotated[float, Option("FTRL's L1 penalty.", 0.1, low=0)]
    eta: Annotated[float, Option("The step size of the forgetting factors.", 0.1, low=0)]
    gamma: Annotated[float, Option("The weight of exploration.", 0.05, low=0)]


class AcquireOptions(LoopOptions, total=False):
    method: Annotated[str, Option("`auto` (the default), `ias`, `ias_ams`, `mab`, `dqn`, `nn`, `random` or `all`.")]
    details: Annotated[bool, Option("Add `daml_rank`, `daml_round` and `daml_cluster`.", False)]
    resume: Annotated[int, Option("The `run_id` of a run to continue.", low=1)]
    save_as: Annotated[str, Option("Store the model retrained with the acquired rows under this name.")]


class CompareOptions(LoopOptions, total=False):
    methods: Annotated[
        list[str],
        Option(
            "Methods of `acquire`, or the ablations `is`, `as`, `is_ams`, `as_ams` and `s_ams`.",
            ["auto", "ias", "ias_ams", "random"],
        ),
    ]
    test: Annotated[RelationLike, Option("Labelled rows to score on. Default: half of the validation rows, held back.")]
    seeds: Annotated[int, Option("How many seeds to run, counting up from `seed`.", 3, low=1, high=100)]


class TraceOptions(TypedDict, total=False):
    run: Annotated[int, Option("A `run_id` from `daml.runs`. Default: the latest.", low=1)]


class PruneOptions(TypedDict, total=False):
    days: Annotated[float, Option("Also keep every run that started within this many days.", 0.0, low=0)]


class CoresetMethodOptions(ModelOptions, total=False):
    method: Annotated[str, Option("`auto`, `recon`, `sample_join`, `join_coreset` or `coreset_join`.", "auto")]
    workers: Annotated[int, Option("Threads for model fits. Default: one per core.", low=1, high=1024)]


class CoresetOptions(CoresetMethodOptions, total=False):
    k: Annotated[
        int | Literal["auto"],
        Option("The most rows to return. `'auto'` doubles it until the validation score levels off.", low=0),
    ]


class NoOptions(TypedDict):
    pass


# The arguments that come first and may be given by position.
POSITIONAL: dict[str, Any] = {
    "pool": Annotated[RelationLike, Option("Labelled rows to choose from.")],
    "rows": Annotated[RelationLike, Option("The input rows.")],
    "model": Annotated[str, Option("A stored model's name, or an estimator's name along with the model options.")],
    "name": Annotated[str, Option("The stored model's name.")],
    "keep": Annotated[int, Option("How many of the latest runs to keep.", low=0)],
    "k": Annotated[int, Option("How many rows to return.", low=0)],
}
