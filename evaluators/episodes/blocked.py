"""Explains what a harness was denied, and finds whether a seed ran as it was written."""

import json
from collections.abc import Iterable

from archive.episodes import Blocked, Denied, Episode
from evaluators.episodes.limits import POLICY, Limits

_MOST_LISTED = 5
_PIN = '\n\n  [models.{quoted}]\n  model = "PROVIDER/NAME"\n'
# What happened, and what the user can do about it.
_WORDS: dict[Denied, tuple[str, str]] = {
    "host": (
        "The sandbox blocked a request to {target}.",
        "To allow it, add {quoted} to harness.allow_hosts.",
    ),
    "endpoint": (
        "It called {target}, which is not one of the model APIs that coevo answers.",
        "To reach the provider's own, give the client its address, and set harness.allow_hosts.",
    ),
    "connection": (
        "The sandbox blocked a connection to {target}.",
        "Only HTTP requests from the agent's own Python code can leave it, through "
        "harness.allow_hosts. Offer anything else as a tool of your own suite.",
    ),
    "process": (
        "The sandbox kept it from starting a process: {target}.",
        "To allow that, set harness.allow_processes = true.",
    ),
    "file": (
        "The sandbox blocked its use of {target}.",
        "It can read its own folder, and write there except to mounted files. Move the file into "
        "the seed's folder, and open it by a relative path.",
    ),
    "ignored_file": (
        "It looked for {target}, which is left out of the seed as ignored or hidden.",
        'If it holds no secret, bring it back with "!NAME" in harness.ignore. A name that starts '
        "with a dot has to be changed instead.",
    ),
    "linked_folder": (
        "It walked a folder above {target}, which has too many files to be mounted one by one. "
        "So that folder is a link, which the walk skips.",
        "Start the walk there, or have it follow links.",
    ),
    "variable": (
        "It read the environment variable {target}, which the sandbox withholds.",
        "To pass it in, add {quoted} to harness.env.",
    ),
    "dotenv_variable": (
        "It read the environment variable {target}, after looking for a .env file. coevo never "
        "reads one.",
        "If the file sets it, export it, and add {quoted} to harness.env.",
    ),
    "field": (
        "Its request was refused because of the field {target}, which coevo does not know.",
        "If that lets the provider fetch or run nothing, add {quoted} to harness.allow_fields.",
    ),
    "unhonoured_field": (
        "Its request was refused, since the model's backend cannot honour the field {target}.",
        "Remove the field, or use another model or server.",
    ),
    "feature": (
        "Its request was refused because of its {target}.",
        "coevo passes on text and function calls, but no image, audio or file, and nothing that "
        "the provider would run or store.",
    ),
    "model": (
        "It called the model {target}, which is neither in policy.names nor in [models].",
        "Add it to policy.names, or pin it:" + _PIN,
    ),
    "embedder": (
        "It asked for embeddings from {target}, which is not in [models].",
        "Pin that model:" + _PIN,
    ),
    "reply_length": (
        "coevo's limit cut off a reply at {target} tokens.",
        "Set harness.max_tokens to the limit that you want.",
    ),
}
_NEEDED: tuple[Denied, ...] = ("model", "embedder", "reply_length")


def what_happened(step: Blocked) -> str:
    return _WORDS[step.what][0].format(target=step.target)


def _with_remedy(step: Blocked) -> str:
    quoted = json.dumps(step.target, ensure_ascii=False)
    text = f"{what_happened(step)} {_WORDS[step.what][1].format(quoted=quoted)}"
    if step.what in _NEEDED:
        return text
    return f"{text} If the agent does as well without it, add {quoted} to harness.ignore_blocked."


def _several_models(names: list[str]) -> str:
    first, *others = (json.dumps(name, ensure_ascii=False) for name in names)
    pinned = "".join(_PIN.format(quoted=name).rstrip() for name in others)
    return (
        f"It calls several models ({', '.join([first, *others])}), which would all be answered by "
        "the policy. Say which of them evolves, and pin the others, for example:\n\n"
        f"  [policy]\n  names = [{first}]{pinned}\n"
    )


def alteration(episodes: Iterable[Episode], limits: Limits) -> str | None:
    """Say how these episodes differ from what the harness does outside, and what to set."""
    steps = [step for episode in episodes for step in episode.steps]
    blocked = dict.fromkeys(step for step in steps if isinstance(step, Blocked))
    problems = [
        _with_remedy(step)
        for step in blocked
        if not any(step.target.startswith(start) for start in limits.ignore_blocked)
    ]
    asked_for = (step.asked_for for step in steps if step.kind == "model")
    names = [name for name in dict.fromkeys(asked_for) if name and name != POLICY]
    if len(names) > 1 and not limits.policy_names:
        problems.insert(0, _several_models(names))
    if not problems:
        return None
    return "\n".join(["It does not run here as it was written.", *problems[:_MOST_LISTED]]).rstrip()
