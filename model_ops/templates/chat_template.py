"""Finds out what a chat template can do, by rendering small conversations with it.

Nothing here goes by a model's name, or needs transformers. This file is copied into exports.
"""

import json
import re
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

TEMPLATE_FILE = "chat_template.jinja"
# A template that tells the model today's date is given this one, so that scores can be repeated.
FIXED_DATE = date(2026, 1, 15)
_DATE_CODES = [f"%{code}" for code in ("-d", "-m", *"aAbBdeFHImMpSTyYzZ")]
# The arguments by which model families switch thinking, with their values for on and for off.
_SWITCHES: dict[str, tuple[Any, Any]] = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "thinking_budget": (-1, 0),
}
_GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")
_PROBE = re.compile(r"probe_[a-z]+_\d")  # matches the texts that a rendering has to keep

Message = dict[str, Any]


@dataclass(frozen=True)
class TemplateTraits:
    """Says what a chat template shows to the model, rather than dropping or rejecting it."""

    # Both are empty if the template has no switch for thinking.
    thinking_on: dict[str, Any] = field(default_factory=dict)
    thinking_off: dict[str, Any] = field(default_factory=dict)
    system: bool = True
    later_system: bool = True
    repeated_roles: bool = True
    assistant_first: bool = True
    tools: bool = True
    calls: bool = True
    parallel_calls: bool = True
    text_with_calls: bool = True
    any_call_id: bool = True  # Otherwise an id must have nine letters or digits.
    parsed_arguments: bool = True  # Otherwise a call's arguments must be JSON text.
    results: bool = True
    user_after_result: bool = True


def with_fixed_date(template: str) -> str:
    """Return the template with its clock stopped. Any server can load the result."""
    if "strftime_now" not in template:
        return template
    replacements = "".join(f".replace('{c}', '{FIXED_DATE.strftime(c)}')" for c in _DATE_CODES)
    body = "{{- format" + replacements + " -}}"
    return "{%- macro strftime_now(format) -%}" + body + "{%- endmacro %}\n" + template


def read_template(folder: Path, *, for_tools: bool = False) -> str:
    """Return the chat template that transformers would load, or "" if the model has none."""
    names = ["tool_use", "default"] if for_tools else ["default"]
    files = {
        "tool_use": folder / "additional_chat_templates" / "tool_use.jinja",
        "default": folder / TEMPLATE_FILE,
    }
    found = {name: path.read_text("utf-8") for name, path in files.items() if path.is_file()}
    if not found and (config := folder / "tokenizer_config.json").is_file():
        listed = json.loads(config.read_text("utf-8")).get("chat_template") or []
        if isinstance(listed, str):
            return listed
        found = {one["name"]: one["template"] for one in listed}
    return next((found[name] for name in names if name in found), "")


def opens_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def as_cut_off_thinking(text: str) -> str:
    """Put the opening tag on a reply that never closed the think block which its prompt opened."""
    return text if "</think>" in text else f"<think>{text}"


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


@cache
def _compiled(template: str) -> Any:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, *_, **__: json.dumps(value)
    environment.filters["fromjson"] = json.loads
    special_tokens = dict.fromkeys(re.findall(r"\b\w+_token\b", template), "")
    environment.globals.update(special_tokens, raise_exception=_reject)
    # Only transformers knows the tag that marks a reply, and it changes no text.
    return environment.from_string(_GENERATION_TAG.sub(r"\1with\2", with_fixed_date(template)))


def _rendered(template: str, messages: list[Message], **arguments: Any) -> str:
    """Return the prompt, or "" if the template rejects the conversation."""
    given = {"tools": None, "documents": None, "add_generation_prompt": True} | arguments
    try:
        return _compiled(template).render(messages=messages, **given)
    except Exception:  # A template may raise anything.
        return ""


def starts_in_thinking(template: str, arguments: dict[str, Any]) -> bool:
    """Return whether the template, with these arguments, opens a think block for the reply."""
    return opens_thinking(_rendered(template, [_said("user")], **arguments))


def _shows(template: str, *messages: Message, **arguments: Any) -> bool:
    prompt = _rendered(template, list(messages), **arguments)
    return all(text in prompt for text in _PROBE.findall(json.dumps(messages)))


def _said(role: str, number: int = 1) -> Message:
    return {"role": role, "content": f"probe_{role}_{number}"}


def _tool_round(count: int = 1, *, id_length: int = 9, parsed: bool = True) -> list[Message]:
    """Return a request, an assistant's message with this many calls, and their results."""
    calls, results = [], []
    for number in range(count):
        key, arguments = str(number).rjust(id_length, "c"), {"word": f"probe_call_{number}"}
        function = {"name": "look_up", "arguments": arguments if parsed else json.dumps(arguments)}
        calls.append({"id": key, "type": "function", "function": function})
        results.append(_said("tool", number) | {"tool_call_id": key, "name": "look_up"})
    return [_said("user"), {"role": "assistant", "content": "", "tool_calls": calls}, *results]


def _tool_traits(template: str) -> dict[str, Any]:
    word = {"type": "string", "description": "A word."}
    parameters = {"type": "object", "properties": {"word": word}, "required": ["word"]}
    function = {"name": "look_up", "description": "Looks up a word.", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    shows = partial(_shows, template, tools=tools)
    rendered = partial(_rendered, template, tools=tools)
    parsed = shows(*_tool_round()) or not shows(*_tool_round(parsed=False))
    tool_round = partial(_tool_round, parsed=parsed)
    user, call, result = tool_round()
    knows_tools = "look_up" in rendered([user])
    # If a message has to describe the tools, past calls must have the form that it asks for.
    shows_calls = knows_tools and shows(user, call, result)
    shows_result_alone = knows_tools and shows(user, _said("assistant"), result)
    return {
        "tools": knows_tools,
        "calls": shows_calls,
        "parsed_arguments": parsed,
        "parallel_calls": not shows_calls or shows(*tool_round(2)),
        "text_with_calls": bool(rendered([user, call | {"content": "Wait."}, result])),
        "any_call_id": not shows_calls or shows(*tool_round(id_length=20)),
        "results": shows_calls or shows_result_alone,
        "user_after_result": bool(rendered([user, call, result, _said("user", 2)])),
    }


@cache
def traits_of(template: str) -> TemplateTraits:
    """Probe a template. One that cannot render even a single message is left as it is."""
    user, reply, system = _said("user"), _said("assistant"), _said("system")
    again = _said("user", 2)
    shows, prompt = partial(_shows, template), partial(_rendered, template, [user])
    if not shows(user):
        return TemplateTraits()
    thinking_on, thinking_off = {}, {}
    for name, (on, off) in _SWITCHES.items():
        if prompt(**{name: on}) != prompt(**{name: off}):
            thinking_on[name], thinking_off[name] = on, off
    return TemplateTraits(
        thinking_on=thinking_on,
        thinking_off=thinking_off,
        system=shows(system, user),
        later_system=shows(system, user, reply, _said("system", 2), again),
        repeated_roles=shows(user, again),
        assistant_first=shows(reply, user),
        **_tool_traits(template),
    )
