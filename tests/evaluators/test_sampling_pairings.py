"""A pairing counts as deterministic only if its models really decoded greedily."""

import pytest

from evaluators.arena import Arena
from model_ops.gateway.providers import HostedProvider
from tests.model_ops.mock_providers import KEY, OpenAI, OpenAIReasoning
from tests.rig import DIRECT, hasty_gateway, task

GREEDY = DIRECT.replace('model="policy"', 'model="policy", temperature=0')


def samples(engine, harness):
    arena, pairing = Arena(engine.runner, [], [task("Well?")]), engine.pairing(harness)
    arena.run_dev(pairing)
    return arena.samples(pairing)


@pytest.mark.parametrize(("kind", "expected"), [(OpenAI, False), (OpenAIReasoning, True)])
def test_a_temperature_that_was_dropped_is_not_believed(rig, kind, expected):
    engine = rig()
    with kind() as mock:
        provider = HostedProvider(mock.model, mock.url, None, KEY)
        engine.runner.player.gateway = hasty_gateway(provider, engine.ledger)
        assert samples(engine, GREEDY) is expected


@pytest.mark.parametrize(("harness", "expected"), [(GREEDY, False), (DIRECT, True)])
def test_a_pinned_model_counts_too(rig, harness, expected):
    engine = rig()
    engine.pin("helper", lambda request: "yes")
    assert samples(engine, harness.replace('"policy"', '"helper"')) is expected
