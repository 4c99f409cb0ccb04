"""The keywords that each command takes, and what each does."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from keyword import iskeyword
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])

# What True means for the options that may also have a value.
ALONE = {"explain": "plan", "partial": "absent"}


class Flag(NamedTuple):
    name: str
    # Such as COLS; None for a switch.
    value: str | None
    help: str


def identifier(name: str) -> str:
    """A command's or an option's name in Python."""
    return name.replace("-", "_") + "_" * iskeyword(name)


def _is_for_python(command: str, flag: str) -> bool:
    """A result is rows here, so how it would be printed means nothing."""
    return flag != "output" and (command == "export" or flag not in ("format", "spreadsheet"))


COMMANDS = {
    command: {identifier(flag[0]): Flag(*flag) for flag in flags if _is_for_python(command, flag[0])}
    for command, flags in _native.commands()
}


def checked(command: str, keywords: Mapping[str, object]) -> dict[str, object]:
    """The keywords that say something. The library's option types check their values."""
    given = {}
    for keyword, value in keywords.items():
        if keyword not in COMMANDS[command]:
            raise TypeError(f"{identifier(command)}() got an unexpected keyword argument {keyword!r}")
        if keyword in ALONE and isinstance(value, bool):
            value = ALONE[keyword] if value else None
        elif keyword in ("columns", "add", "type") and isinstance(value, Mapping):
            value = ", ".join(f"{_quoted(text(keyword, name))} {text(keyword, kind)}" for name, kind in value.items())
        if value is not None:
            given[keyword] = value
    return given


def _quoted(name: str) -> str:
    return f"`{name}`" if '"' in name else f'"{name}"'


def text(name: str, value: object) -> str:
    """A value where the library takes text. The native module calls this."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{name} cannot be of type {type(value).__name__}")


def documented(command: str, *hidden: str) -> Callable[[Function], Function]:
    """Ends a docstring with the command's keywords and what each does."""

    def meaning(flag: Flag) -> str:
        if flag.name == "format":
            return "The kind of files [default: parquet]"
        return re.sub(r"--([a-z-]+)", lambda found: f"`{identifier(found[1])}`", flag.help)

    def document(function: Function) -> Function:
        flags = COMMANDS[command].items()
        lines = (f"    {keyword}: {meaning(flag)}" for keyword, flag in flags if keyword not in hidden)
        summary = "\n".join(line.strip() for line in (function.__doc__ or "").strip().splitlines())
        function.__doc__ = "\n".join([summary, "", "Keywords:", *lines])
        return function

    return document
