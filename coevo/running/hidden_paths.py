"""Lists the files and folders that a `command` proposer may not read."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coevo.running.notebook import in_a_notebook
from coevo.running.seeds import seed_listings
from coevo.settings.campaign import Campaign
from coevo.settings.proposer import ProposerSettings
from coevo.settings.stored import ROWS_IN_MEMORY
from evaluators.suites.table.own_scorer import FunctionReference
from harness_gen.files import TOOL_FOLDERS

_SECRET_FILE = re.compile(
    r"\.env(?:[._-].*|rc|s)?|.*\.env|\.secrets?|\.?secrets\.(?:toml|json|ya?ml|ini)|\.netrc"
)
_EXAMPLE = (".example", ".sample", ".template")
_DEPTH = 2  # how many levels of folders below the project's are searched
# Rows in memory may have been read from any such file, and a notebook's output shows them.
_MAY_HOLD_ROWS = re.compile(
    r"(?i).*\.(?:csv|tsv|jsonl|ndjson|parquet|xlsx?|arrow|feather|pkl|pickle|ipynb)(?:\.\w{2,4})?"
    r"|\.ipynb_checkpoints"
)

# Relative to the home folder. Shells' start-up files are here because keys are exported in them.
_CREDENTIALS = (
    ".ssh .gnupg .netrc .git-credentials .pypirc .npmrc .pgpass .my.cnf .vault-token .kube .kaggle "
    ".password-store .huggingface .databrickscfg .modal.toml .docker/config.json "
    ".cargo/credentials.toml .config/git/credentials .config/rclone .local/share/keyrings "
    ".cache/huggingface/token .cache/huggingface/stored_tokens "
    ".bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .config/fish "
    ".bash_history .zsh_history .python_history"
)
# An agent needs one of these if its name, or a variable in proposer.env, matches the pattern.
_CLOUD_CREDENTIALS = {
    ".aws": r"AWS_.*|.*_BEDROCK",
    ".azure": r"AZURE_.*|.*_FOUNDRY",
    ".config/gcloud": r"GOOGLE_CLOUD_.*|CLOUDSDK_.*|.*VERTEX.*",
    ".config/gh": r"gh|copilot",
}
_LOCATION_VARIABLES = {
    ".config": "XDG_CONFIG_HOME",
    ".cache": "XDG_CACHE_HOME",
    ".cache/huggingface": "HF_HOME",
    ".cache/huggingface/token": "HF_TOKEN_PATH",
}
_CREDENTIAL_FILES = ("GOOGLE_APPLICATION_CREDENTIALS", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG")


def _secret_files(folder: Path, depth: int) -> Iterator[Path]:
    yield folder / ".env"  # It may be written after the run has started.
    yield folder / ".streamlit" / "secrets.toml"
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return  # The sandbox already denies any folder that the engine cannot list.
    for entry in entries:
        if _SECRET_FILE.fullmatch(entry.name) and not entry.name.endswith(_EXAMPLE):
            yield Path(entry.path)
        elif depth and entry.is_dir(follow_symlinks=False):
            is_tool_state = entry.name.startswith(".") or entry.name in TOOL_FOLDERS
            if not is_tool_state:
                below = _secret_files(Path(entry.path), depth - 1)
                yield from (path for path in below if os.path.lexists(path))


def _project_secrets(campaign: Campaign) -> set[Path]:
    """Return the project's .env-style files, and what was left out of its seeds."""
    listings = seed_listings(campaign)
    roots = {Path.cwd(), campaign.proposer.campaign_folder, *listings}
    others = {folder for path in (*roots, *campaign.suite.secrets) for folder in path.parents}
    others.update(path for path in campaign.suite.secrets if path.is_dir())
    secrets = {path for root in roots for path in _secret_files(root, _DEPTH)}
    secrets.update(path for folder in others - roots for path in _secret_files(folder, 0))
    for seed, listing in listings.items():
        left_out = (seed / name for name in (*listing.ignored, *listing.skipped))
        # A link may lead anywhere, such as to a toolchain, and is no secret itself.
        secrets.update(
            path for path in left_out if path.name not in TOOL_FOLDERS and not path.is_symlink()
        )
    return secrets


