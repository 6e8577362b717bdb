"""Fetches the models that a campaign names, each at the commit that its run began with."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from archive.errors import InputError
from archive.results import Setup
from model_ops.checkpoints.model_files import folder_id, is_whole, model_files, snapshot


def fetch_model(source: str, revision: str | None = None) -> Path:
    """Return the folder of a model, given that folder or a hub id."""
    folder = Path(source)
    if not folder.is_absolute():  # Settings give every folder as an absolute path.
        folder = _download(source, revision)
    elif not folder.is_dir():
        raise InputError(f"The model folder {source} does not exist. Check the path.")
    if not is_whole(folder):
        raise InputError(
            f'"{source}" is not a whole model: it needs config.json, a tokenizer and '
            ".safetensors weights. Save it with save_pretrained, folding in any adapter first."
        )
    return folder


def _download(hub_id: str, revision: str | None) -> Path:
    try:
        return snapshot(hub_id, revision)
    # The hub client raises its own errors, its HTTP library's and ValueError.
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        commit = f" at commit {revision}, which this run uses," if revision else ""
        raise InputError(
            f'The model "{hub_id}"{commit} is not a folder and could not be downloaded ({reason}). '
            "Check the name, the network and HF_TOKEN."
        ) from error


def _cached_revision(hub_id: str, checkpoint: str) -> str | None:
    """Return the commit in the local cache whose files are that checkpoint's."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    try:
        repos = [repo for repo in scan_cache_dir().repos if repo.repo_id == hub_id]
    except CacheNotFound:
        return None
    commits = (commit for repo in repos for commit in repo.revisions)
    return next((c.commit_hash for c in commits if folder_id(c.snapshot_path) == checkpoint), None)


def recorded_revisions(setup: Setup) -> dict[str, str]:
    """Return the commits that a run uses. Format 1 has none, but has its base model's hash."""
    base = setup.campaign["policy"]["checkpoint"]
    if base and base not in setup.revisions and not Path(base).is_absolute():
        commit = _cached_revision(base, setup.identity["the policy model"])
        return setup.revisions | ({base: commit} if commit else {})
    return setup.revisions


class PinnedModels:
    """Fetches hub models at their recorded commits, and notes the commit of any that is new."""

    def __init__(self, revisions: Mapping[str, str]) -> None:
        self.revisions = dict(revisions)

    def fetch(self, source: str) -> Path:
        folder = fetch_model(source, self.revisions.get(source))
        if not Path(source).is_absolute():
            self.revisions[source] = folder.name
        return folder


def copy_weights(source: Path, target: Path) -> Path:
    """Copy a model's weights, settings and tokenizer, but no code or pickle stored with them."""
    target.mkdir(parents=True)
    for path in model_files(source):
        shutil.copyfile(path, target / path.name)
    return target


def lasting_name(source: str) -> str:
    """Return a stable name for a model: its hub id, or a hash of its folder, which may be moved."""
    return folder_id(fetch_model(source)) if Path(source).is_absolute() else source
