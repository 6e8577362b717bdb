"""Mocks of hosted providers on loopback. Each has its provider's wire format and refusals.

They share one scripted model, which answers the prompts in contract.py. A token is a word.
"""

import json
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from tests.model_ops.contract import AS_JSON, COUNT
from tests.rig import ModelServer

CONTEXT = 1000
KEY = "made-up"
SIGNATURE = "c2lnbmVk"
TOOL, ARGUMENTS = "get_temperature", {"city": "Paris"}


class HttpError(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


@dataclass
class Written:
    text: str
    ending: str  # "stop", "length" or "tool"
    read: int

    @property
    def wrote(self):
        return len(self.text.split()) or 1


def write(texts, *, limit, stops, tools, has_result, as_json):
    prompt = " ".join(texts)
    read = len(prompt.split())
    if tools and not has_result:
        return Written("", "tool", read)
    text = "It is 17 degrees." if has_result else "Paris"
    if COUNT in prompt:
        text = ", ".join(map(str, range(1, 31)))
    elif as_json:
        text = json.dumps(ARGUMENTS)
    elif AS_JSON in prompt:
        text = f"```json\n{json.dumps(ARGUMENTS)}\n```"
    for stop in stops or []:
        text = text.partition(stop)[0]
    if limit and len(text.split()) > limit:
        return Written(" ".join(text.split()[:limit]), "length", read)
    return Written(text, "stop", read)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, status, headers = self.server, 200, {}
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        mock.bodies.append(body)
        mock.request_headers.append(self.headers)
        try:
            if mock.failures:
                raise mock.failures.pop(0)
            if self.path != mock.path:
                raise mock.error(404, f"There is nothing at {self.path}.")
            if self.headers.get(mock.key_header, "").removeprefix("Bearer ") != KEY:
                raise mock.error(401, "The key is wrong.")
            answer = mock.answer(body)
        except HttpError as error:
            status, answer, headers = error.status, error.body, error.headers
        data = json.dumps(answer).encode()
        self.send_response(status)
        headers = headers | {"content-type": "application/json", "content-length": len(data)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class MockProvider(ModelServer):
    """Answers with each of `failures` in turn, and then as the provider does."""

    base, path, key_header = "/v1", "/v1/chat/completions", "authorization"
    api_version = base_model = None

    def __init__(self):
        super().__init__(None)
        self.RequestHandlerClass, self.failures = _Handler, []
        self.url = self.url.removesuffix("/v1") + self.base

    @property
    def settings(self):
        names = {"api_version": self.api_version, "base_model": self.base_model}
        return {"model": self.model, "api_base": self.url, "api_key_env": "MOCK_KEY", **names}

    def error(self, status, message, headers=None):
        error = {"message": message, "type": "invalid_request_error"}
        return HttpError(status, {"error": error}, headers)


class OpenAI(MockProvider):
    model = "openai/gpt-4o-mini"

    def check(self, body):
        """Raise the error with which the provider refuses this request, if it does."""

    def fitted(self, texts, body):
        if len(" ".join(texts).split()) > CONTEXT:
            raise self.error(400, f"This model's maximum context length is {CONTEXT} tokens.")
        return texts

    def with_state(self, message):
        return message

    def written(self, body, options, as_json):
        messages = body["messages"]
        limits = ("max_tokens", "max_completion_tokens", "num_predict")
        return write(
            self.fitted([message.get("content") or "" for message in messages], body),
            limit=next((options[name] for name in limits if name in options), None),
            stops=options.get("stop"),
            tools=body.get("tools"),
            has_result=messages[-1]["role"] == "tool",
            as_json=as_json,
        )

    def answer(self, body):
        self.check(body)
        reply = self.written(body, body, "response_format" in body)
        message, ending = {"role": "assistant", "content": reply.text or None}, reply.ending
        if ending == "tool":
            function = {"name": TOOL, "arguments": json.dumps(ARGUMENTS)}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
            ending = "tool_calls"
        usage = {"prompt_tokens": reply.read, "completion_tokens": reply.wrote}
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": self.with_state(message), "finish_reason": ending}],
            "usage": usage | {"total_tokens": reply.read + reply.wrote},
        }


class OpenAIReasoning(OpenAI):
    model = "openai/gpt-5"

    def check(self, body):
        for name in body.keys() & {"temperature", "top_p", "stop", "max_tokens"}:
            raise self.error(400, f"Unsupported parameter: '{name}'.")


class LlamaCppResponses(OpenAI):
    """It says that a reply was completed even if it was cut off."""

    model, path = "openai/responses/granite", "/v1/responses"

    def answer(self, body):
        limit = body["max_output_tokens"]
        prompt = [json.dumps(body["input"])]
        reply = write(prompt, limit=limit, stops=None, tools=None, has_result=False, as_json=False)
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        done = {"status": "completed"}
        message = done | {"id": "m", "type": "message", "role": "assistant", "content": [text]}
        usage = {"input_tokens": reply.read, "output_tokens": reply.wrote}
        return done | {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "output": [message],
            "usage": usage | {"total_tokens": reply.read + reply.wrote},
        }


class Azure(OpenAIReasoning):
    model, base_model, api_version = "azure/our-deployment", "gpt-5", "2025-04-01-preview"
    base, key_header = "", "api-key"
    path = f"/openai/deployments/our-deployment/chat/completions?api-version={api_version}"


def _replies_in(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


class DeepSeek(OpenAI):
    """It thinks, and so accepts a temperature without using it."""

    model = "deepseek/deepseek-reasoner"

    def check(self, body):
        if body.get("response_format", {}).get("type") == "json_schema":
            raise self.error(400, "This response_format type is unavailable now")
        if "tools" in body and not all(one.get("reasoning_content") for one in _replies_in(body)):
            raise self.error(400, "The reasoning_content in the thinking mode must be passed back.")

    def with_state(self, message):
        return message | {"reasoning_content": SIGNATURE}


class OpenRouter(OpenAI):
    """It routes to a reasoning model that lacks `stop`, and compresses a prompt that overflows."""

    model, base, path = "openrouter/openai/gpt-5", "/api/v1", "/api/v1/chat/completions"

    def error(self, status, message, headers=None):
        return HttpError(status, {"error": {"code": status, "message": message}}, headers)

    def fitted(self, texts, body):
        words = " ".join(texts).split()
        return words[: CONTEXT // 2] + words[-CONTEXT // 2 :] if len(words) > CONTEXT else texts

    def with_state(self, message):
        details = [{"type": "reasoning.encrypted", "data": SIGNATURE}]
        return message | {"reasoning_details": details}

    def answer(self, body):
        answer = super().answer(body | {"stop": None})
        answer["usage"]["completion_tokens_details"] = {"reasoning_tokens": 1}
        return answer


class GeminiAsOpenAI(OpenAI):
    model = "openai/gemini-3-pro-preview"
    base, path = "/v1beta/openai", "/v1beta/openai/chat/completions"

    def error(self, status, message, headers=None):
        return HttpError(status, [Gemini.error(self, status, message).body], headers)

    def check(self, body):
        for reply in _replies_in(body):
            if "tool_calls" in reply and "extra_content" not in reply["tool_calls"][0]:
                raise self.error(400, "Function call is missing a thought_signature.")

    def with_state(self, message):
        for call in message.get("tool_calls", []):
            call["extra_content"] = {"google": {"thought_signature": SIGNATURE}}
        return message


class OllamaAsOpenAI(OpenAI):
    """This route has no field for the context's size, and keeps the end of a long prompt."""

    model = "openai/granite4"

    def fitted(self, texts, body):
        return " ".join(texts).split()[-CONTEXT:]


class Ollama(OpenAI):
    model, base, path = "ollama/granite4", "", "/api/chat"
    longest_context = 32_768  # the model's own

    def error(self, status, message, headers=None):
        return HttpError(status, {"error": message}, headers)

    def fitted(self, texts, body):
        words = " ".join(texts).split()
        context = min(body["options"].get("num_ctx", CONTEXT), self.longest_context)
        if len(words) > context and body.get("truncate") is False:
            raise self.error(400, "the input length exceeds the context length")
        return words[-context:]

    def answer(self, body):
        if not isinstance(body["options"].get("stop", []), list):
            raise self.error(500, 'option "stop" must be of type array')
        reply = self.written(body, body["options"], "format" in body)
        message = {"role": "assistant", "content": reply.text}
        if reply.ending == "tool":
            message["tool_calls"] = [{"function": {"name": TOOL, "arguments": ARGUMENTS}}]
        return {
            "model": body["model"],
            "message": message,
            "done": True,
            "done_reason": "length" if reply.ending == "length" else "stop",
            "prompt_eval_count": reply.read,
            "eval_count": reply.wrote,
        }


class Anthropic(MockProvider):
    model = "anthropic/claude-sonnet-4-5"
    base, path, key_header = "", "/v1/messages", "x-api-key"

    def error(self, status, message, headers=None):
        kinds = {429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
        error = {"type": kinds.get(status, "invalid_request_error"), "message": message}
        return HttpError(status, {"type": "error", "error": error}, headers)

    def answer(self, body):
        if "thinking" in body and body.get("temperature", 1) != 1:
            raise self.error(400, "`temperature` may only be set to 1 when thinking is enabled.")
        blocks = [block for message in body["messages"] for block in message["content"]]
        reply = write(
            [block.get("text", "") for block in blocks],
            limit=body["max_tokens"],
            stops=body.get("stop_sequences"),
            tools=body.get("tools"),
            has_result=blocks[-1]["type"] == "tool_result",
            as_json="output_format" in body or "format" in body.get("output_config", {}),
        )
        if reply.read > CONTEXT:
            raise self.error(400, f"prompt is too long: {reply.read} tokens > {CONTEXT} maximum")
        content = [{"type": "text", "text": reply.text}]
        if reply.ending == "tool":
            content = [
                {"type": "thinking", "thinking": "I need the tool.", "signature": SIGNATURE},
                {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": ARGUMENTS},
            ]
        endings = {"stop": "end_turn", "length": "max_tokens", "tool": "tool_use"}
        cached = reply.read * 9 // 10  # `input_tokens` leaves these out.
        usage = {"input_tokens": reply.read - cached, "cache_read_input_tokens": cached}
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": endings[reply.ending],
            "usage": usage | {"output_tokens": reply.wrote},
        }


class Gemini(MockProvider):
    model, base, key_header = "gemini/gemini-3-pro-preview", "/v1beta", "x-goog-api-key"
    path = "/v1beta/models/gemini-3-pro-preview:generateContent"

    def error(self, status, message, headers=None):
        name = {429: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}.get(status, "INVALID_ARGUMENT")
        error = {"code": status, "message": message, "status": name}
        return HttpError(status, {"error": error}, headers)

    def answer(self, body):
        config = body["generationConfig"]
        parts = [part for content in body["contents"] for part in content["parts"]]
        if any("function_call" in part and "thoughtSignature" not in part for part in parts):
            raise self.error(400, "Function call is missing a thought_signature.")
        texts = [part.get("text", "") for part in parts]
        reply = write(
            texts,
            limit=config.get("max_output_tokens"),
            stops=config.get("stop_sequences"),
            tools=body.get("tools"),
            has_result="function_response" in parts[-1],
            as_json=config.get("response_mime_type") == "application/json",
        )
        if reply.read > CONTEXT:
            exceeds = f"exceeds the maximum number of tokens allowed ({CONTEXT})"
            raise self.error(400, f"The input token count ({reply.read}) {exceeds}.")
        usage = {"promptTokenCount": reply.read, "totalTokenCount": reply.read}
        if "Forbidden" in texts:
            return {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": usage}
        part = {"text": reply.text}
        if reply.ending == "tool":
            call = {"name": TOOL, "args": ARGUMENTS}
            part = {"functionCall": call, "thoughtSignature": SIGNATURE}
        ending = "MAX_TOKENS" if reply.ending == "length" else "STOP"
        usage |= {"candidatesTokenCount": reply.wrote, "totalTokenCount": reply.read + reply.wrote}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": ending}
        return {"candidates": [candidate], "usageMetadata": usage}


MOCKS = [
    *(OpenAI, OpenAIReasoning, Azure, Anthropic, Gemini, GeminiAsOpenAI),
    *(OpenRouter, DeepSeek, Ollama, OllamaAsOpenAI),
]
