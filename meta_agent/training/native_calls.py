"""Turns a reference answer that is a list of function calls into the model's own tool calls.

A model that is offered tools calls them in its chat template's format. Training it on the
reference's JSON text would teach it to stop doing so.
"""

import json
from collections.abc import Iterator, Sequence

from archive.episodes import Episode, ModelCall
from evaluators.episodes.script import Reply
from evaluators.scoring.calls import api_name, calls_in


def _reply(answer: str, keeps_names: bool) -> Reply:
    tool_calls = [
        {
            "id": f"call_{number}",
            "type": "function",
            "function": {
                "name": call["name"] if keeps_names else api_name(call["name"]),
                "arguments": json.dumps(call["arguments"], ensure_ascii=False),
            },
        }
        for number, call in enumerate(calls_in(answer) or [])
    ]
    if not tool_calls:
        return Reply(text=answer, source="reference")
    return Reply(tool_calls=tool_calls, finish_reason="tool_calls", source="reference")


def native_replies(answers: Sequence[str]) -> Iterator[list[Reply]]:
    """Yield the answers as tool calls: under the names that hosted APIs accept, then their own."""
    renamed = [_reply(answer, keeps_names=False) for answer in answers]
    if any(reply.tool_calls for reply in renamed):
        yield renamed
    as_named = [_reply(answer, keeps_names=True) for answer in answers]
    if as_named != renamed:
        yield as_named


def _suits_its_request(call: ModelCall) -> bool:
    tools = call.request.get("tools") if call.request.get("tool_choice") != "none" else None
    offered = {tool["function"]["name"] for tool in tools or []}
    if call.tool_calls:
        return all(one["function"]["name"] in offered for one in call.tool_calls)
    return not (offered and calls_in(call.text))


def calls_as_offered(replay: Episode) -> bool:
    """Return whether the given replies are tool calls just where those tools were offered."""
    return all(_suits_its_request(call) for call in replay.model_calls if call.source != "own")
