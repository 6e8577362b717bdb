"""Model-written replies, in the forms that models send, replayed on generated smart-home tasks."""

import coevo
from evaluators.suites.homebench.generator import generate
from tests.rig import DIRECT, ModelServer, after_the_probe

CAMPAIGN = """
[suite]
name = "homebench"
data = "data"
dev_size = 16
test_size = 4

[policy]
model = "openai/policy"
api_base = "{policy}"

[proposer]
kind = "llm"
model = "openai/writer"
api_base = "{proposer}"

[harness]
seeds = ["agent.py"]

[search]
operators = ["mutate"]
parallel = 1

[budget]
episodes = 900
"""
# Every harness below has this line once, so that an edit fits whichever parent is chosen.
ANCHOR = "def run(task, client, tools):"
GROUNDED = f"""import re

COUNT = 3


def clauses(request):
    return [part for part in re.split(r", (?:and |then )?|; ", request) if part]


def call_for(clause, client, tools):
    messages = []
    for example in reversed(tools.examples(clause, COUNT)):
        messages.append({{"role": "user", "content": example.prompt}})
        messages.append({{"role": "assistant", "content": example.answer}})
    messages.append({{"role": "user", "content": clause}})
    reply = client.chat.completions.create(model="policy", messages=messages)
    call = reply.choices[0].message.content.rpartition("</think>")[2].strip("{{}}").split(",")[0]
    return call if tools.call("check_call", {{"call": call}})["possible"] else "error_input"


{ANCHOR}
    return "{{" + ",".join(call_for(c, client, tools) for c in clauses(task.prompt)) + "}}"
"""


def with_count(count):
    return f"```python\n{GROUNDED.replace('COUNT = 3', f'COUNT = {count}')}```\n"


def first_line(line):
    return f"<<<<<<< SEARCH\n{ANCHOR}\n=======\n{ANCHOR}\n    {line}\n>>>>>>> REPLACE\n"


def cut_off(text):
    return {"finish_reason": "length", "message": {"role": "assistant", "content": text}}


TIDY = first_line("task.prompt = task.prompt.strip()")
# Each reply, with what its child must hold, or else with the outcome of its attempt.
REPLIES = [
    (f"HYPOTHESIS: The model never sees the home.\n\nharness.py\n{with_count(3)}", "COUNT = 3"),
    (
        f"<think>Eight?\n{with_count(8)}No.</think>\nHYPOTHESIS: Fewer.\n{with_count(1)}",
        "COUNT = 1",
    ),
    (f"<think>Perhaps\n{with_count(8)}No.\n\nHYPOTHESIS: Stray spaces.\n{TIDY}", ".strip()\n"),
    (f"Eight?\n{with_count(8)}</think>\n{with_count(2)}", "COUNT = 2"),
    (f"Happy to help! This reads more examples:\n\n{with_count(4)}\nGood luck.", "COUNT = 4"),
    (
        "The splitter misses this:\n```\nDim it and then stop\n```\n**lib/words.py**\n"
        "```python\ndef plain(text):\n    return text.replace(' and then ', ', ')\n```\n"
        f"**harness.py**\n```python\n{first_line('from lib.words import plain')}```\n"
        f"```python\n{first_line('task.prompt = task.prompt.rstrip()')}```\nThat is all.",
        "rstrip()\n    from lib.words import plain",
    ),
    (with_count(5).replace("python", "", 1), "COUNT = 5"),
    (first_line("task.prompt = task.prompt.lower()").replace("\n", "\r\n"), ".lower()\n"),
    (f"<think>{with_count(6)}</think>", "empty_reply"),
    (cut_off(with_count(6)), "cut_off"),
    (f"<think>Perhaps\n{with_count(6)}but what if", "cut_off"),
    (first_line("# Think harder."), "no_change"),
]


def test_every_form_of_reply_gives_its_child_or_its_outcome(tmp_path, server, embedded):
    generate(tmp_path / "data", 44, 0)
    (tmp_path / "agent.py").write_text(DIRECT)
    waiting = [reply for reply, _ in REPLIES]
    with ModelServer(after_the_probe(lambda _: waiting.pop(0) if waiting else "")) as proposer:
        file = tmp_path / "campaign.toml"
        file.write_text(CAMPAIGN.format(policy=server.url, proposer=proposer.url))
        run = coevo.run(file, tmp_path / "run", test=False, progress=False)

    seed, *attempts = run.attempts()
    assert len(attempts) >= len(REPLIES) and run.attempt("best").dev_score > seed.dev_score
    for (reply, expected), attempt, body in zip(
        REPLIES, attempts, proposer.bodies[1:], strict=False
    ):
        (turn,) = run.dialogue(attempt.id)
        assert turn.sent == body["messages"]
        assert turn.reply == (reply if isinstance(reply, str) else reply["message"]["content"])
        if expected in ("empty_reply", "cut_off", "no_change"):
            assert (attempt.outcome, attempt.dev_n) == (expected, 0)
        else:
            source = run.harness(attempt.id).files["harness.py"]
            assert attempt.dev_n >= 8 and expected in source and "\r" not in source
