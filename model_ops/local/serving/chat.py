"""Converts a chat request into tokens and a grammar, or refuses it."""

import re
from functools import cache, cached_property, partial
from os.path import commonprefix
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
from transformers import AutoTokenizer

from archive.episodes import Sampled
from model_ops.jobs import ChatRequest, RequestRefused, Tokenise
from model_ops.local.serving import dialect
from model_ops.templates.chat_template import opens_thinking

_HALF_A_TAG = re.compile(r"<[^<>]*\Z|\[[^\[\]]*\Z")


class ChatFormat:
    """Applies one model's chat template, stop tokens and output constraints."""

    def __init__(self, folder: Path, model: Any) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        if not self._tokenizer.chat_template:
            raise ValueError("the model has no chat template. Use an instruction-tuned one.")
        self._vocabulary = model.config.get_text_config().vocab_size
        self.tool_calls = partial(dialect.split_tool_calls, self._tokenizer, model.config)
        self.marked_if_thinking = partial(dialect.marked_if_thinking, self._tokenizer)
        self.stop_ids = dialect.stop_tokens(self._tokenizer, model)

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        return llguidance.hf.from_tokenizer(self._tokenizer, self._vocabulary, self.stop_ids)

    def prompt(self, request: ChatRequest) -> list[int]:
        if any(int(token) >= self._vocabulary for token in request.logit_bias or {}):
            raise RequestRefused("logit_bias names a token that the model's vocabulary lacks.")
        try:
            return dialect.prompt_tokens(self._tokenizer, request.model_dump())
        # A template may raise any exception for messages that it rejects.
        except Exception as error:
            raise RequestRefused(f"The chat template rejected the messages: {error!r}") from error

    def matcher(self, request: ChatRequest) -> Any:
        try:
            grammar = dialect.grammar(request.model_dump())
        except (ValueError, TypeError, AttributeError) as error:
            raise RequestRefused(f"The output constraint is not valid: {error}") from error
        if grammar is None:
            return None
        matcher = llguidance.LLMatcher(self._grammar_tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise RequestRefused(f"The output constraint is not valid: {matcher.get_error()}")
        return matcher

    def text(self, tokens: list[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token not in self.stop_ids])


_tokenizer = cache(AutoTokenizer.from_pretrained)


def _as_the_template_writes_it(tokenizer: Any, request: dict[str, Any], job: Tokenise) -> list[int]:
    """Return the reply's tokens as the chat template shows it, up to the one that ends its turn.

    It is rendered after a single message, because some templates rewrite earlier ones.
    """
    calls = {"tool_calls": job.tool_calls} if job.tool_calls else {}
    question = {"role": "user", "content": "Hello."}
    reply = {"role": "assistant", "content": job.text} | calls
    asked = dialect.chat_text(tokenizer, request | {"messages": [question]}, ask=True)
    whole = dialect.chat_text(tokenizer, request | {"messages": [question, reply]}, ask=False)
    shared = asked
    if not whole.startswith(asked):  # A new reply may begin with a tag that a past one lacks.
        shared = _HALF_A_TAG.sub("", commonprefix([asked, whole]))  # noqa: RUF071
    written = whole.removeprefix(shared).rstrip() if question["content"] in shared else ""
    return tokenizer.encode(written, add_special_tokens=False)


def tokenise(job: Tokenise) -> Sampled:
    """Tokenise a call. The completion ends with the stop token, whether or not the reply did.

    It is empty if the reply has tool calls that the model's template cannot write.
    """
    tokenizer, request = _tokenizer(job.model), job.request.in_mode(job.template_mode).model_dump()
    encode = partial(tokenizer.encode, add_special_tokens=False)
    templated = _as_the_template_writes_it(tokenizer, request, job)
    # A turn may end with another token than a document does.
    ends_a_turn = templated and templated[-1] in tokenizer.added_tokens_decoder
    stop = templated[-1] if ends_a_turn else tokenizer.eos_token_id
    if job.tool_calls:
        name = job.tool_calls[0]["function"]["name"]
        written = templated if name in tokenizer.decode(templated) else []
    else:
        written = [*encode(job.text), stop]
    prompt = dialect.chat_text(tokenizer, request, ask=True)
    is_inside_thinking = opens_thinking(prompt) and "</think>" not in tokenizer.decode(written)
    if written and is_inside_thinking and not job.verbatim:
        written = [*encode("\n</think>\n\n"), *written]
    return Sampled(prompt_ids=encode(prompt), completion_ids=written)
