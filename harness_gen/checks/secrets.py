"""Finds keys and passwords in a harness's files, so that they are neither briefed nor exported.

The formats of known tokens come from detect-secrets. Only its patterns and its heuristics are used:
its scanning functions can send what they find to the provider, to see whether it is live. Its
entropy detectors are left out, because they flag every hash and commit id.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any

from archive.records import Harness
from archive.secrets import keys
from harness_gen.checks.secret_values import is_placeholder, is_plain_words, looks_random

ALLOW_PRAGMA = "pragma: allowlist secret"
_ALLOW_NEXT_LINE = "pragma: allowlist nextline secret"
REMOVED = "<secret removed>"

# The detectors that are left out match ordinary words or ids, or repeat the rules below.
_DETECTORS = (
    "AWSKeyDetector AzureStorageKeyDetector DiscordBotTokenDetector GitHubTokenDetector "
    "GitLabTokenDetector JwtTokenDetector MailchimpDetector PypiTokenDetector SendGridDetector "
    "SlackDetector SquareOAuthDetector StripeDetector TelegramBotTokenDetector"
)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\n))"
# Of the model providers, detect-secrets knows only OpenAI's older keys.
_PROVIDER_KEY = re.compile(
    r"(?<![A-Za-z0-9_-])(?:sk-|sk_|csk-|hf_|AIza|gsk_|xai-|pplx-|r8_|nvapi-|fw_|tgp_v1_|tvly-"
    r"|pcsk_|lsv2_|github_pat_|npm_|ya29\.)[\w-]{20,}",
    re.ASCII,
)
_KEY_HEADER = re.compile(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?|PuTTY-User-Key-File-\d")
_KEY_FOOTER = re.compile(r"END [A-Z0-9 ]{0,20}PRIVATE KEY|Private-MAC")
_BASE64 = re.compile(r"(?<!\\)[A-Za-z0-9+/]{12,}=*")
_LONGEST_KEY = 8000  # characters
_URL_PASSWORD = re.compile(r"://(?P<user>[^\s:/@'\"]{0,99}):(?P<value>[^\s/@'\"]{1,200})@")
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic|Token) +([\w.+/=~-]{16,})", re.ASCII)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{0,60}?
        (?:pass(?:word|wd|phrase)?|pwd|secret|token|key|credentials?)(?:_?\d+)?)
    (?:["']\]?)?[ \t]*(?::[ \t]*(?:str|SecretStr|Final)[\w\[\] |]{0,20}?)?
    (?P<operator>:=|=(?!=)|:|(?<=["']),|>)[ \t]*
    (?:(?:\w*\(\s*)?[br]?(?P<quote>["'])(?P<quoted>[^\s"']{4,500})(?P=quote)
      |(?P<bare>[^\s"'`,;&()\[\]{}<>\\]{4,500}+)(?![(\[{]))""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_READS_ENVIRONMENT = re.compile(r"(?:getenv|environ\.get|environ\.setdefault)\(\s*[\"']$")
_PASSWORD_NAME = re.compile(r"(?:password|passwd|passphrase|pwd|_pass)\d*$")
_KEY_NAME = re.compile(r"(?:secret|(?:api|access|auth|secret|private)_?(?:key|token))\d*$")
# These words make a name a label or an identifier, as in reset_password and cache_key.
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:reset|forgot|forgotten|change|lost|wrong|invalid|weak|update|recover|expired|hash"
    r"|hashed|cache|idempotency|public|pub|publishable|primary|foreign|sort|partition|row|page"
    r"|next|dedup|example|sample|dummy|fake)_"
)
_LOGIN_FIELD = re.compile(r"\b(?:user|username|host)[\"']?\s*[:=]", re.IGNORECASE)
_CONFIGURATION = (".toml", ".ini", ".cfg", ".conf", ".yaml", ".yml", ".env", ".properties")
_SECRETS_FILE = re.compile(r"(?:secrets?|credentials?|tokens?|api_?keys?)(?:\.|$)", re.IGNORECASE)
_ANY_VALUE = re.compile(r"(?:^|[=:])[ \t]*[\"']?([\w+/=.-]{16,})[\"']?,?\s*?$", re.MULTILINE)

_Match = tuple[int, str, str]  # its offset in the file, its value and its kind


@dataclass(frozen=True)
class Secret:
    file: str
    line: int
    kind: str
    value: str = field(repr=False)


@cache
def _known_formats() -> list[tuple[re.Pattern[str], str]]:
    # Importing it takes a noticeable moment, which commands that only read a run should not pay.
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: dict[str, Any] = get_mapping_from_secret_type_to_class()
    return [
        (re.compile(rf"{_WORD_START}(?:{pattern.pattern})[\w.+/=-]*", pattern.flags), kind)
        for kind, detector in detectors.items()
        if detector.__name__ in _DETECTORS.split()
        for pattern in detector.denylist
    ]


def _tokens(text: str) -> Iterator[_Match]:
    for pattern, kind in _known_formats():
        for match in pattern.finditer(text):
            if looks_random(match[0], shortest=12):
                yield match.start(), match[0], f"a token ({kind})"
    for match in _PROVIDER_KEY.finditer(text):
        if looks_random(match[0], shortest=12):
            yield match.start(), match[0], "a key for an API"
    for match in _AUTHORIZATION.finditer(text):
        if looks_random(match[1]):
            yield match.start(), match[1], "an authorization header"


def _private_keys(text: str) -> Iterator[_Match]:
    """Yield each line of a key's body. Code that only mentions the header has no body."""
    for header in _KEY_HEADER.finditer(text):
        body = text[header.end() : header.end() + _LONGEST_KEY]
        body = _KEY_FOOTER.split(body.replace("\\n", "  "), maxsplit=1)[0]
        lines = list(_BASE64.finditer(body))
        if any(line.start() < 300 and not is_plain_words(line[0]) for line in lines[:5]):
            yield from ((header.start(), line[0], "a private key") for line in lines)


