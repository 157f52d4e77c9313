"""Keeping work on graphs out of ``torch.compile``."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

P = ParamSpec("P")
T = TypeVar("T")


def untraced(function: Callable[P, T]) -> Callable[P, T]:
    """``torch.compiler.disable``, without importing the compiler (a second's work) into programs that never use it."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=function.__name__)  # the compiler limits its entries by code object
    return functools.wraps(function)(call)
