"""Paths and frames. No library of frames is imported here: whoever has one of its frames has imported it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from types import GeneratorType
from typing import Any

from . import _native
from ._errors import native
from ._rows import Rows

# Their rows are in memory already, so the engine may keep all their batches. Any other stream may be
# endless or good for one reading, and goes through a temporary file.
IN_MEMORY = [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]


def expanded(path: str | os.PathLike[str]) -> str:
    text = os.fsdecode(path)
    if re.match(r"[a-z][a-z0-9]+:/(?!/)", text):
        raise ValueError("give a URL as a str: a Path drops one of its slashes, and so names a local folder")
    return os.path.expanduser(text)


def paths_or_frame(sources: Sequence[Any]) -> tuple[list[str], _native.Frame | None]:
    if len(sources) == 1 and isinstance(sources[0], (list, tuple, map, GeneratorType)):
        sources = list(sources[0])
    if not sources:
        raise TypeError("give a frame, or at least one path")
    if all(isinstance(source, (str, os.PathLike)) for source in sources):
        return [expanded(path) for path in sources], None
    if len(sources) > 1:
        kinds = ", ".join(sorted({type(source).__name__ for source in sources}))
        raise TypeError(f"give one frame, or any number of paths, and not several of type {kinds}")
    return [], frame(sources[0])


def frame(source: Any) -> _native.Frame:
    if isinstance(source, Rows):
        return native(_native.Frame.from_rows, source._rows)
    if _is_instance(source, "polars", "LazyFrame"):
        source = source.collect_batches()
    elif _is_instance(source, "pyarrow.dataset", "Dataset"):
        source = source.scanner().to_reader()
    if not hasattr(type(source), "__arrow_c_stream__"):
        raise TypeError(
            f"a {type(source).__name__} is neither a path nor a frame; "
            "a frame has __arrow_c_stream__, as those of pandas, Polars, pyarrow and DuckDB have"
        )
    is_in_memory = any(_is_instance(source, *kind) for kind in IN_MEMORY)
    return native(_native.Frame, source.__arrow_c_stream__(), is_in_memory)


def _is_instance(source: object, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))
