import pytest

from archive.episodes import TaskResult
from coevo.reporting.breakdown import break_down, misleading_score_warnings
from coevo.terminal.report import breakdown_lines
from evaluators.holdout.comparison import Compared

RIGHT = ["no"] * 8 + [f"call {n}" for n in range(12)]


def compared(baseline, best, **fields):
    def mark(answer, right):
        metrics = {"recall": (answer == right != "no", right != "no")}
        return TaskResult(
            score=answer == right, answer=answer, metrics=metrics, **{"calls": 1} | fields
        )

    return [
        Compared(
            str(n),
            right[:4].strip(),
            "programmatic",
            mark(baseline[n], right),
            mark(best[n], right),
            mark("no", right),
        )
        for n, right in enumerate(RIGHT)
    ]


SOME_CALLS = ["junk"] * 16 + RIGHT[16:]


@pytest.mark.parametrize(
    ("best", "collapses"),
    [
        (["no"] * 20, True),
        (["no"] * 16 + RIGHT[16:], True),
        (RIGHT[:8] + SOME_CALLS[8:], False),  # it has learnt when to refuse
        (RIGHT, False),
        (["junk"] * 20, False),  # there is no gain to explain
    ],
)
def test_a_collapse_onto_one_answer_is_told_from_learning_when_to_give_it(best, collapses):
    warnings = misleading_score_warnings(compared(SOME_CALLS, best), "test")
    assert ['collapse onto one answer: the winner gave "no"' in w for w in warnings] == [
        True
    ] * collapses


def test_a_winner_that_needs_no_model_is_named():
    (warning,) = misleading_score_warnings(compared(SOME_CALLS, RIGHT, calls=0), "dev")
    assert "did not call the model on 20 of 20 dev tasks" in warning


def test_each_subset_has_its_own_scores_and_a_metric_counts_only_its_own_tasks():
    breakdown = break_down(compared(SOME_CALLS, ["no"] * 20), "test", one_pairing=False)
    calls, refusals = breakdown.subsets["call"], breakdown.subsets["no"]
    assert (calls.n, calls.best.score, refusals.best.score, refusals.constant.score) == (
        12,
        0,
        1,
        1,
    )
    assert breakdown.overall.baseline.metrics == {"recall": 4 / 12}
    assert refusals.best.metrics == {"recall": None} and refusals.gain.low > 0 > calls.gain.value
    assert breakdown_lines(breakdown)[2].split()[:6] == [
        "all",
        "20",
        "20.0%",
        "40.0%",
        "40.0%",
        "+20.0",
    ]
