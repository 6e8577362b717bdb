"""A chat API on loopback, whose requests are answered through files by a model that has no API.

Request N is written to `N.md`, without the messages that the last request already had. Its answer
goes in `N.reply`: plain text, or a JSON list of tool calls, each with `name` and `arguments`.
"""

import itertools
import json
import time
from pathlib import Path
from typing import Any

from tests.rig import Body, ModelServer, after_the_probe


def _message(reply: str, number: int) -> dict[str, Any]:
    try:
        calls = [
            {
                "id": f"call_{number}_{position}",
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])},
            }
            for position, call in enumerate(json.loads(reply))
        ]
    except (ValueError, TypeError, KeyError):
        return {"role": "assistant", "content": reply}
    return {"role": "assistant", "content": None, "tool_calls": calls}


class Relay(ModelServer):
    """It reports no usage, so coevo estimates the tokens from the length of the text."""

    def __init__(self, folder: Path) -> None:
        super().__init__(after_the_probe(self._relay))
        self._folder, self._last = folder, list[dict[str, Any]]()
        folder.mkdir(parents=True, exist_ok=True)
        self._numbers = itertools.count(len(list(folder.glob("*.reply"))) + 1)

    def _text(self, messages: list[dict[str, Any]]) -> str:
        continues = bool(self._last) and messages[: len(self._last)] == self._last
        new = messages[len(self._last) + 1 :] if continues else messages
        parts = [f"[{message['role']}]\n{message['content']}" for message in new]
        if not continues and (tools := self.bodies[-1].get("tools")):
            parts.append("[tools]\n" + "\n".join(json.dumps(tool["function"]) for tool in tools))
        self._last = messages
        heading = "The conversation goes on." if continues else "A new conversation begins."
        return "\n\n".join([heading, *parts]) + "\n"

    def _relay(self, messages: list[dict[str, Any]]) -> Body:
        number = next(self._numbers)
        draft, reply = self._folder / "draft", self._folder / f"{number}.reply"
        draft.write_text(self._text(messages))
        draft.rename(reply.with_suffix(".md"))
        while not reply.exists():
            time.sleep(0.2)
        time.sleep(0.2)  # It may still be being written.
        message = _message(reply.read_text(), number)
        return Body(id="x", choices=[{"index": 0, "finish_reason": "stop", "message": message}])
