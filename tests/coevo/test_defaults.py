"""Seeds and limits follow the model's size, its thinking and its device."""

from dataclasses import replace

import pytest

import coevo
from archive.errors import InputError
from coevo.inspection.reader import Reader
from coevo.running.reading import read_campaign
from coevo.running.seeds import fitted_to_policy
from evaluators.suites.homebench.generator import generate
from harness_gen.constants import read_constants
from model_ops.checkpoints.facts import ModelFacts, count_parameters, local_facts
from tests.rig import embed_words
from tests.tiny_models import tiny_model

TINY = ModelFacts("tiny", hosted=False, context_tokens=8192, parameters=135_000_000)
LARGE = ModelFacts("large", hosted=False, context_tokens=32_768, parameters=9_000_000_000)
ON_A_GPU = replace(LARGE, accelerated=True)
ROWS = [{"text": f"thing number {n}", "label": "ab"[n % 2]} for n in range(40)]


@pytest.fixture
def seeds_for(tmp_path):
    generate(tmp_path / "data", 80, 0)

    def seeds_for(policy, *names):
        source = {
            "suite": {"name": "homebench", "data": str(tmp_path / "data")},
            "policy": {"checkpoint": "some/model"},
            "harness": {"seeds": [f"template:{name}" for name in names]},
            "budget": {"minutes": 5},
        }
        _, campaign, inputs, seeds = read_campaign(source)
        fitted = fitted_to_policy(seeds, campaign, inputs, policy)
        return {name: read_constants(seed.files["harness.py"]) for name, seed in fitted.items()}

    return seeds_for


@pytest.mark.parametrize(("policy", "shown"), [(TINY, False), (LARGE, False), (ON_A_GPU, True)])
def test_long_inputs_are_hidden_only_on_a_cpu(seeds_for, policy, shown):
    assert ("template:few_shot_with_context" in seeds_for(policy)) == shown
    assert seeds_for(policy, "direct")["template:direct"]["SHOW_INPUTS"] == shown


def test_a_seed_leaves_more_room_for_a_larger_model_and_most_for_thinking(seeds_for):
    policies = [TINY, LARGE, ON_A_GPU, replace(TINY, thinks=True)]
    limits = [seeds_for(one, "direct")["template:direct"]["MAX_TOKENS"] for one in policies]
    assert limits == sorted(set(limits)) and limits[-1] > 4000


@pytest.mark.parametrize(
    ("template", "thinks"),
    [
        ("{{ messages[0].content }}", False),
        ("{{ messages[0].content }}<think>", True),
        ("{{ messages[0].content.split('<think>')[0] }}", False),
        ("{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}", False),
    ],
)
def test_a_model_thinks_by_default_only_if_that_cannot_be_switched_off(tmp_path, template, thinks):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "chat_template.jinja").write_text(template)
    assert local_facts("model", tmp_path).thinks == thinks


def test_a_run_gets_its_models_defaults_and_keeps_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("coevo.running.engine.WorkerEmbedder", lambda *_: embed_words)
    campaign = {
        "suite": {"name": "table", "data": ROWS, "input": "text", "target": "label", "dev_size": 4},
        "policy": {"checkpoint": str(tiny_model(tmp_path / "model").model)},
        "harness": {"seeds": ["template:direct"]},
        "search": {"operators": ["mutate"]},
    }

    def run(episodes):
        coevo.run(campaign | {"budget": {"episodes": episodes}}, tmp_path / "run", test=False)
        return Reader(tmp_path / "run")

    with monkeypatch.context() as patch:
        patch.setattr("model_ops.checkpoints.facts._SMALL_MODEL", 1)
        seed = run(14).harness("best")
    assert read_constants(seed.files["harness.py"])["MAX_TOKENS"] > 256
    assert run(15).setup.campaign["harness"]["max_tokens"] == 4096


def test_a_second_copy_of_the_weights_is_not_counted(tmp_path):
    folder = tiny_model(tmp_path).model
    once = count_parameters(folder)
    (folder / "consolidated.safetensors").symlink_to(folder / "model.safetensors")
    assert count_parameters(folder) == once > 0


def test_a_seed_that_leaves_a_thinking_model_no_room_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("coevo.running.engine.WorkerEmbedder", lambda *_: embed_words)
    model = tiny_model(tmp_path / "model").model
    switch = "{% if enable_thinking %}<think>{% endif %}"
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}" + switch
    )
    (tmp_path / "agent.py").write_text(
        "def run(task, client, tools):\n"
        "    asked = [{'role': 'user', 'content': task.prompt}]\n"
        "    reply = client.chat.completions.create(model='policy', messages=asked, max_tokens=5)\n"
        "    return reply.choices[0].message.content\n"
    )
    campaign = {
        "suite": {"name": "table", "data": ROWS, "input": "text", "target": "label"},
        "policy": {"checkpoint": str(model), "thinking": True},
        "harness": {"seeds": [str(tmp_path / "agent.py")]},
        "search": {"operators": ["mutate"]},
        "budget": {"episodes": 100},
    }
    with pytest.raises(InputError, match="allows 5 tokens a reply"):
        coevo.check(campaign)
