"""Fails if files or folders of a crate import each other in a circle. A re-export is no import."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from os.path import commonprefix
from pathlib import Path

Name = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)


def flatten(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::{self, d}}` into `a::b`, `a::c` and `a::c::d`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(items) + tree[group.end() :]
    return (path.strip().removesuffix("::self") for path in tree.split(","))


class Crate:
    def __init__(self, root: Path) -> None:
        self.code: dict[Name, str] = {}
        for file in root.rglob("*.rs"):
            name = file.relative_to(root).with_suffix("").parts
            if not name[-1].endswith("tests"):
                code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
                self.code[name[:-1] if name[-1] in ("mod", "lib") else name] = code
        self.names = {module: dict(self.uses(module)) for module in self.code}

    def uses(self, module: Name) -> Iterator[tuple[str, Name]]:
        for _, tree in USE.findall(self.code[module]):
            for text in flatten(tree):
                path, _, alias = text.partition(" as ")
                yield alias or path.split("::")[-1], self.absolute(module, path)

    def absolute(self, module: Name, path: str) -> Name:
        first, *rest = path.split("::")
        start = {"crate": (), "super": module[:-1]}.get(first, (*module, first))
        return (*start, *rest) if start in self.code else ("extern",)

    def home(self, path: Name) -> Name | None:
        """The module that defines an item."""
        module = max((path[:n] for n in range(len(path)) if path[:n] in self.code), key=len)
        if path in self.code or path[0] == "extern":
            return None
        item = path[len(module)]
        return self.home(self.names[module][item]) if item in self.names[module] else module

    def imports(self, module: Name) -> set[Name]:
        body = USE.sub("", self.code[module])
        paths = [self.absolute(module, path) for path in re.findall(r"\w+(?:::\w+)+", body)]
        for name, path in self.names[module].items():
            items = re.findall(rf"\b{re.escape(name)}\b(?:::(\w+))?", body)
            paths += [(*path, item) if item else path for item in items]
        return {home for home in map(self.home, paths) if home is not None} - {module}


def between_siblings(crate: Crate) -> dict[Name, set[Name]]:
    """Each import, as one between two files or folders that lie in the same folder."""
    graph: dict[Name, set[Name]] = {}
    for module in crate.code:
        for other in crate.imports(module):
            depth = len(commonprefix([module, other])) + 1
            graph.setdefault(module[:depth], set()).add(other[:depth])
    return graph


def main() -> None:
    for folder in sys.argv[1:]:
        crate = Crate(Path(folder))
        files = {module: crate.imports(module) for module in crate.code}
        try:
            for graph in (files, between_siblings(crate)):
                TopologicalSorter(graph).prepare()
        except CycleError as error:
            circle = " <- ".join("::".join(name) for name in error.args[1])
            sys.exit(f"import cycle in {folder}: {circle}")


if __name__ == "__main__":
    main()
