"""delta-rs maintains a table behind zipper's back, and `recover` takes it back."""

import shutil
from pathlib import Path

import deltalake
import pytest


@pytest.fixture
def history(zipper):
    zipper("snapshot t data/shops --dated --key id")
    Path("more.csv").write_text(Path("data/shops/2017-01-01.csv").read_text())
    return zipper("history t")


def clean_the_log():
    deltalake.DeltaTable("t").alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    deltalake.DeltaTable("t").create_checkpoint()
    deltalake.DeltaTable("t").cleanup_metadata()
    assert len(list(Path("t/_delta_log").glob("*.json"))) == 1


def vacuum():
    Path("t/zipper_segment=live/stray.parquet").write_text("old")
    table = deltalake.DeltaTable("t")
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)


def vacuum_and_clean_the_log():
    vacuum()
    clean_the_log()


@pytest.mark.parametrize(
    "chore", [clean_the_log, vacuum, vacuum_and_clean_the_log, lambda: shutil.rmtree("t/_delta_log")]
)
def test_recover_ends_the_lock_out(zipper, history, chore):
    chore()
    zipper("recover t")
    zipper("verify t")
    assert zipper("history t") == history
    zipper("snapshot t more.csv --at 2017-01-04")
    assert deltalake.DeltaTable("t").to_pyarrow_table().num_rows == len(zipper.rows("history t"))


@pytest.mark.usefixtures("history")
def test_a_checkpoint_by_another_engine_stops_nothing(zipper):
    deltalake.DeltaTable("t").create_checkpoint()
    zipper("snapshot t more.csv --at 2017-01-04")
    zipper("verify t")


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_recover_drops_another_engines_rows_only_when_told_to(zipper, history, is_cleaned):
    deltalake.DeltaTable("t").delete("id = 1")
    if is_cleaned:
        clean_the_log()
    assert "changed rows" in zipper("recover t", status=2)
    Path("t/_delta_log").rename("old_log")
    zipper("recover t")
    assert zipper("history t") == history