def _url_passwords(text: str) -> Iterator[_Match]:
    for match in _URL_PASSWORD.finditer(text):
        if match["value"] != match["user"] and not is_placeholder(match["value"]):
            yield match.start(), match["value"], "a password in a URL"


def _is_literal(match: re.Match[str], suffix: str) -> bool:
    """Return whether the match assigns a constant, and is neither code nor a sentence."""
    before = match.string[max(match.start() - 40, 0) : match.start()]
    after = match.string[match.end() : match.end() + 200].partition("\n")[0].strip()
    if match["operator"] == ",":
        return bool(match["quoted"] and _READS_ENVIRONMENT.search(before))
    if match["operator"] == ">":
        return before.endswith("<") and after.startswith("</")
    if match["quoted"] or before.endswith((";", "?", "&")):  # as in a connection string
        return True
    if suffix == ".py":
        return looks_random(match["bare"], shortest=24)
    fills_line = before.rpartition("\n")[2].strip() in ("", "-", "export") and after[:1] in "#"
    return fills_line or looks_random(match["bare"])


def _is_setting(match: re.Match[str], suffix: str) -> bool:
    """Return whether the match is a setting, rather than an entry in a table of labels."""
    nearby = match.string[max(match.start() - 200, 0) : match.end() + 200]
    if suffix in _CONFIGURATION or (match["quoted"] and match["operator"] != ":"):
        return True
    return bool(_LOGIN_FIELD.search(nearby))


def _assignments(text: str, suffix: str) -> Iterator[_Match]:
    for match in _ASSIGNMENT.finditer(text):
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", match["name"]).lower()
        value = match["quoted"] or match["bare"]
        if _HARMLESS_NAME.search(name) or is_placeholder(value) or not _is_literal(match, suffix):
            continue
        if _PASSWORD_NAME.search(name):
            is_secret = len(value) >= 6 and (
                not is_plain_words(value) or _is_setting(match, suffix)
            )
        elif _KEY_NAME.search(name):
            is_secret = len(value) >= 10 and not is_plain_words(value)
        else:
            # A bare "key" is often a dictionary key, which may well be a hash.
            is_hash = name == "key" and re.fullmatch(r"[0-9a-fA-F-]+", value)
            is_named = re.search(r"(?:^|_)(?:key|token|credentials?)_?\d*$", name)
            is_secret = bool(is_named and not is_hash and looks_random(value))
        if is_secret:
            kind = "a password" if _PASSWORD_NAME.search(name) else "a key"
            yield match.start(), value, kind


def _matches(name: str, text: str) -> Iterator[_Match]:
    path = PurePosixPath(name)
    yield from _private_keys(text)
    yield from _tokens(text)
    yield from _url_passwords(text)
    yield from _assignments(text, path.suffix.lower())
    if _SECRETS_FILE.match(path.name):
        for match in _ANY_VALUE.finditer(text):
            if looks_random(match[1]) and not is_placeholder(match[1]):
                yield match.start(1), match[1], "a key"


@lru_cache(maxsize=256)  # A search scans the same files for every proposal.
def _scan(name: str, text: str) -> tuple[Secret, ...]:
    lines, secrets = ["", *text.split("\n")], []
    line, counted_to = 1, 0
    for offset, value, kind in sorted(_matches(name, text), key=lambda match: match[0]):
        line, counted_to = line + text.count("\n", counted_to, offset), offset
        if ALLOW_PRAGMA not in lines[line] and _ALLOW_NEXT_LINE not in lines[line - 1]:
            secrets.append(Secret(name, line, kind, value))
    return tuple(secrets)


def secrets_in(harness: Harness) -> list[Secret]:
    """Return what looks like a secret, except on lines that a pragma allows.

    The value of one of the environment's keys is never a false alarm, so no pragma allows it.
    """
    secrets, known = [], keys()
    for name, text in harness.files.items():
        for variable, value in known.items():
            if value in text:
                line = text.count("\n", 0, text.index(value)) + 1
                secrets.append(Secret(name, line, f"a key, the value of {variable}", value))
        secrets += _scan(name, text)
    return secrets


def secret_problem(harness: Harness) -> str | None:
    """Return a sentence that says where the harness's secrets are, but not what they are."""
    places: dict[tuple[str, int], str] = {}
    for secret in secrets_in(harness):
        places.setdefault((secret.file, secret.line), secret.kind)
    listed = [f"{file} line {line} holds {kind}" for (file, line), kind in places.items()]
    if len(listed) > 5:
        listed[5:] = [f"and there are {len(listed) - 5} more"]
    return f"{'; '.join(listed)}." if listed else None


def without_values(text: str, values: set[str] | frozenset[str]) -> str:
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, REMOVED)
    return text


def without_secrets(harness: Harness) -> Harness:
    """Return the harness with a placeholder for each secret, which leaves its syntax intact."""
    secrets = secrets_in(harness)
    files = {
        name: without_values(text, {secret.value for secret in secrets if secret.file == name})
        for name, text in harness.files.items()
    }
    return Harness(files=files)


def redacted(text: str) -> str:
    """Return a program's output, or a reply, with a placeholder for each secret."""
    return without_secrets(Harness(files={"output": text})).files["output"]
