"""Reads what can be known about a model without loading or calling it."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

LONGEST_LOCAL_CONTEXT = 32_768


@dataclass(frozen=True)
class ModelFacts:
    """Describes a model's size, limits and support for tool calls."""

    name: str
    hosted: bool
    context_tokens: int | None = None
    reply_tokens: int | None = None  # the most tokens that it can write in one reply
    parameters: int | None = None
    calls_tools: bool = True


def count_parameters(folder: Path) -> int:
    from safetensors import safe_open

    total = 0
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as file:
            total += sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    return total


def local_facts(name: str, folder: Path) -> ModelFacts:
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    context = config.get("text_config", config).get("max_position_embeddings")
    templates = [path.read_text(encoding="utf-8") for path in folder.glob("chat_template*")]
    for path in folder.glob("tokenizer_config.json"):
        templates.append(str(json.loads(path.read_text(encoding="utf-8")).get("chat_template")))
    return ModelFacts(
        name=name,
        hosted=False,
        context_tokens=context and min(context, LONGEST_LOCAL_CONTEXT),
        parameters=count_parameters(folder),
        calls_tools=any("tools" in template for template in templates),
    )
