"""Small chat templates, each with the features that set one model family's real template apart."""

import shutil

from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Weights

_TOOLS = "{% if tools %}Tools: {{ tools | tojson }}{% endif %}"
_OPEN, _CLOSE = "<|im_start|>{{ m.role }}|", "<|im_end|>"
_ASK = "{% if add_generation_prompt %}<|im_start|>assistant|{% endif %}"
_JSON_CALLS = (
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
)


def _refuse(condition):
    return "{% if " + condition + " %}{{ raise_exception('Not allowed.') }}{% endif %}"


def _each(body, messages="messages"):
    return "{% for m in " + messages + " %}" + body + "{% endfor %}"


def _when_asking(text):
    return _ASK + "{% if add_generation_prompt %}" + text + "{% endif %}"


_PLAIN = _each(_OPEN + "{{ m.content }}" + _CLOSE)
_WITH_CALLS = _each(_OPEN + "{{ m.content }}" + _JSON_CALLS + _CLOSE)
_ALTERNATES = _refuse("(m.role == 'user') != (loop.index0 is even)")
_EMPTY_THOUGHT = "{% if enable_thinking is false %}<think></think>{% endif %}"

FAMILIES = {
    # It knows nothing of tools.
    "smollm2": _PLAIN + _ASK,
    # It has the date, thinks by default, and drops calls and later system messages.
    "smollm3": "Date: {{ strftime_now('%d %B %Y') }}."
    + _TOOLS
    + _each(
        "{% if m.role != 'system' or loop.first %}"
        + _OPEN
        + "{% generation %}{{ m.content }}{% endgeneration %}"
        + _CLOSE
        + "{% endif %}"
    )
    + _when_asking(_EMPTY_THOUGHT),
    # It has the date, and allows exactly one call in any message that has the key.
    "llama3": "{% if strftime_now is defined %}Date: {{ strftime_now('%d %b %Y') }}.{% endif %}"
    + _TOOLS
    + _each(_refuse("'tool_calls' in m and m.tool_calls | length != 1"))
    + _WITH_CALLS
    + _ASK,
    # It has no system role and no tools, and the user and the model must alternate.
    "gemma2": _each(_refuse("m.role == 'system'") + _ALTERNATES) + _PLAIN + _ASK,
    "gemma3": _each(_ALTERNATES, "messages[(messages[0].role == 'system') | int:]") + _PLAIN + _ASK,
    # It shows a result only through the id of its call, and opens a channel only in a new reply.
    "gemma4": _TOOLS
    + _each(
        _OPEN
        + "{{ m.content }}{% for c in m.tool_calls %}<|tool_call>call:{{ c.function.name }}{ "
        + '{%- for k, v in c.function.arguments.items() %}{{ k }}:<|"|>{{ v }}<|"|>{% endfor %}'
        + "}<tool_call|>{% for r in messages if r.tool_call_id == c.id %}{{ r.content }}"
        + "{% endfor %}{% endfor %}"
        + _CLOSE,
        "messages if m.role != 'tool'",
    )
    + _when_asking("{% if not enable_thinking %} thought{% endif %}"),
    # Ids have nine characters, a call comes without text, and the other messages alternate.
    "mistral": _TOOLS
    + _each(_ALTERNATES, "messages if m.role in ('user', 'assistant') and not m.tool_calls")
    + _each(
        _refuse("m.role == 'tool' and m.tool_call_id | length != 9")
        + _refuse("m.tool_calls and (m.content or m.tool_calls[0].id | length != 9)")
        + _refuse("m.role == 'system' and not loop.first")
    )
    + _WITH_CALLS
    + _ASK,
    # It removes the thinking from past replies.
    "qwen3": _TOOLS
    + _each(_OPEN + "{{ m.content.split('</think>')[-1] }}" + _JSON_CALLS + _CLOSE)
    + _when_asking(_EMPTY_THOUGHT),
    # It writes calls as XML, opens the think block itself, and refuses a later system message.
    "qwen3_5": _TOOLS
    + _each(
        _refuse("m.role == 'system' and not loop.first")
        + _OPEN
        + "{{ m.content }}{% for c in m.tool_calls %}<tool_call><function={{ c.function.name }}>"
        + "{% for k, v in c.function.arguments | items %}<parameter={{ k }}>{{ v }}</parameter>"
        + "{% endfor %}</function></tool_call>{% endfor %}"
        + _CLOSE
    )
    + _when_asking("<think>{% if enable_thinking is false %}</think>{% endif %}"),
    # Its switch has another name, and a call's arguments must be text.
    "deepseek_v3": _TOOLS
    + _each(
        _OPEN
        + "{{ m.content }}{% for c in m.tool_calls %}"
        + "{{ c.function.name + c.function.arguments }}{% endfor %}"
        + _CLOSE
    )
    + _when_asking("{{ '<think>' if thinking else '</think>' }}"),
    # It always thinks.
    "deepseek_r1": _PLAIN + _when_asking("<think>"),
}


def with_template(weights, template, folder):
    """Return a copy of the model that has this chat template."""
    shutil.copytree(weights.model, folder)
    (folder / "chat_template.jinja").write_text(template)
    return Weights(id=folder_id(folder), model=folder)
