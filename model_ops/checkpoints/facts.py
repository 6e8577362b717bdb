"""Reads what can be known about a model without loading or calling it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from model_ops.templates.chat_template import read_template, starts_in_thinking, traits_of

LONGEST_LOCAL_CONTEXT = 32_768
_SMALL_MODEL = 2e9  # parameters


@dataclass(frozen=True)
class ModelFacts:
    """Describes a model and where it runs. The defaults that depend on a model come from this."""

    name: str
    hosted: bool
    context_tokens: int | None = None
    reply_tokens: int | None = None  # the most tokens that it can write in one reply
    parameters: int | None = None
    calls_tools: bool = True
    thinks: bool = False  # whether a checkpoint reasons before it answers
    accelerated: bool = False  # whether a checkpoint runs on a GPU

    @property
    def is_small(self) -> bool:
        """Return whether the model is too small to follow instructions well, or always to stop."""
        return not self.hosted and (self.parameters or 0) < _SMALL_MODEL

    @property
    def reads_quickly(self) -> bool:
        """Return whether long prompts are affordable. On a CPU, their length sets the cost."""
        return self.hosted or self.accelerated

    @property
    def usual_reply_tokens(self) -> int:
        """Return the limit for a request that sets none. The device has no part in it."""
        if self.thinks:
            return 8192
        return 512 if self.is_small else 4096


def _loaded_files(folder: Path) -> set[Path]:
    """Return the weights that transformers loads. Some models come with a second copy."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return {single}
    if index.exists():
        shards = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
        return {folder / name for name in shards}
    return set(folder.glob("*.safetensors"))


def count_parameters(folder: Path) -> int:
    from safetensors import safe_open

    total = 0
    for path in _loaded_files(folder):
        with safe_open(path, framework="numpy") as file:
            total += sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    return total


def _always_thinks(template: str) -> bool:
    has_a_channel_for_it = "<|channel|>analysis" in template  # as gpt-oss does
    return has_a_channel_for_it or starts_in_thinking(template, traits_of(template).thinking_off)


def local_facts(name: str, folder: Path) -> ModelFacts:
    """Describe a checkpoint as it is on a CPU, with thinking off if that can be switched."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    context = config.get("text_config", config).get("max_position_embeddings")
    return ModelFacts(
        name=name,
        hosted=False,
        context_tokens=context and min(context, LONGEST_LOCAL_CONTEXT),
        parameters=count_parameters(folder),
        calls_tools=traits_of(read_template(folder, for_tools=True)).tools,
        thinks=_always_thinks(read_template(folder)),
    )
