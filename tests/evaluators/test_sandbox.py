import os
import socket
import textwrap
from contextlib import closing

import pytest

from archive.records import Harness
from evaluators.sandbox.confine import missing_isolation
from evaluators.sandbox.pool import Sandbox
from tests.rig import DIRECT, task

isolated = pytest.mark.skipif(
    bool(missing_isolation()), reason=f"no sandbox: {missing_isolation()}"
)
URL = {"url": "http://picture.invalid/a"}


def harness(body):
    return "def run(task, client, tools):\n" + textwrap.indent(textwrap.dedent(body), "    ")


def test_a_harness_sees_the_request_and_context_and_nothing_else(rig):
    episode = rig().play(harness("return repr(vars(task))"), task("Ask", "hidden", inputs={"a": 1}))
    assert episode.answer == "{'prompt': 'Ask', 'inputs': {'a': 1}}"


def test_the_client_is_a_real_one_and_the_broker_writes_the_transcript(rig):
    source = "import openai\n" + DIRECT.replace(
        "    reply", "    assert type(client) is openai.OpenAI\n    reply", 1
    )
    episode = rig().play(source)
    assert (episode.score, episode.tokens) == (1, 10)
    assert episode.steps[0].request["messages"] == [{"role": "user", "content": "Well?"}]


def test_own_clients_streams_threads_and_installed_packages_work(rig):
    source = """
    import asyncio, concurrent.futures, numpy, openai
    ask = {"model": "gpt-x", "messages": [{"role": "user", "content": "Hi"}]}
    chunks = openai.OpenAI().chat.completions.create(stream=True, **ask)
    said = ["".join(chunk.choices[0].delta.content for chunk in chunks)]
    replies = [asyncio.run(openai.AsyncOpenAI().chat.completions.create(**ask))]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        replies += pool.map(lambda n: client.chat.completions.create(n=n, **ask), [1, 2])
    said += [choice.message.content for reply in replies for choice in reply.choices]
    return " ".join(said) + str(numpy.ones(3).sum())
    """
    episode = rig().play(harness(source))
    assert episode.answer == "yes yes yes yes yes3.0", episode.feedback


def test_a_harness_may_have_files_and_modules_named_like_ours(rig):
    files = {
        "harness.py": harness("import evaluators\nreturn evaluators.WORD + open('p/a.txt').read()"),
        "evaluators.py": "WORD = 'y'",
        "p/a.txt": "es",
    }
    assert rig().play(Harness(files=files)).score == 1


@isolated
@pytest.mark.parametrize(
    "action",
    [
        "open({secret!r}).read()",
        "open({secret!r}, 'w').write('x')",
        "os.listdir(os.path.dirname({secret!r}))",
        "open('/proc/{engine}/environ').read()",
        "_socket.socket().connect(('127.0.0.1', {port}))",  # below what the runtime replaces
        "os.kill({engine}, 0)",
        "os.fork()",
        "os.execv(sys.executable, ['python', '-V'])",
    ],
)
def test_a_harness_cannot_reach_out(rig, tmp_path, action):
    secret = tmp_path / "answers.csv"
    secret.write_text("answers")
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = action.format(secret=str(secret), engine=os.getpid(), port=server.getsockname()[1])
        episode = rig().play(harness(f"import _socket, os, sys\n{line}\nreturn 'yes'"))
    assert (episode.outcome, episode.score) == ("crashed", 0)
    assert "PermissionError" in episode.feedback
    assert secret.read_text() == "answers"


@isolated
def test_a_harness_cannot_change_a_files_mode(rig, tmp_path):
    (secret := tmp_path / "answers.csv").touch(0o600)
    episode = rig().play(harness(f"import os\nos.chmod({str(secret)!r}, 0o777)\nreturn 'yes'"))
    assert (episode.score, secret.stat().st_mode & 0o777) == (1, 0o600)


def test_the_engines_environment_is_not_inherited(rig):
    names = rig().play(harness("import os\nreturn ' '.join(os.environ)")).answer.split()
    assert "PYTEST_VERSION" in os.environ and "PYTEST_VERSION" not in names


def test_nothing_is_left_for_the_next_episode(rig):
    source = """
    import builtins, os
    seen = os.path.exists("note") or hasattr(builtins, "note")
    builtins.note = open("note", "w")
    return str(seen)
    """
    engine = rig()
    assert [engine.play(harness(source), task(text)).answer for text in "ab"] == ["False", "False"]


