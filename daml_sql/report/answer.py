"""What a run came to, in words."""

import math
from dataclasses import dataclass

from daml_sql.models.estimators import BUILT_IN
from daml_sql.store.history import Record

METRIC_NAMES = {"auc": "AUC", "log_loss": "Log loss", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
ALWAYS_RETRAINED = ("all", "mab", "dqn")
UNSTEERED = ("all", "random", "nn")


@dataclass(frozen=True)
class Answer:
    """`tone` is good, bad or plain. `shares_round_scale` tells whether the rounds were scored as the run was."""

    headline: str
    tone: str
    detail: str
    scoring: str = ""
    shares_round_scale: bool = False


def answer(run: Record) -> Answer:
    rows, gain = count(run["acquired"], "row"), run["gain"]
    if run["function"] == "coreset":
        labelled = run["pool_rows"] - (run["unlabelled_rows"] or 0)
        headline = f"A coreset of {rows} stands for {count(labelled, 'row')}"
        return Answer(headline, "plain", "Train on it with daml_weight as the sample weight.")
    if not run["acquired"]:
        return Answer("No rows were acquired", "plain", "The model is as it was.", *_scoring(run))
    if gain is None:
        return Answer(f"Acquired {rows}", "plain", "They were too many to train on in memory, so there is no score.")
    metric, (before, after) = metric_name(run), (score(run, run[name]) for name in ("score_before", "score_after"))
    if before == after:
        return Answer(f"{metric} stayed at {after} with {rows}", "plain", _against_random(run), *_scoring(run))
    headline = f"{metric} {'improved' if gain > 0 else 'got worse,'} from {before} to {after} with {rows}"
    return Answer(headline, "good" if gain > 0 else "bad", _against_random(run), *_scoring(run))


def _against_random(run: Record) -> str:
    if (lead := run["gain_over_random"]) is None or run["method"] == "all":
        return ""
    theirs = f"as many random rows, which score {score(run, run['score_random'])}"
    if score(run, run["score_random"]) == score(run, run["score_after"]):
        return f"That is the same as {theirs}."
    return f"That is {score(run, abs(lead))} {'better' if lead > 0 else 'worse'} than {theirs}."


def _scoring(run: Record) -> tuple[str, bool]:
    if run["function"] == "daml_compare":
        return "Scores are of a retrained model, on test rows that did not steer the choice.", False
    if run["method"] == "auto":
        return "Scores are of a retrained model, on rows that did not steer the choice.", False
    model = "the model's head, updated online"
    if run["method"] in ALWAYS_RETRAINED or not run["options"].get("online"):
        model = "a retrained model"
    elif run["estimator"] not in BUILT_IN:
        model += " (or of a retrained model, if it has no linear head)"
    if run["method"] in UNSTEERED:
        return f"Scores are of {model}, on the validation rows.", True
    caution = "so they flatter it. daml_compare retrains, and scores on other rows"
    return f"Scores are of {model}, on the validation rows that steered the choice, {caution}.", True


def metric_name(run: Record) -> str:
    return METRIC_NAMES.get(run["metric"]) or str(run["metric"]).capitalize()


def score(run: Record, value: float, sign: str = "") -> str:
    """All of a run's scores get the same decimals: four significant digits of the largest."""
    largest = max(abs(run[name] or 0) for name in ("score_before", "score_after", "score_random"))
    decimals = 3 - math.floor(math.log10(largest)) if 0 < largest < math.inf else 3
    return f"{value:{sign},.{max(decimals, 0)}f}".replace("-", "\N{MINUS SIGN}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
