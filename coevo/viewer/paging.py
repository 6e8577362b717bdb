"""Cuts a long list into pages."""

import math
from collections.abc import Sequence
from typing import Any

from archive.errors import InputError

Values = dict[str, Any]  # what a template is given
_PAGE_SIZE = 100


def paged(items: Sequence[Any], page: str) -> Values:
    pages = max(math.ceil(len(items) / _PAGE_SIZE), 1)
    if not (page.isdecimal() and len(page) < 9 and 1 <= int(page) <= pages):
        raise InputError(f'There is no page "{page}". The last is {pages}.')
    shown = items[(int(page) - 1) * _PAGE_SIZE :][:_PAGE_SIZE]
    return {"shown": shown, "total": len(items), "page": int(page), "pages": pages}
