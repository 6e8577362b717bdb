"""Splits and joins answers that are lists of items."""

from typing import NamedTuple


class ListForm(NamedTuple):
    """Describes how a list is written, such as `[a, b]`."""

    opening: str = ""
    separator: str = ""  # empty if an answer is always one item
    closing: str = ""

    def items(self, answer: str) -> list[str]:
        inner = answer.strip().removeprefix(self.opening).removesuffix(self.closing)
        items, depth = [""], 0
        for character in inner:
            if character == self.separator[:1] and depth <= 0:
                items.append("")
            else:
                depth += (character in "([{") - (character in ")]}")
                items[-1] += character
        return [item.strip() for item in items if item.strip()] or [""]

    def join(self, items: list[str]) -> str:
        return self.opening + self.separator.join(items) + self.closing
