"""The answer to a question."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import native

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

SHOWN_ROWS = 20


class Rows:
    """The answer to a question, from the table as it was when you asked.

    The rows are worked out each time that you read them. Any library that takes an Arrow stream, such as
    DuckDB or `pyarrow.RecordBatchReader.from_stream`, reads them a batch at a time.
    """

    notes: list[str]
    """Things worth knowing about the answer."""

    def __init__(self, rows: _native.Rows, notes: Sequence[str] = ()) -> None:
        self._rows = rows
        self._shown: tuple[_native.Rows, str] | None = None
        self.notes = list(notes)

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._rows.columns()

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        """A new stream of the rows, in their own types whichever are requested."""
        return native(self._rows.stream)

    def to_arrow(self) -> pyarrow.Table:
        """All the rows as a pyarrow table."""
        import pyarrow

        return pyarrow.table(self._collected())

    def to_polars(self) -> polars.DataFrame:
        """All the rows as a Polars frame."""
        import polars

        return polars.DataFrame(self._collected())

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """All the rows as a pandas frame. It needs pyarrow, whose `to_pandas` gets the options.

        Integers with NULL among them become pandas' nullable integers, because floats would round them.
        """
        import pandas
        import pyarrow

        table = self.to_arrow()
        frame = table.to_pandas(**options)
        for place, column in enumerate(table.columns if not options else ()):
            if pyarrow.types.is_integer(column.type) and column.null_count:
                kind = pandas.api.types.pandas_dtype(str(column.type).replace("u", "U").replace("i", "I"))
                frame.isetitem(place, column.to_pandas(types_mapper={column.type: kind}.get))
        return frame

    def to_list(self) -> list[dict[str, Any]]:
        """All the rows as dicts of Python's own values, with instants in UTC. It needs no other library."""
        names = self.columns
        if len(set(names)) < len(names):
            raise ValueError(f"a dict cannot hold two columns of one name; tell them apart with AS: {names}")
        return [dict(zip(names, row)) for row in zip(*native(self._rows.values))]

    def __repr__(self) -> str:
        import shutil

        rows, cut = self._head()
        text, left_out = native(rows.drawn, shutil.get_terminal_size((120, 0)).columns)
        remarks = [cut] * bool(cut) + [f"columns with no room: {left_out}"] * bool(left_out)
        return text + f"({'; '.join(remarks)})" if remarks else text.rstrip("\n")

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        rows, cut = self._head()
        body = "".join(line("td", cells) for cells in native(rows.cells))
        remarks = "".join(f"<p><small>{escape(remark)}</small></p>" for remark in [cut, *self.notes] if remark)
        return f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>{remarks}"

    def _collected(self) -> Rows:
        """Errors and Ctrl-C keep their classes here, which they would lose inside another library."""
        return Rows(native(self._rows.collect, None))

    def _head(self) -> tuple[_native.Rows, str]:
        """The rows to show, and a remark if there are more. A notebook asks twice, for text and for HTML."""
        if self._shown is None:
            rows = native(self._rows.collect, SHOWN_ROWS + 1)
            is_cut = len(native(rows.cells)) > SHOWN_ROWS
            self._shown = rows.collect(SHOWN_ROWS), f"the first {SHOWN_ROWS} rows" * is_cut
        return self._shown
