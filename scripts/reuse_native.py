"""Prints a Cargo configuration under which another build links the workspace's C and C++.

Those take minutes to compile. Standard input has the JSON messages of a build of the workspace.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

Message = dict[str, Any]
# By their `links` keys.
PACKAGES = {"jemalloc": "tikv-jemalloc-sys", "remat_shim": "remat", "tch": "torch-sys"}


def find(messages: list[Message], reason: str, package: str) -> Message:
    about = (it for it in messages if f"#{package}@" in it.get("package_id", ""))
    return next(it for it in about if it["reason"] == reason)


def compile_python_bridge(torch_sys: Path, libtorch: Path, folder: Path) -> None:
    include, unit = libtorch / "include", folder / "torch_python.o"
    includes = [include, include / "torch/csrc/api/include", sysconfig.get_path("include")]
    flags = ["-std=c++20", "-fPIC", "-w", "-DGLOG_USE_GLOG_EXPORT", *(f"-I{it}" for it in includes)]
    compiler, source = shlex.split(os.environ.get("CXX", "c++")), "libtch/torch_python.cpp"
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([*compiler, *flags, "-c", torch_sys / source, "-o", unit], check=True)
    subprocess.run(["ar", "rcs", folder / "libtch_python.a", unit], check=True)


def print_override(links: str, run: Message, **metadata: str) -> None:
    """Stands in for the build script of the package that has this `links` key."""
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    keys = {"link-lib": "linked_libs", "link-search": "linked_paths", "cfg": "cfgs"}
    print(f"[target.{host}.{links}]")
    for key, value in (
        {f"rustc-{key}": run[name] for key, name in keys.items()} | metadata
    ).items():
        print(f"{key} = {json.dumps(value, ensure_ascii=False)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("links", nargs="+", choices=PACKAGES)
    parser.add_argument(
        "--bridge", type=Path, help="a folder for the one more file of tch's that extensions need"
    )
    arguments = parser.parse_args()
    messages = [json.loads(line) for line in sys.stdin]
    for links in arguments.links:
        run = find(messages, "build-script-executed", PACKAGES[links])
        if links != "tch":
            print_override(links, run)
            continue
        folder, libtorch = arguments.bridge.resolve(), Path(os.environ["LIBTORCH"])
        manifest = Path(find(messages, "compiler-artifact", "torch-sys")["manifest_path"])
        compile_python_bridge(manifest.parent, libtorch, folder)
        libraries = dict.fromkeys(run["linked_libs"])
        run["linked_libs"] = ["static=tch_python", *libraries, "torch_python"]
        run["linked_paths"].append(f"native={folder}")
        print_override(links, run, libtorch_lib=str(libtorch / "lib"))


if __name__ == "__main__":
    main()
