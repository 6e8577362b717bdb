"""Lets an edit change what the harness beneath it is given."""

from collections.abc import Callable
from typing import Any

Run = Callable[[Any, Any, Any], str]
Request = dict[str, Any]


class Changed:
    """An object with some attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self._original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def rewriting(client: Any, rewrite: Callable[[Request], Request]) -> Any:
    """The same client, with each chat request passed through `rewrite` on its way out."""

    def create(**request: Any) -> Any:
        return client.chat.completions.create(**rewrite(request))

    completions = Changed(client.chat.completions, create=create)
    return Changed(client, chat=Changed(client.chat, completions=completions))
