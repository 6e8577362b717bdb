"""The keys that every hosted model has."""

import re
from typing import Annotated

from pydantic import AfterValidator

from archive.keys import without_keys
from archive.records import Record
from evaluators.settings import Positive, Prices

_CREDENTIAL = re.compile(r"//[^/@]*@|[?&][\w-]*(key|token|secret|password)=", re.IGNORECASE)


def _without_credentials(address: str) -> str:
    if _CREDENTIAL.search(address) or without_keys(address) != address:
        raise ValueError(
            "it holds a key or password, which would be stored with the run. Put that in the "
            "provider's environment variable, such as OPENAI_API_KEY"
        )
    return address


class HostSettings(Record):
    api_base: Annotated[str, AfterValidator(_without_credentials)] | None = None
    api_key_env: str | None = None
    usd_per_million_tokens: Prices | None = None
    timeout_s: Positive | None = None
    outage_minutes: Positive = 10
