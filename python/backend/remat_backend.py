"""maturin's build backend, pointed at the torch of the environment that remat is installed into."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

# Older storages have no hook for writes that a shared library could use.
OLDEST_TORCH = (2, 13)
FIND_TORCH = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"

# maturin would warn that it is not the backend.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def torch_of(python: str | Path, environment: Mapping[str, str]) -> Path | None:
    found = subprocess.run(
        [python, "-c", FIND_TORCH], env=environment, capture_output=True, text=True, check=False
    )
    return Path(found.stdout.splitlines()[-1]) if found.returncode == 0 else None


def find_torch() -> Path | None:
    """The user's torch, or else the one that was installed for this build."""
    # pip hides the user's packages from a build with these two variables.
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    unhidden = {name: value for name, value in os.environ.items() if name not in hiding}
    places = [(sys.executable, unhidden), (sys.executable, dict(os.environ))]
    # uv builds in an environment of its own, and the user's active one comes next in PATH.
    here = Path(sys.executable).parent
    pythons = (Path(folder, "python3") for folder in os.get_exec_path() if Path(folder) != here)
    if os.environ.get("VIRTUAL_ENV") == sys.prefix and made_by_uv():
        places += [(str(python), unhidden) for python in pythons if python.exists()][:1]
    found = next(filter(None, (torch_of(*place) for place in places)), None)
    # The command in remat's ImportError names it, for a torch that only PYTHONPATH shows.
    named = os.environ.get("LIBTORCH")
    return found or (Path(named) if named and Path(named, "version.py").exists() else None)


def made_by_uv() -> bool:
    settings = Path(sys.prefix, "pyvenv.cfg")
    return settings.exists() and "\nuv = " in settings.read_text()


def check_version(torch: Path) -> None:
    version = re.search(r"__version__ = .(\d+)\.(\d+)", (torch / "version.py").read_text())
    if version and (int(version[1]), int(version[2])) < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        sys.exit(f"remat needs torch {oldest} or later, but {torch} is {version[1]}.{version[2]}")


def get_requires_for_build_wheel(config_settings: Mapping[str, Any] | None = None) -> list[str]:
    # Where there is no torch yet, the build gets the one that the installation will get.
    torch = [] if find_torch() else ["torch"]
    return [*maturin.get_requires_for_build_wheel(config_settings), *torch]


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    torch = find_torch()
    if torch is None:
        sys.exit(f"remat is built against torch, which {sys.executable} lacks: install it first")
    check_version(torch)
    # These may name another libtorch, for programs in Rust.
    for name in ("LIBTORCH_INCLUDE", "LIBTORCH_LIB"):
        os.environ.pop(name, None)
    os.environ["LIBTORCH"] = str(torch)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
