"""The code behind a user's model: which modules it lies in, and a hash that changes when it does."""

import argparse
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

_OURS = ("zoo", "dgl_gt", "dgl_gt_datasets")
_PLAIN = (bool, int, float, complex, str, bytes, type(None), type(Ellipsis), range, slice, Path, torch.dtype)
_BOOKKEEPING = ("__module__", "__firstlineno__", "__slotnames__", "__doc__")


def _file(module: ModuleType | None) -> Path | None:
    file = None if module is None else vars(module).get("__file__")
    return Path(file).resolve() if isinstance(file, str) and file.endswith(".py") else None


def _home(value: Any) -> ModuleType | None:
    if isinstance(value, functools.partial):
        return _home(value.func)
    if isinstance(value, ModuleType):
        return value
    return sys.modules.get((value if inspect.isfunction(value) or inspect.isclass(value) else type(value)).__module__)


def _is_library(module: ModuleType) -> bool:
    file = _file(module)
    return (
        file is None
        or module.__name__.partition(".")[0] in (*_OURS, *sys.stdlib_module_names)
        or bool({"site-packages", "dist-packages"} & set(file.parts))
    )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class UserCode:
    """All that a builder reaches.

    A module of the user's counts with its whole source. A script or notebook also holds the sweep's own call, so
    there only the functions, classes and constants that the builder refers to count.

    Attributes:
        modules: the user's modules, other than ``__main__`` and what is installed.
    """

    def __init__(self, builder: Callable[..., Any]) -> None:
        self.modules: list[ModuleType] = []
        self._digest = hashlib.sha256()
        self._seen: dict[int, Any] = {}
        home = _home(builder)
        if home is not None and home.__name__ != "__main__" and _is_library(home) and (file := _file(home)):
            self._digest.update(file.read_bytes())
        self._visit(builder)
        self.fingerprint = self._digest.hexdigest()[:32]

    def _note(self, text: object) -> None:
        self._digest.update(repr(text).encode(errors="backslashreplace"))

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._note(value)
        elif isinstance(value, set | frozenset):
            self._note(sorted(repr(each) for each in value if isinstance(each, _PLAIN)))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value  # kept alive, so that no id is used twice
            for part in self._parts(value):
                self._visit(part)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, argparse.Namespace | SimpleNamespace | nn.Module):
            return [type(value), vars(value)]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, ModuleType):
            return self._module(value)
        if hasattr(type(value), "tolist") and not inspect.isclass(value):  # an array or a tensor
            return [repr(value.tolist())]
        wrapped = getattr(value, "__wrapped__", None) if callable(value) or isinstance(value, classmethod) else None
        home = _home(value)
        if home is not None and home.__name__ != "__main__" and _is_library(home):
            return [getattr(value, "__qualname__", type(value).__qualname__), wrapped]
        if inspect.isfunction(value):
            used = [(name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__]
            closed = [cell.cell_contents for cell in value.__closure__ or ()]
            return [home, value.__code__, value.__defaults__, value.__kwdefaults__, used, closed, wrapped]
        members = {name: each for name, each in getattr(value, "__dict__", {}).items() if name not in _BOOKKEEPING}
        return [home, value.__bases__ if inspect.isclass(value) else type(value), members]

    def _module(self, module: ModuleType) -> list[Any]:
        file = _file(module)
        if module.__name__ == "__main__" or file is None or _is_library(module):
            return []
        self.modules.append(module)
        return [file.read_bytes(), *(_home(member) for member in list(vars(module).values()))]
