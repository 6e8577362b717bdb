"""What an episode makes of a reply that did not end normally."""

from random import Random

import pytest

from evaluators.environments.simulated import Simulator
from evaluators.suites.planner.generator import generate
from evaluators.suites.planner.suite import Planner, PlannerSettings
from tests.rig import DIRECT, Scripted, hasty_gateway


@pytest.mark.parametrize("result", ["", {"text": '{"files": [', "finish_reason": "content_filter"}])
def test_a_harness_is_not_scored_on_a_simulators_broken_result(rig, result):
    suite = Planner(PlannerSettings(name="planner"))
    engine = rig(suite=suite)
    model = Scripted(lambda request: result if request.response_format else "Verdict: wrong")
    engine.change_suite(
        stand_ins={"simulated": Simulator("sim", hasty_gateway(model, engine.ledger), 99, suite)}
    )
    harness = "def run(task, client, tools): return repr(tools.call('list_files'))"
    episode = engine.play(harness, generate("files", Random(0)).changed(environment="simulated"))
    assert (episode.outcome, episode.score) == ("suite_error", None)


def test_the_harnesss_client_reads_a_reply_with_an_unknown_finish_reason(rig):
    episode = rig(lambda _: {"text": "yes", "finish_reason": "recitation"}).play(DIRECT)
    assert (episode.score, episode.model_calls[0].finish_reason) == (1, "recitation")
