"""Decides how a run applies its policy's chat template, and keeps that once it has scores."""

from archive.errors import InputError
from archive.results import Setup
from archive.store import Store
from coevo.settings.sections import PolicySettings
from model_ops.jobs import TemplateMode
from model_ops.templates.chat_template import TemplateTraits

THINKING = "policy.thinking"  # a key of `Setup.identity`
# The identity of a run in store format 1 lacks the key, which counts as an empty value.
IDENTITIES: dict[TemplateMode, str] = {
    "thinking_off": "false",
    "thinking_on": "true",
    "template_default": "",
}


def stored_template_mode(setup: Setup) -> TemplateMode:
    """Return the mode that a run was scored in."""
    stored = setup.identity.get(THINKING, "")
    return next(mode for mode, value in IDENTITIES.items() if value == stored)


def predates_thinking(store: Store) -> bool:
    """Return whether the run has scores from a release that applied templates as they are."""
    return bool(store.setup and store.has_scores and THINKING not in store.setup.identity)


def template_mode(settings: PolicySettings, traits: TemplateTraits, store: Store) -> TemplateMode:
    """Choose the mode. A run with scores keeps its own, so that they stay comparable."""
    if settings.thinking and not traits.thinking_on:
        raise InputError(
            f"policy.thinking = true cannot be applied, because the chat template of "
            f"{settings.name} has no switch for thinking. Remove the key. A model that always "
            "thinks does so without it."
        )
    if not (store.setup and store.has_scores):
        return "thinking_on" if settings.thinking else "thinking_off"
    kept = stored_template_mode(store.setup)
    if settings.thinking != (kept == "thinking_on"):
        scored = f"thinking = {IDENTITIES[kept]}" if IDENTITIES[kept] else "the template's default"
        raise InputError(
            f"policy.thinking cannot change, because this run was scored with {scored}. Restore "
            "the key, or start a new run with another --out."
        )
    return kept
