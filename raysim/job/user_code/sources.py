"""A user's Python files, and the files beside them that they import, carried and run as text.

So they work on a node that does not have them. They are imported under a package named after their
contents, so that two jobs' `layers.py` never meet, and neither hides an installed package.
"""

import ast
import builtins
import hashlib
import importlib
import importlib.abc
import importlib.util
import linecache
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from raysim.tabular.text import read_text

PREFIX = "raysim_user_"
MAX_SOURCE_BYTES = 2**24
Packages = dict[str, "_Package"]  # by name


def gather(file: Path, sources: dict[str, str]) -> None:
    """Add the file's text to `sources`, by path, and that of what it imports from its folder."""
    waiting, seen = [file], {file}
    while waiting:
        path = waiting.pop()
        text = sources[str(path)] = read_text(path, MAX_SOURCE_BYTES)
        for stem in _imported(text, path, file.parent):
            for found in (Path(f"{stem}.py"), stem / "__init__.py"):
                if found not in seen and found.is_file():
                    seen.add(found)
                    waiting.append(found)


def _imported(text: str, path: Path, root: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return  # Said when it is run.
    for node in ast.walk(tree):
        base, names = root, []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        for parts in (name.split(".") for name in names):
            if base != root or parts[0] not in sys.stdlib_module_names:
                yield from (base.joinpath(*parts[: at + 1]) for at in range(len(parts)))


def import_from(sources: dict[str, str], file: Path) -> types.ModuleType:
    digest = hashlib.sha256(repr((str(file.parent), sorted(sources.items()))).encode())
    package = f"{PREFIX}{digest.hexdigest()[:12]}"
    add_packages({package: _Package(package, file.parent, dict(sources))})
    return importlib.import_module(f"{package}.{file.stem.replace('.', _DOT)}")


def packages_of(modules: Iterable[str]) -> Packages:
    """The carried packages that these modules are in, for `add_packages` in another process."""
    names = {module.partition(".")[0] for module in modules}
    return {name: each for name, each in _FINDER.packages.items() if name in names}


def add_packages(packages: Packages) -> None:
    _FINDER.packages = packages | _FINDER.packages
    if packages and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


_DOT = "\0"  # stands for a dot in a file's name, which would otherwise mean a package


class _Package(importlib.abc.Loader):
    def __init__(self, name: str, folder: Path, sources: dict[str, str]) -> None:
        self._name, self._folder, self._sources = name, folder, sources

    def spec(self, name: str) -> ModuleSpec | None:
        parts = [part.replace(_DOT, ".") for part in name.split(".")[1:]]
        stem = self._folder.joinpath(*parts)
        for path in (str(stem / "__init__.py"), f"{stem}.py") if parts else ():
            if path in self._sources:
                return ModuleSpec(name, self, origin=path, is_package=path.endswith("__init__.py"))
        is_folder = not parts or any(stem in Path(path).parents for path in self._sources)
        return ModuleSpec(name, self, is_package=True) if is_folder else None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        if path := module.__spec__.origin:
            text = self._sources[path]
            linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
            own = vars(builtins) | {"__import__": self._import}
            vars(module).update(__file__=path, __builtins__=own)
            exec(compile(text, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        scope: Any = None,
        local: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> types.ModuleType:
        top = f"{self._name}.{name.partition('.')[0]}"
        if level or not self.spec(top):
            return builtins.__import__(name, scope, local, fromlist or (), level)
        module = builtins.__import__(f"{self._name}.{name}", scope, local, fromlist or ())
        return module if fromlist else sys.modules[top]


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.packages: Packages = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package = self.packages.get(name.partition(".")[0])
        return package.spec(name) if package else None


_FINDER = _Finder()
