"""Every provider keeps the same promises, in a campaign and in an export."""

import json
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from archive.database import Database
from archive.episodes import ModelCall
from archive.errors import InputError, Stopped
from archive.ledger import Ledger
from archive.secrets import without_keys
from coevo.exporting.hosting import hosting_of
from coevo.exporting.standalone.models import HostedEmbedder, HostedModel
from coevo.settings.sections import PinnedSettings
from model_ops.gateway.cut_prompts import cut_prompt_message
from model_ops.gateway.gateway import Outage
from model_ops.gateway.litellm_client import load_litellm
from model_ops.gateway.providers import HostedProvider
from model_ops.jobs import FieldRefused, RequestRefused
from tests.model_ops import contract
from tests.model_ops import mock_providers as mocks
from tests.model_ops.contract import AS_JSON, CAPITAL, COUNT, THERMOMETER, WEATHER, asking
from tests.model_ops.mock_providers import CONTEXT, MOCKS, SIGNATURE, HttpError
from tests.rig import connector, hasty_gateway

in_a_campaign_and_an_export = pytest.mark.parametrize("exported", [False, True])


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a mock, and return it with a client whose waits are added up in `slept`."""
    monkeypatch.setenv("MOCK_KEY", mocks.KEY)
    monkeypatch.setattr("model_ops.gateway.ollama._sizes", {})

    def hasty(provider, ledger, cancel, timeouts, say, name):
        return hasty_gateway(provider, ledger, say=say, name=name)

    monkeypatch.setattr("coevo.running.gateways.Gateway", hasty)

    def start(kind, exported=False, **more):
        mock = stack.enter_context(kind())
        settings, mock.said = PinnedSettings(**mock.settings | more), []
        if not exported:
            mock.ledger = Ledger(Database(tmp_path, writable=True), {})
            opened = connector(mock.ledger, mock.said.append)
            return mock, opened.hosted("policy", settings.model, settings, 60)[1]

        def sleep(seconds):
            client.slept += seconds

        monkeypatch.setattr("coevo.exporting.standalone.models.time", SimpleNamespace(sleep=sleep))
        client = HostedModel(hosting_of(settings.model_dump(), True, "AGENT_API_KEY"))
        client.slept = 0.0
        return mock, client

    with ExitStack() as stack:
        yield start


@in_a_campaign_and_an_export
@pytest.mark.parametrize("kind", MOCKS)
def test_the_contract_holds(start, kind, exported):
    _, client = start(kind, exported)
    for check in contract.CHECKS:
        has_no_schemas = (
            kind is mocks.DeepSeek and check is contract.a_reply_follows_its_json_schema
        )
        refused = pytest.raises(RequestRefused, match="response_format")
        with refused if has_no_schemas else nullcontext():
            check(client, CONTEXT)


@pytest.mark.parametrize(
    "kind", [mocks.Anthropic, mocks.Gemini, mocks.GeminiAsOpenAI, mocks.OpenRouter, mocks.DeepSeek]
)
def test_a_models_own_reasoning_state_goes_back_in_place_of_a_placeholder(start, kind):
    mock, gateway = start(kind)
    contract.a_tool_is_called_and_its_result_is_read(gateway, CONTEXT)
    assert SIGNATURE in json.dumps(mock.bodies[-1])


@pytest.mark.parametrize("kind", MOCKS)
def test_another_models_tool_calls_are_accepted_as_a_teacher_gets_them(start, kind):
    function = {"name": mocks.TOOL, "arguments": "{}"}
    made = ModelCall(request={}, tool_calls=[{"id": "c", "type": "function", "function": function}])
    request = contract.with_tool_result(asking(WEATHER, tools=[THERMOMETER]), made)
    call = start(kind)[1].complete("teacher", request)
    assert "17" in call.text and call.request["messages"] == request.messages


@pytest.mark.parametrize(
    ("kind", "fields", "applied"),
    [
        (mocks.OpenAI, {}, {"temperature", "top_p", "seed"}),
        (mocks.Gemini, {}, {"temperature", "top_p", "seed"}),
        (mocks.Ollama, {}, {"temperature", "top_p", "seed"}),
        (mocks.Anthropic, {}, {"temperature", "top_p"}),
        (mocks.Anthropic, {"reasoning_effort": "low", "max_tokens": 4000}, set()),
        (mocks.OpenAIReasoning, {}, {"seed"}),
        (mocks.Azure, {}, {"seed"}),
        (mocks.DeepSeek, {}, set()),
        (mocks.OpenRouter, {}, set()),
    ],
)
def test_only_the_sampling_parameters_that_applied_are_recorded(start, kind, fields, applied):
    mock, gateway = start(kind)
    for _ in range(2):
        call = gateway.complete("c", asking(CAPITAL, top_p=0.5, seed=1, **fields))
    assert call.request.keys() & {"temperature", "top_p", "seed"} == applied
    assert len(mock.said) == (0 if "temperature" in applied else 1)


@pytest.mark.parametrize("kind", [mocks.OpenAIReasoning, mocks.Ollama])
def test_a_reply_that_would_be_cut_off_after_its_stop_string_is_whole(start, kind):
    call = start(kind)[1].complete("c", asking(COUNT, stop="3", max_tokens=16))
    assert (call.text, call.finish_reason) == ("1, 2, ", "stop")


@pytest.mark.parametrize(
    ("kind", "model", "stop", "text"),
    [(mocks.OpenAI, "openai/o3", ",", "1"), (mocks.Anthropic, mocks.Anthropic.model, " ", "1,")],
)
def test_a_stop_that_the_provider_would_refuse_is_applied_here(start, kind, model, stop, text):
    mock, gateway = start(kind, model=model)
    assert gateway.complete("c", asking(COUNT, stop=stop)).text == text
    assert not mock.bodies[0].keys() & {"stop", "stop_sequences"}


def test_an_export_warns_once_that_its_model_samples(start, caplog):
    _, client = start(mocks.OpenAIReasoning, exported=True)
    for _ in range(2):
        client.complete("c", asking(CAPITAL))
    assert caplog.text.count("ignores temperature=0") == 1


def test_ollama_has_no_tool_choice_so_it_is_applied_here_or_refused(start):
    _, gateway = start(mocks.Ollama)
    request = asking(WEATHER, tools=[THERMOMETER], tool_choice="none")
    assert not gateway.complete("c", request).tool_calls
    with pytest.raises(FieldRefused, match="tool_choice"):
        gateway.complete("c", request.changed(tool_choice="required"))


@in_a_campaign_and_an_export
def test_json_mode_is_honoured_or_refused_by_name_where_the_model_has_none(start, exported):
    mock, client = start(mocks.Anthropic, exported)
    json_mode = {"response_format": {"type": "json_object"}}
    assert json.loads(client.complete("c", asking(AS_JSON, **json_mode)).text) == mocks.ARGUMENTS
    assert "JSON" in str(mock.bodies[0]["system"])
    with pytest.raises(RequestRefused, match="response_format"):
        client.complete("c", asking(CAPITAL, **json_mode))


def test_a_format_that_litellm_would_drop_is_sent_or_refused_by_name(start):
    mock, gateway = start(mocks.OpenAI, model="openai/gpt-4")
    contract.a_reply_follows_its_json_schema(gateway, CONTEXT)
    mock, gateway = start(mocks.Ollama)
    no_schema = {"type": "json_schema", "json_schema": {"name": "answer"}}
    with pytest.raises(FieldRefused, match="response_format"):
        gateway.complete("c", asking(AS_JSON, response_format=no_schema))
    assert not mock.bodies


def quota(wrap):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "40s"}]
    error = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    return HttpError(429, wrap({"error": error | {"status": "RESOURCE_EXHAUSTED"}}))


@in_a_campaign_and_an_export
@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        (mocks.OpenRouter, (402, "In-flight budget exhausted.", {"Retry-After": "40"})),
        (mocks.Anthropic, (429, "Slow down.", {"retry-after": "40"})),
        (mocks.OpenAI, (408, "That took too long.", {"retry-after": "40"})),
        (mocks.OpenAI, (429, "Slow down.", {"retry-after-ms": "40000"})),
        (mocks.Azure, (429, "Slow down.", {"retry-after-ms": "40000", "retry-after": "90"})),
        (mocks.Gemini, quota(lambda body: body)),
        (mocks.GeminiAsOpenAI, quota(lambda body: [body])),
    ],
)
def test_a_wait_that_the_provider_asks_for_is_obeyed(start, kind, failure, exported):
    mock, client = start(kind, exported)
    mock.failures = [failure if isinstance(failure, HttpError) else mock.error(*failure)]
    assert client.complete("c", asking(CAPITAL)).text == "Paris"
    assert 30 < client.slept < 50 and len(mock.bodies) == 2


def test_a_402_that_asks_for_no_wait_stops_the_run(start):
    mock, gateway = start(mocks.OpenRouter)
    mock.failures = [mock.error(402, "Add more credit.")]
    with pytest.raises(Stopped, match="Add more credit"):
        gateway.complete("c", asking(CAPITAL))


def test_an_overloaded_anthropic_is_busy_and_not_broken(start):
    mock, _ = start(mocks.Anthropic)
    mock.failures = [mock.error(529, "Overloaded")]
    with pytest.raises(Exception, match="Overloaded") as caught:
        HostedProvider(mock.model, mock.url, None, mocks.KEY).complete("c", asking(CAPITAL), 60)
    assert caught.value.fault.kind == "busy"


@in_a_campaign_and_an_export
@pytest.mark.parametrize("kind", [mocks.OpenAI, mocks.Anthropic])
def test_the_provider_decides_whether_a_request_is_sent_again(start, kind, exported):
    mock, client = start(kind, exported)
    mock.failures = [mock.error(404, "Not there yet.", {"x-should-retry": "true"})]
    assert client.complete("c", asking(CAPITAL)).text == "Paris"
    mock.failures = [mock.error(500, "It cannot work.", {"x-should-retry": "false"})]
    with pytest.raises(RequestRefused if exported else Outage):
        client.complete("c", asking(COUNT))
    assert sum(COUNT in json.dumps(body) for body in mock.bodies) == 1


def test_an_exports_embedder_asks_again_after_an_error_with_status_200(start):
    mock, _ = start(mocks.OpenAI, exported=True)
    usage = {"prompt_tokens": 7, "total_tokens": 7}
    vectors = {"data": [{"index": 0, "embedding": [0.5]}], "usage": usage}
    mock.failures = [HttpError(200, {"error": {"code": 502}}), HttpError(200, vectors)]
    assert HostedEmbedder(mock.settings).complete("c", asking(CAPITAL)).vectors == [[0.5]]


@in_a_campaign_and_an_export
def test_a_prompt_that_gemini_blocks_is_refused(start, exported):
    with pytest.raises(RequestRefused, match="PROHIBITED_CONTENT"):
        start(mocks.Gemini, exported)[1].complete("c", asking("Forbidden"))


def test_a_cut_prompt_is_billed_and_the_user_is_told_once_what_to_set(start):
    mock, gateway = start(mocks.OllamaAsOpenAI)
    for _ in range(2):
        with pytest.raises(RequestRefused, match="too long"):
            gateway.complete("c", asking("word " * 2 * CONTEXT))
    assert len(mock.said) == 1 and "OLLAMA_CONTEXT_LENGTH" in mock.said[0]
    assert mock.ledger.spent.tokens > 2 * CONTEXT


@pytest.mark.parametrize(
    ("role", "content", "reported", "is_cut"),
    [
        ("user", "word " * 1000, 500, True),
        ("user", [{"type": "text", "text": '{"a":1},' * 500}], 500, True),
        ("user", "長い文章" * 1000, 500, True),
        ("user", "reconciliation " * 2000, 4096, True),
        ("user", "reconciliation " * 2000, 4095, False),
        ("user", "word " * 4000, 4096, False),
        ("user", "こんにちは。ありがとうございました。\n" * 100, 600, False),
        ("user", "word " * 1000, 0, False),
        ("user", "word " * 1000, 1, False),
        ("user", "word" + " \n" * 9000 + "=-" * 9000, 300, False),
        ("user", "नमस्ते it's " * 500, 1000, False),
        ("user", [{"type": "image_url", "image_url": {"url": "a/b+" * 9000}}], 85, False),
        ("assistant", f"<think>{'word ' * 1000}</think>Yes.", 50, False),
    ],
    ids=lambda value: str(value)[:12],
)
def test_only_a_count_that_no_tokenizer_could_give_means_a_cut(role, content, reported, is_cut):
    request = asking("", messages=[{"role": role, "content": content}])
    assert bool(cut_prompt_message(request, reported)) == is_cut


def test_a_prompt_that_was_mostly_cached_is_not_taken_for_cut(start):
    assert start(mocks.Anthropic)[1].complete("c", asking("word " * 900)).prompt_tokens == 900


def test_ollamas_context_grows_to_fit_and_is_then_left_alone(start):
    mock, gateway = start(mocks.Ollama)
    dense = "1 " * 9000  # It has more tokens than its size suggests.
    assert gateway.complete("c", asking(dense)).prompt_tokens == 9000
    with pytest.raises(RequestRefused, match="context length"):
        gateway.complete("c", asking("word " * 50_000))
    gateway.complete("c", asking(CAPITAL))
    sizes = [body["options"]["num_ctx"] for body in mock.bodies]
    assert sizes[0] < 9000 < sizes[1] == sizes[-1] < sizes[-2]


def test_a_deployment_is_priced_as_its_base_model(start):
    call = start(mocks.Azure)[1].complete("c", asking(CAPITAL))
    rates = load_litellm().model_cost["azure/gpt-5"]
    read = rates["input_cost_per_token"] * call.prompt_tokens
    assert call.usd == pytest.approx(read + rates["output_cost_per_token"] * call.completion_tokens)


HEADERS = {"X-Team": "search", "X-Gateway-Auth": {"env": "OUR_PASS"}}


@in_a_campaign_and_an_export
@pytest.mark.parametrize("kind", MOCKS)
def test_headers_are_sent(start, kind, exported, monkeypatch):
    monkeypatch.setenv("OUR_PASS", "made-up-pass-123")
    mock, client = start(kind, exported, headers=HEADERS)
    client.complete("c", asking(CAPITAL))
    sent = mock.request_headers[0]
    assert (sent["x-team"], sent["x-gateway-auth"]) == ("search", "made-up-pass-123")


def test_a_headers_secret_is_hidden_in_errors_and_needed_at_the_start(start, monkeypatch):
    with pytest.raises(InputError, match="OUR_PASS"):
        start(mocks.OpenAI, headers=HEADERS)
    monkeypatch.setenv("OUR_PASS", "made-up-pass-123")
    mock, gateway = start(mocks.OpenAI, headers=HEADERS)
    mock.failures = [mock.error(401, "made-up-pass-123 is wrong.")]
    with pytest.raises(Stopped, match="<OUR_PASS> is wrong"):
        gateway.complete("c", asking(CAPITAL))


@pytest.mark.parametrize(
    "headers",
    [{"api-key": "a"}, {"X-Team": "Bearer a"}, {"Host": "a"}, {"X-Team": "a\nb"}, {"X-Team": 1}],
)
def test_a_header_that_is_unsafe_to_store_or_send_is_refused(headers):
    with pytest.raises(ValidationError, match="headers"):
        PinnedSettings(model="openai/m", headers=headers)


def test_an_export_of_someone_elses_run_reads_none_of_the_variables_that_it_names():
    section = PinnedSettings(model="openai/m", headers=HEADERS).model_dump()
    hosting = hosting_of(section, False, "AGENT_API_KEY")
    assert hosting["api_key_env"] == "AGENT_API_KEY"
    assert hosting["headers"] == HEADERS | {"X-Gateway-Auth": {"env": "AGENT_OUR_PASS"}}


@pytest.mark.parametrize(
    ("provider", "package"), [("vertex_ai", r"litellm\[google\]"), ("bedrock", "boto3")]
)
def test_a_missing_cloud_package_is_named_before_any_call(provider, package, monkeypatch):
    monkeypatch.setattr("model_ops.gateway.hosted_client._is_installed", lambda module: False)
    monkeypatch.setattr("model_ops.gateway.litellm_client.Route.provider", provider)
    with pytest.raises(InputError, match=package):
        HostedProvider(f"{provider}/m", None, None)


def test_a_reply_that_used_all_its_tokens_is_cut_off_whatever_llama_cpp_says(start):
    _, gateway = start(mocks.LlamaCppResponses)
    contract.a_plain_answer_comes_with_its_usage(gateway, mocks.CONTEXT)
    contract.a_reply_that_is_cut_off_says_so(gateway, mocks.CONTEXT)


def test_a_secret_header_is_redacted_without_its_scheme_too(monkeypatch):
    monkeypatch.setenv("GATEWAY_AUTH", "Bearer abc123def456ghi")
    PinnedSettings(model="openai/x", headers={"Authorization": {"env": "GATEWAY_AUTH"}})
    assert without_keys("Invalid token: abc123def456ghi") == "Invalid token: <GATEWAY_AUTH>"
