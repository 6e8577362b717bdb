"""Finds model files on disk or on the hub, and names them by content."""

import hashlib
import shutil
from pathlib import Path

from archive.errors import InputError
from archive.records import content_id

_PATTERNS = ["*.safetensors", "*.json", "*.txt", "*.jinja", "*.model"]


def _is_whole(folder: Path) -> bool:
    return all(any(folder.glob(name)) for name in ("config.json", "*.safetensors", "tokenizer*"))


def fetch_model(source: str) -> Path:
    """The folder of a model, given that folder or a hub id. A cached copy needs no network."""
    folder = Path(source)
    if not folder.is_dir():
        if folder.is_absolute():
            raise InputError(f"The model folder {source} does not exist. Check the path.")
        folder = _download(source)
    if not _is_whole(folder):
        raise InputError(
            f'"{source}" is not a whole model: it needs config.json, a tokenizer and '
            ".safetensors weights. Save it with save_pretrained, folding in any adapter first."
        )
    return folder


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        try:
            cached = Path(
                snapshot_download(hub_id, allow_patterns=_PATTERNS, local_files_only=True)
            )
            if _is_whole(cached):
                return cached
        except LocalEntryNotFoundError:
            pass
        return Path(snapshot_download(hub_id, allow_patterns=_PATTERNS))
    except Exception as error:  # the hub client raises its own, its HTTP library's and ValueError
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f'The model "{hub_id}" is not a folder and could not be downloaded ({reason}). '
            "Check the name, the network and HF_TOKEN."
        ) from error


def model_files(folder: Path) -> set[Path]:
    return {path for pattern in _PATTERNS for path in folder.glob(pattern)}


def copy_weights(source: Path, target: Path) -> Path:
    """Weights, settings and tokenizer, and no code or pickle that may lie among them."""
    target.mkdir(parents=True)
    for path in model_files(source):
        shutil.copyfile(path, target / path.name)
    return target


def folder_id(folder: Path) -> str:
    digests = {}
    for path in model_files(folder):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return content_id("checkpoint", digests)


def lasting_name(source: str) -> str:
    """A hub id as it is, and a folder by its contents, since a project may be moved."""
    return folder_id(fetch_model(source)) if Path(source).is_absolute() else source
