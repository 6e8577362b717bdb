"""Finds a model's files on the hub, and names a folder of them by its content.

This file is copied into exports, and so imports nothing from coevo.
"""

import contextlib
import hashlib
import json
from pathlib import Path

_PATTERNS = ["*.safetensors", "*.json", "*.txt", "*.jinja", "*.model"]


def is_whole(folder: Path) -> bool:
    """Return whether the folder has a config, weights and a tokenizer."""
    return all(any(folder.glob(name)) for name in ("config.json", "*.safetensors", "tokenizer*"))


def snapshot(hub_id: str, revision: str | None) -> Path:
    """Return the folder of that commit, which is named after it. A cached one needs no network."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    with contextlib.suppress(LocalEntryNotFoundError):
        cached = snapshot_download(
            hub_id, revision=revision, allow_patterns=_PATTERNS, local_files_only=True
        )
        if is_whole(Path(cached)):
            return Path(cached)
    return Path(snapshot_download(hub_id, revision=revision, allow_patterns=_PATTERNS))


def model_files(folder: Path) -> set[Path]:
    return {path for pattern in _PATTERNS for path in folder.glob(pattern)}


def folder_id(folder: Path) -> str:
    """Return a checkpoint's id, which is a hash of its files."""
    digests = {}
    for path in model_files(folder):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    named = json.dumps(["checkpoint", digests], sort_keys=True)
    return hashlib.sha256(named.encode()).hexdigest()[:16]
