"""Errors, sorted by what the caller does next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from . import _native

T = TypeVar("T")


class Error(Exception):
    """Any error of zipper. An attribute that does not apply is None."""

    file: str | None = None
    """The input, or the table's file, that is at fault."""
    line: int | None = None
    """The line of a text file, or the row of any other input, counted from 1."""
    column: str | None = None
    """The name of the column that is at fault."""
    key: str | None = None
    """The key that is at fault, such as `shop = 4, item = x`."""
    rows: list[dict[str, Any]] | None = None
    """What the command had to show before it failed: the faults that it found, or the dates that landed."""


class Refused(Error):
    """Fix the input or the call. Running it again will not help."""


class Conflict(Error):
    """Another writer won, and this one changed nothing. Run it again."""


class Damaged(Error):
    """A file of the table is missing or is not what was written, or `verify` found a fault."""


class Failed(Error):
    """The disk, the network, the memory or a source gave out. Running it again is safe."""


def native(function: Callable[..., T], *arguments: object) -> T:
    """Calls the engine, and gives its errors their classes."""
    try:
        return function(*arguments)
    except _native.Fault as fault:
        error = error_of(fault)
    try:
        raise error
    finally:
        # Or else the error and its traceback would keep each other, and the caller's frames, alive.
        del error


def error_of(fault: _native.Fault, rows: list[dict[str, Any]] | None = None) -> Error:
    kind, message, *culprit = fault.args
    error = {"Refused": Refused, "Conflict": Conflict, "Damaged": Damaged}.get(kind, Failed)(message)
    error.file, error.line, error.column, error.key = culprit
    error.rows = rows
    return error