@pytest.mark.parametrize(
    ("body", "outcome", "said"),
    [
        ("while True: pass", "timed_out", "over 1 s"),
        ("import os; os._exit(1)", "crashed", "without an answer"),
        ("return 1 / 0", "crashed", 'File "harness.py", line 2'),
        ("return None", "crashed", "not NoneType"),
        ("return 'x' * 200_000", "over_limit", "characters"),
        ("tools.examples('q', 'many')", "crashed", "cannot be read"),
        pytest.param(
            "return str(len(bytearray(8 << 30)))", "crashed", "MemoryError", marks=isolated
        ),
    ],
)
def test_a_harness_that_misbehaves_scores_zero(rig, body, outcome, said):
    episode = rig(timeout_s=1 if outcome == "timed_out" else 30).play(harness(body))
    assert (episode.outcome, episode.score) == (outcome, 0)
    assert said in episode.feedback


FOREVER = "\nwhile True: pass"
LONG_CALL = "client.chat.completions.create(model='', messages=[{'role': 'user', 'content': text}])"


@isolated
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("for n in range(9): open(str(n), 'wb').write(bytes(40 << 20))", "writing over 256 MB"),
        (
            "held = [tempfile.TemporaryFile() for _ in range(9)]\n"
            "for file in held: file.write(bytes(40 << 20))",
            "writing over 256 MB",
        ),
        ("for n in range(11_000): open(str(n), 'w').close()", "10,000 files"),
        (
            "try:\n    for _ in range(3000): os.mkdir('d'); os.chdir('d')\n"
            "except PermissionError: pass  # Some kernels refuse to go so deep.",
            "cannot be looked into",
        ),
        (
            "threading.stack_size(1 << 16)\n"
            "for _ in range(300): threading.Thread(target=time.sleep, args=[99]).start()",
            "256 threads",
        ),
        (
            "shared = mmap.mmap(-1, 1200 << 20)\n"
            "for _ in range(120): shared.write(bytes(10 << 20))",
            "MB of memory",
        ),
        (f"text = 'x' * (12 << 20)\nwhile True: {LONG_CALL}", "over 32 MB"),
    ],
)
def test_a_harness_that_floods_is_ended_and_leaves_nothing_behind(rig, sandbox, body, said):
    engine, template = rig(), sandbox._template
    episode = engine.play(harness(f"import mmap, os, tempfile, threading, time\n{body}{FOREVER}"))
    assert (episode.outcome, episode.score) == ("over_limit", 0) and said in episode.feedback
    listing = harness("import os; return os.getcwd()")
    latest = engine.play(listing).answer
    assert sandbox._template is template and {*map(str, template.root.iterdir())} <= {latest}


def test_sleeping_runs_out_the_clock_and_printing_fills_no_log(rig, sandbox):
    before = sandbox.log.stat().st_size
    source = harness("import time\nfor _ in range(99): print('x' * 99_999)\ntime.sleep(99)")
    assert rig(timeout_s=1).play(source).outcome == "timed_out"
    assert sandbox.log.stat().st_size == before


def test_the_templates_death_is_no_harnesss_failure(rig, tmp_path):
    with closing(Sandbox(1024, tmp_path / "log")) as own:
        doomed = own._template._popen
        engine = rig(lambda _: (doomed.kill(), doomed.wait(), "yes")[-1])
        engine.runner.player.sandbox = own
        assert (engine.play(DIRECT).score, len(engine.provider.requests)) == (1, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": URL}]}]},
        {"messages": [{"role": "user", "content": [{"type": "file", "file": URL}]}]},
        {"tools": [{"type": "web_search"}]},
        {"tools": [{"type": "mcp", "server_url": URL["url"]}]},
        {"tool_choice": {"type": "web_search"}},
    ],
)
def test_a_request_that_would_have_the_provider_reach_out_is_refused(rig, fields):
    engine = rig()
    episode = engine.play(DIRECT.replace('model="policy"', f'model="m", extra_body={fields}'))
    assert episode.score == 0 and episode.model_calls[0].error and not engine.provider.requests


def test_unknown_fields_inside_messages_and_tools_are_dropped(rig):
    message, tool = (
        {"role": "user", "content": "Hi"},
        {"type": "function", "function": {"name": "f"}},
    )
    fields = {"messages": [message | {"images": [URL]}], "tools": [tool | {"googleSearch": {}}]}
    engine = rig()
    engine.play(DIRECT.replace('model="policy"', f'model="m", extra_body={fields}'))
    assert (engine.provider.requests[0].messages, engine.provider.requests[0].tools) == (
        [message],
        [tool],
    )


def test_calls_without_end_are_cut_off_even_if_errors_are_swallowed(rig):
    source = """
    while True:
        try:
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": "x"}])
        except Exception:
            pass
    """
    engine = rig(max_calls=3)
    assert engine.play(harness(source)).outcome == "over_limit"
    assert len(engine.provider.requests) == 3


def test_text_that_is_not_unicode_can_still_be_stored(rig):
    assert rig().play(harness(r"return 'a\ud800'")).answer == "a?"
