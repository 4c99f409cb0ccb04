"""Withdrawn loads are kept, and corrections outrank loads."""

import pytest

import zipper


def values(rows: zipper.Rows) -> list[tuple[object, ...]]:
    return sorted(tuple(row.values()) for row in rows.to_list())


def test_an_undone_load_comes_back_until_it_is_erased(table: zipper.Table) -> None:
    assert [row["id"] for row in table.changes(load=2).to_list()] == [2, 3]
    table.undo(2)
    assert values(table.show(as_loaded=2)) == [(1, "a"), (2, "B")] != values(table.show())
    assert table.redo(2).loads == [2] and values(table.show()) == [(1, "a"), (2, "B")]
    table.undo(2)
    table.erase(load=2)
    with pytest.raises(zipper.Refused, match="erased"):
        table.redo(2)
    table.verify()


def test_a_correction_holds_for_its_period(table: zipper.Table) -> None:
    table.correct(1, set={"v": "'x'"}, from_="2024-01-01", to="2024-01-05")
    assert (1, "x") in values(table.as_of("2024-01-03"))
    assert (1, "a") in values(table.as_of("2024-01-07"))
    table.verify()
