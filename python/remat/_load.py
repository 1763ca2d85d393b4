"""Loads the engine, if it was built for this torch. With another, loading it could crash."""

import importlib
import json
import shlex
import sys
from importlib import metadata
from pathlib import Path

import torch


def _source() -> str:
    """What pip has installed remat from, unless that was a wheel."""
    try:
        origin = json.loads(metadata.distribution("remat").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{folder}"
    return f"{origin['url']}{folder}" if "dir_info" in origin else "PATH_TO_REMAT/python"


def _mismatch(built_for: str, cause: str) -> ImportError:
    options = ["--force-reinstall", "--no-deps", "--no-cache-dir"]
    command = shlex.join([sys.executable, "-m", "pip", "install", *options, _source()])
    command = f"LIBTORCH={shlex.quote(str(Path(torch.__file__).parent))} {command}"
    return ImportError(
        f"remat was built for {cause}torch {built_for}, but this is torch {torch.__version__}. "
        f"Rebuild it:\n    {command}",
        name="remat",
    )


def _load() -> None:
    note = Path(__file__).with_name("torch_version.txt")
    if not note.exists():
        raise ImportError(f"{note.parent} is remat's source: install it with pip, and import that")
    built_for = note.read_text()
    if built_for != str(torch.__version__):
        raise _mismatch(built_for, "")
    try:
        importlib.import_module("remat._native")
    except ImportError as error:
        # The dynamic linker's errors have a path, and the engine's own have none.
        if error.path is None:
            raise
        raise _mismatch(built_for, "another system, or another build of ") from None


_load()
