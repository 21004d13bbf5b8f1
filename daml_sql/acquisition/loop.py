"""The one acquisition loop: propose a batch, review it, and go on until k rows are kept."""

from dataclasses import dataclass

import numpy as np

from daml_sql.acquisition.policies.base import NO_ROWS, Feedback, Policy, Verdict
from daml_sql.rows import Array

REACHED_K = "reached k"
POOL_RAN_OUT = "the pool ran out"
ROUNDS_RAN_OUT = "rounds ran out"
WOULD_HURT = "more rows would hurt"


@dataclass(frozen=True)
class Round:
    batch: Array
    feedback: Feedback


@dataclass(frozen=True)
class Outcome:
    rounds: list[Round]
    verdict: Verdict
    stop_reason: str


def run_loop(policy: Policy) -> Outcome:
    problem, settings = policy.problem, policy.problem.settings
    wanted = min(problem.k, len(problem.candidates))
    size = settings.batch_size or -(-wanted // (settings.rounds or policy.default_rounds))
    rounds: list[Round] = []
    kept = rejections = 0
    reason = REACHED_K if wanted == problem.k else POOL_RAN_OUT
    while kept < wanted:
        problem.progress("Acquiring rows", kept, wanted)
        if len(rounds) == settings.rounds:
            reason = ROUNDS_RAN_OUT
            break
        gave_up = settings.rounds is None and rejections >= policy.patience
        if gave_up or not len(batch := policy.propose(min(size, wanted - kept))):
            reason = WOULD_HURT
            break
        rounds.append(Round(batch, policy.review(batch)))
        kept, rejections = (kept + len(batch), 0) if rounds[-1].feedback.accepted else (kept, rejections + 1)
    verdict = policy.conclude(np.concatenate([NO_ROWS, *(each.batch for each in rounds if each.feedback.accepted)]))
    return Outcome(rounds, verdict, WOULD_HURT if len(verdict.rows) < kept else reason)