def _tables_and_notebooks(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            is_tool_state = entry.name.startswith(".") or entry.name in TOOL_FOLDERS
            if _MAY_HOLD_ROWS.fullmatch(entry.name):
                yield Path(entry.path)
            elif depth and entry.is_dir(follow_symlinks=False) and not is_tool_state:
                yield from _tables_and_notebooks(Path(entry.path), depth - 1)


def _traces_of_memory(campaign: Campaign) -> set[Path]:
    """Return where rows or a scorer that were given in memory are likely to be on disk too."""
    has_rows = Path(ROWS_IN_MEMORY) in campaign.suite.secrets
    if not has_rows and not isinstance(getattr(campaign.suite, "scorer", None), FunctionReference):
        return set()
    traces = set(_tables_and_notebooks(campaign.proposer.campaign_folder, _DEPTH))
    traces.add(Path(os.environ.get("IPYTHONDIR") or Path.home() / ".ipython"))  # every past cell
    if script := getattr(sys.modules["__main__"], "__file__", None):
        traces.add(Path(script))
    if datasets := sys.modules.get("datasets.config"):
        traces.add(Path(datasets.HF_DATASETS_CACHE))
        traces.update(
            Path(sys.modules["huggingface_hub"].constants.HF_HUB_CACHE).glob("datasets--*")
        )
    if in_a_notebook():  # Its connection file lets a program run code in the kernel.
        traces.add(Path(sys.modules["ipykernel"].get_connection_file()))
    return {path.resolve() for path in traces if not path.is_relative_to(sys.prefix)}


def _holds_programs(path: Path, settings: ProposerSettings) -> bool:
    """Return whether the path is a virtual environment, or a folder that the command runs from."""
    needed = [sys.prefix, shutil.which(settings.command[0]) or "", *os.get_exec_path()]
    if any(Path(place).is_relative_to(path) for place in needed):
        return True
    return os.path.exists(path / "pyvenv.cfg")  # noqa: PTH110


def _credential_stores(settings: ProposerSettings) -> set[Path]:
    """Return the user's credentials, except those that the command has been pointed at."""
    names, given = _CREDENTIALS.split(), [Path(settings.command[0]).name, *settings.env]
    for name, needed_by in _CLOUD_CREDENTIALS.items():
        if not any(re.fullmatch(needed_by, word) for word in given):
            names.append(name)
    stores = {Path.home() / name for name in names}
    for usual, variable in _LOCATION_VARIABLES.items():
        if moved := os.environ.get(variable):
            inside = (Path(name) for name in names if Path(name).is_relative_to(usual))
            stores.update(Path(moved) / name.relative_to(usual) for name in inside)
    stores.update(Path(os.environ[name]) for name in _CREDENTIAL_FILES if os.environ.get(name))
    return stores


def hidden_paths(campaign: Campaign, run: Path) -> list[Path]:
    """Return the data, run folder, credentials and repositories to hide from the proposer."""
    settings = campaign.proposer
    always = [*campaign.secrets(run), *settings.hide, *_traces_of_memory(campaign)]
    project = {path for path in _project_secrets(campaign) if not _holds_programs(path, settings)}
    # A repository holds a copy of whatever has been committed to it.
    committed = [*always, *filter(os.path.exists, project)]
    repositories = {folder / ".git" for path in committed for folder in path.parents}
    pointed_at = [Path(os.environ[name]) for name in settings.env]
    secrets = {
        path
        for path in project | _credential_stores(settings)
        if not any(place.is_relative_to(path) for place in pointed_at)
    }
    return sorted({*always, *repositories, *secrets})
