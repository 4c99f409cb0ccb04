"""Keywords to the command line's options and back. The engine says which options there are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from keyword import iskeyword
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])


class Flag(NamedTuple):
    name: str
    # Such as COLS; None for a switch.
    value: str | None
    stands_alone: bool
    repeats: bool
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
_FLAGS = {flag.name: flag for flags in COMMANDS.values() for flag in flags.values()}


def words(command: str, keywords: Mapping[str, object]) -> Iterator[str]:
    """Each value is joined to its flag, so that none can pass for an option."""
    for keyword, value in keywords.items():
        flag = COMMANDS[command].get(keyword)
        if flag is None:
            raise TypeError(f"{identifier(command)}() got an unexpected keyword argument {keyword!r}")
        if flag.stands_alone and isinstance(value, bool):
            yield from [f"--{flag.name}"] * value
        elif value is not None:
            yield from (f"--{flag.name}={text}" for text in _texts(keyword, flag, value))


def _texts(keyword: str, flag: Flag, value: object) -> list[str]:
    if flag.value is None:
        raise TypeError(f"{keyword} must be True or False, not {value!r}")
    if isinstance(value, Mapping):
        pairs = [(_quoted(word(keyword, name)), word(keyword, text)) for name, text in value.items()]
        if "=" in flag.value:
            return [f"{name}={_quoted(text) if keyword == 'rename' else text}" for name, text in pairs]
        if keyword in ("columns", "add"):
            columns = [f"{name} {kind}" for name, kind in pairs]
            return columns if flag.repeats else [", ".join(columns)]
        raise TypeError(f"{keyword} cannot be a mapping")
    if isinstance(value, bool) and flag.value != "BOOL":
        raise TypeError(f"{keyword} takes a value, and cannot be {value}")
    is_several = flag.repeats and isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    texts = [word(keyword, one) for one in (value if is_several else [value])]  # type: ignore[attr-defined]
    # One text is one name, with a comma in it too.
    return [_quoted(text) for text in texts] if flag.value == "COLS" else texts


def _quoted(name: str) -> str:
    return f"`{name}`" if '"' in name else f'"{name}"'


def word(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{name} cannot be of type {type(value).__name__}")


def in_python(message: str) -> str:
    """A message that names keywords and methods where it named options and commands."""

    def option(found: re.Match[str]) -> str:
        verb, quote, name, rest = found["verb"] or "", found["quote"], found["name"], found["rest"] or ""
        flag = _FLAGS.get(name)
        # Quotes without a placeholder hold one of the user's own values.
        if flag is None or (quote and not rest.endswith(">'") and flag.value):
            return found[0]
        keyword = identifier(name)
        if quote:
            return f"{verb}`{keyword}`"
        if rest:
            return f"{verb}{keyword}={rest.strip()}"
        return f"{verb}{keyword}=True" if verb and flag.value is None else f"{verb}`{keyword}`"

    message = re.sub(r"(add it with) --table (\S+)=PATH", r"\1 the keyword `\2`", message)
    message = re.sub(r"`zipper (?!cluster)([a-z]+)`", lambda found: f"`{identifier(found[1])}()`", message)
    return re.sub(
        r"(?P<verb>\b(?:pass|with) )?(?<![\w/\"'-])(?P<quote>')?--(?P<name>[a-z]+(?:-[a-z]+)*)"
        r"(?P<rest>(?(quote)(?:\[?[ =]<[^>]*>\]?)?'| \d+(?![\w%:.-])))?",
        option,
        message,
    )


def documented(command: str, *hidden: str) -> Callable[[Function], Function]:
    """Ends a docstring with the command's keywords and what each does."""

    def document(function: Function) -> Function:
        lines = (
            f"    {keyword}: {_HELP[flag.help]}" for keyword, flag in COMMANDS[command].items() if keyword not in hidden
        )
        summary = "\n".join(line.strip() for line in (function.__doc__ or "").strip().splitlines())
        function.__doc__ = "\n".join([summary, "", "Keywords:", *lines])
        return function

    return document


_HELP = {
    text: in_python(text) if "--" in text or "`" in text else text
    for text in {flag.help for flags in COMMANDS.values() for flag in flags.values()}
} | {_FLAGS["format"].help: "The kind of files [default: parquet]"}
