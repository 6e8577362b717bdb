"""Makes reports and other results public, by replacing the stored records in them with views.

The types in `reporting` are public already, but some of their fields hold stored records. The
subclasses here change only the types of those fields.
"""
# mypy: disable-error-code="assignment"

from typing import Any

from pydantic import BaseModel

from archive import records, results
from coevo import views
from coevo.reporting import breakdown, fields
from coevo.views import Pairing, Spend, View


class Estimate(View):
    """An estimate is a mean with its 95% interval."""

    value: float  # the mean
    low: float  # the interval's lower end
    high: float  # the interval's upper end


class Cells(View):
    """The cells are the test scores of the baseline, the winner and the two mixtures of them."""

    baseline: Estimate  # the best seed
    model_only: Estimate  # the baseline's harness with the winner's checkpoint
    harness_only: Estimate  # the winner's harness with the baseline's checkpoint
    both: Estimate  # the winner


class Voting(View):
    """This scores a majority vote of the baseline that uses about as many tokens as the winner."""

    votes: int  # samples for each task
    n: int  # test tasks that were run
    score: Estimate  # the vote's score
    winner_gain: Estimate  # the winner's score minus the vote's


class Transfer(View):
    """This measures whether one half of the winner still helps beside another partner."""

    part: results.Part  # the half that was moved
    pairing: Pairing  # that half with its new partner
    n: int  # test tasks that were run
    gain: Estimate  # over the baseline's half beside the same partner


class OffTask(View):
    """This measures forgetting: how the trained model does on questions outside the suite."""

    n: int  # questions that were asked
    base: float  # the untrained checkpoint's score
    winner: float  # the winning checkpoint's score
    change: Estimate  # the second minus the first


class FrozenTestResult(View):
    """This holds what the frozen test measured."""

    voting: Voting | None = None  # None if it was not measured
    transfer: list[Transfer] = []  # empty if it was not measured
    off_task: OffTask | None = None  # None if it was not measured
    n: int  # test tasks that were compared
    unscored: int  # test tasks that were left out for lack of a score
    opened: int  # how many times this run has opened the test
    reused: bool  # whether an earlier run, from which this one started, opened it too
    gain: Estimate  # the winner's score minus the baseline's
    interaction: Estimate  # the gain beyond the sum of the two halves' gains
    cells: Cells  # the four scores
    objections: list[results.Objection]  # why a gain whose interval is above zero does not count
    repeats: int  # runs of each task, for pairings that sample
    dev_gap: float  # the winner's dev score minus its test score
    baseline_dev_gap: float  # the same for the baseline
    specialised: bool  # whether the winner's harness and checkpoint help only each other
    mixed_n: int | None = None  # the tasks of `model_only` and `harness_only`, if fewer than `n`


class AttemptSummary(fields.AttemptSummary):
    spent: Spend


class ControlsResult(fields.ControlsResult):
    constant: Estimate
    nearest: Estimate | None


class Slice(breakdown.Slice):
    gain: Estimate


class Breakdown(breakdown.Breakdown):
    overall: Slice
    subsets: dict[str, Slice]
    environments: dict[str, Slice]


class Report(fields.Report):
    """A report says whether the agent improved, and at what cost. `report --json` prints it."""

    spent: Spend
    costs: dict[str, Spend]
    unconfirmed: Spend
    baseline: AttemptSummary | None
    best: AttemptSummary | None
    test: FrozenTestResult | None
    controls: ControlsResult | None
    breakdown: Breakdown | None


_VIEW_OF: dict[type[BaseModel], type[View]] = {
    records.Spend: Spend,
    records.Turn: views.Turn,
    results.Estimate: Estimate,
    fields.FrozenTestResult: FrozenTestResult,  # It inherits from a stored record.
}


def public_fields(model: BaseModel) -> dict[str, Any]:
    """Return the fields that `--json` prints. `json.dumps` calls this for each nested model too."""
    for stored, view in _VIEW_OF.items():
        if isinstance(model, stored):
            return view.model_validate(model).model_dump()
    if type(model).__module__.startswith("archive."):
        raise TypeError(f"{type(model).__name__} is a stored record. Print a view of it instead.")
    return dict(model)
