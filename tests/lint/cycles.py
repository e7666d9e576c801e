"""Fails if the top-level modules of a crate depend on each other in a cycle."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Tests and the conformance suites use the whole product, as a user does.
EXEMPT = {"conformance", "sim", "tests"}


def first_names(code: str, start: str) -> Iterator[str]:
    """The names that follow `start`, alone or in braces: `a` and `b` in `crate::{a::x, b}`."""
    for match in re.finditer(re.escape(start) + r"(\w+|\{[^;]*\}(?=;))", code):
        yield from re.findall(r"(?<![:\w])\w+", re.sub(r"::\{[^{}]*\}", "", match[1]))


def dependencies(source: Path) -> dict[str, set[str]]:
    root = (source / "lib.rs").read_text()
    modules = set(re.findall(r"^(?:pub )?mod (\w+);", root, re.MULTILINE))
    homes = {name: module for module in modules for name in first_names(root, f"use {module}::")}
    homes.update({module: module for module in modules})
    needs: dict[str, set[str]] = {module: set() for module in modules}
    for file in source.rglob("*.rs"):
        path = file.relative_to(source).with_suffix("").parts
        if path[0] in modules and EXEMPT.isdisjoint(path):
            code = re.sub(r"//.*", "", file.read_text().split("\nmod tests {")[0])
            names = first_names(code, "crate::")
            needs[path[0]] |= {homes[name] for name in names if name in homes} - {path[0]}
    return needs


def main() -> None:
    for source in sys.argv[1:]:
        try:
            graphlib.TopologicalSorter(dependencies(Path(source))).prepare()
        except graphlib.CycleError as error:
            sys.exit(f"{source}: a cycle of modules: {' uses '.join(reversed(error.args[1]))}")


if __name__ == "__main__":
    main()
