"""`sync` against live servers. After each run, the table as of now equals the source."""

import random
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from relay import relay


class Job:
    """One table at the source, and the cron line that keeps its history."""

    def __init__(self, zipper, server):
        self.zipper, self.server = zipper, server
        self.clock = "timestamp" if server.scheme == "postgres" else "datetime(6)"
        server(f"""CREATE TABLE source (id int PRIMARY KEY, v varchar(20), changed {self.clock});
            INSERT INTO source VALUES (1, 'a', '2024-03-01'), (2, 'a', '2024-03-02'), (3, 'a', '2024-03-31 23:30')""")

    def line(self, options="", url=None):
        return f"sync t '{url or self.server.url()}' --source-table source --time changed {options}"

    def __call__(self, options=""):
        """Runs it, checks the table, and gives how many rows it inserted, updated and deleted."""
        [report] = self.zipper.rows(self.line(options))
        self.load = report["load"]
        assert self.shown() == self.server("SELECT id, v FROM source ORDER BY id")
        return report["inserted"], report["updated"], report["deleted"]

    def shown(self, options=""):
        rows = sorted(self.zipper.rows(f"show t {options}"), key=lambda row: row["id"])
        return [[str(row["id"]), row["v"]] for row in rows]

    def set(self, key, value, time):
        self.server(f"UPDATE source SET v = '{value}', changed = '2024-{time}' WHERE id = {key}")

    def history(self, key):
        """Each version that was ever valid, as its value and its start."""
        versions = [row for row in self.zipper.rows(f"history t {key}") if row["start_time"] < row["end_time"]]
        return [f"{row['v']} {row['start_time'][5:16]}" for row in versions]

    def commits(self):
        return len(list(Path("t/_delta_log").glob("*.json")))


@pytest.fixture
def job(zipper, database):
    return Job(zipper, database)


def test_a_night_of_changes_is_one_commit(job):
    assert job("--at 2024-04-01") == (3, 0, 0)
    job.set(1, "b", "04-02 10:00")
    job.server("""DELETE FROM source WHERE id = 2;
        INSERT INTO source VALUES (4, 'new', '2024-04-03 10:00'), (5, 'old', '2020-01-01'), (6, 'none', NULL)""")
    [planned] = job.zipper.rows(job.line("--at 2024-04-04 --dry-run"))
    assert (planned["inserted"], planned["updated"], planned["deleted"]) == (3, 1, 1)
    assert "SnapshotJoin" in job.zipper(job.line("--at 2024-04-04 --explain"))
    assert job.commits() == 1
    assert job("--at 2024-04-04") == (3, 1, 1)
    assert job.commits() == 2
    assert [job.history(key) for key in (1, 3, 4, 5, 6)] == [
        ["a 04-01", "b 04-02"],
        ["a 04-01"],
        ["new 04-03"],
        ["old 04-04"],
        ["none 04-04"],
    ]
    assert ["2", "a"] in job.shown("--at 2024-04-03")
    assert job("--at 2024-04-04") == (0, 0, 0)
    assert job.commits() == 2
    job.zipper("verify t")


def test_a_run_that_trusts_the_time_misses_a_change_that_kept_it(job):
    job("--at 2024-04-01")
    job.server("UPDATE source SET v = 'b' WHERE id <> 2; DELETE FROM source WHERE id = 2")
    job.zipper(job.line("--at 2024-04-02 --no-deletes"))
    assert job.shown() == [["1", "a"], ["2", "a"], ["3", "b"]]
    job.zipper(job.line("--at 2024-04-03 --overlap 29days"))
    assert job.shown() == [["1", "a"], ["3", "b"]]
    assert job("--at 2024-04-04") == (0, 1, 0)


@pytest.mark.parametrize("grain", ["day", "timestamp"])
@pytest.mark.parametrize("between", ["", "--full", "--trust-time"])
def test_a_transaction_that_commits_late_is_not_lost(job, grain, between):
    job(f"--at 2024-04-01 --grain {grain}")
    late = """UPDATE source SET v = 'late', changed = '2024-04-02 23:50' WHERE id = 1;
        INSERT INTO source VALUES (4, 'late', '2024-04-02 23:50')"""
    with job.server.transaction(late):
        job.set(2, "b", "04-03 00:20")
        assert job(f"--at '2024-04-03 00:30' {between}") == (0, 1, 0)
    job("--at 2024-04-04")
    start = "04-02T23:50" if grain == "timestamp" else "04-02"
    assert job.history(1)[1:] == job.history(4) == [f"late {start}"]
    job.zipper("verify t")


def test_a_time_that_steps_back_still_brings_the_last_values(job):
    job("--at 2024-04-01")
    job.set(1, "b", "04-02 10:05")
    job("--at 2024-04-02")
    job.set(1, "c", "04-02 10:00")
    assert job("--at 2024-04-03") == (0, 1, 0)


@pytest.mark.parametrize("time", ["--time changed", ""])
def test_many_runs_a_day_may_return_to_an_earlier_state(job, time):
    job.line = lambda options: f"sync t {job.server.url()} --source-table source {time} {options}"
    job("--at 2024-04-01")
    loads = []
    for _ in range(2):
        job.server("INSERT INTO source VALUES (4, 'a', '2024-04-02 10:00')")
        assert job("--at 2024-04-02") == (1, 0, 0)
        job.server("DELETE FROM source WHERE id = 4")
        assert job("--at 2024-04-02") == (0, 0, 1)
        loads.append(job.load)
    job.zipper(f"undo t {loads[-1]} --yes")
    assert len(job.shown()) == 4
    job.zipper("verify t")


@pytest.mark.parametrize("how", ["", "--trust-time"])
@pytest.mark.parametrize("withdrawal", ["undo t {last}", "undo t {middle}", "undo t 1", "rollback t --to 2024-04-02"])
def test_withdrawing_a_run_moves_the_watermark_back(job, withdrawal, how):
    job("--at 2024-04-01")
    job.set(1, "b", "04-02 10:00")
    job.set(2, "b", "04-03 10:00")
    job("--at 2024-04-04")
    middle = job.load
    job.set(3, "b", "04-05 10:00")
    job.server("INSERT INTO source VALUES (4, 'a', '2024-04-06 10:00')")
    job("--at 2024-04-07")
    whole = job.shown()
    job.zipper(withdrawal.format(last=job.load, middle=middle) + " --yes")
    assert job.shown() != whole or withdrawal == "undo t 1"
    job(f"--at 2024-04-08 {how}")
    if withdrawal != "undo t 1":
        assert [job.history(key)[1:] for key in (1, 2, 3)] == [["b 04-02"], ["b 04-03"], ["b 04-05"]]
    job.zipper("verify t")


def test_the_watermark_outlasts_a_page_of_loads(job):
    for day in range(1, 19):
        job.zipper(job.line(f"--at 2024-04-{day:02}"))
    job.set(1, "b", "04-19 10:00")
    job("--at 2024-04-20")
    assert job.history(1) == ["a 04-01", "b 04-19"]


def test_a_stray_future_time_hides_no_change(job):
    job.server("INSERT INTO source VALUES (4, 'stray', '2099-01-01')")
    job("--at 2024-04-01")
    job.set(1, "b", "04-02 10:00")
    assert job("--at 2024-04-03 --trust-time") == (0, 1, 0)
    soon = datetime.now(UTC).replace(tzinfo=None) + timedelta(hours=8)
    job.server(f"UPDATE source SET v = 'soon', changed = '{soon}' WHERE id = 4")
    assert job() == (0, 1, 0)


def test_a_new_column_needs_evolve_and_then_reaches_every_row(job):
    job("--at 2024-04-01")
    job.server("ALTER TABLE source ADD city varchar(9) DEFAULT 'Köln'")
    assert "--evolve" in job.zipper(job.line("--at 2024-04-02"), status=2)
    assert job("--at 2024-04-02 --exclude city") == (0, 0, 0)
    assert job("--at 2024-04-03 --evolve") == (0, 3, 0)
    assert {row["city"] for row in job.zipper.rows("show t")} == {"Köln"}


@pytest.mark.parametrize("how", ["", "--trust-time"])
def test_conditions_and_a_made_key_hold_for_the_keys_too(job, how):
    recipe = f"""{how} --set 'id = id * 10' --set 'v = upper(v)' --where "v <> 'HIDDEN'" --deleted-when "v = 'GONE'" """
    job.zipper(job.line(f"--at 2024-04-01 {recipe}"))
    job.set(1, "hidden", "04-02 10:00")
    job.set(2, "gone", "04-02 10:00")
    job.server("INSERT INTO source VALUES (4, 'old', '2020-01-01')")
    job.zipper(job.line(f"--at 2024-04-03 {recipe}"))
    assert job.shown() == [["30", "A"], ["40", "OLD"]]
    assert job.shown("--at 2024-04-02") == [["10", "A"], ["30", "A"]]


def test_missing_rows_are_fetched_by_keys_of_any_type(zipper, database):
    wide, raw, zoned = {
        "postgres": ("numeric(20)", "bytea", "timestamptz"),
        "mysql": ("bigint unsigned", "binary(2)", "timestamp"),
    }[database.scheme]
    database(f"""CREATE TABLE source (a {wide}, b varchar(9), c {raw}, d date, e {zoned} DEFAULT '2001-01-01', f uuid,
        changed date, PRIMARY KEY (a, b, c, d, e, f))""")
    line = f"sync t {database.url()} --source-table source --time changed"
    rest = "'it''s', 'xy', '2024-01-01', '2024-01-01 10:00', '0f8fad5b-d9cb-469f-a165-70867728950e'"
    database(f"INSERT INTO source VALUES (0, {rest}, '2024-03-31')")
    zipper(f"{line} --at 2024-04-01")
    database(f"INSERT INTO source SELECT 18446744073709551615 - seq, {rest}, '2020-01-01' FROM {database.series(1200)}")
    assert zipper.rows(f"{line} --at 2024-04-02 --trust-time")[0]["inserted"] == 1200
    zipper(f"verify t --against {database.url()} --source-table source")


def test_a_time_with_a_zone_turns_days_in_the_tables_zone(zipper, database):
    zoned = "timestamptz" if database.scheme == "postgres" else "timestamp NULL"
    database(f"CREATE TABLE source (id int PRIMARY KEY, changed {zoned})")
    line = f"sync t {database.url()} --source-table source --time changed --timezone +08:00 --overlap 0s --no-deletes"
    zipper(f"{line} --at 2024-04-01")
    for key, time in enumerate(["2024-04-02 23:59:59", "2024-04-03 00:00:00"]):
        database(f"INSERT INTO source VALUES ({key}, '{time}')")
        zipper(f"{line} --at {time[:10]}")
    assert [row["start_time"] for row in zipper.rows("history t")] == ["2024-04-02", "2024-04-03"]


def test_a_zero_time_counts_as_none(zipper, mariadb):
    mariadb("DROP TABLE IF EXISTS source")
    job = Job(zipper, mariadb)
    job("--at 2024-04-01")
    mariadb("UPDATE source SET v = 'b', changed = '0000-00-00' WHERE id = 1")
    assert job("--at 2024-04-02") == (0, 1, 0)


def test_what_would_make_a_wrong_history_is_refused(job):
    assert "timestamp" in job.zipper(job.line().replace("--time changed", "--time v"), status=2)
    assert "URL" in job.zipper("sync t data/orders.csv --key id", status=2)
    job("--at 2024-04-02")
    assert "earlier" in job.zipper(job.line("--at 2024-04-01"), status=2)
    job.set(1, "b", "04-03 10:00")
    job.server("DELETE FROM source WHERE id > 1")
    assert "--max-deletes" in job.zipper(job.line("--at 2024-04-04 --max-deletes 1"), status=2)
    assert len(job.zipper.rows("log t")) == 1


def test_erased_keys_and_expired_days_stay_away(job):
    job("--at 2024-04-01")
    job("--at 2024-04-10")
    job.zipper("erase t 2 --yes")
    job.zipper("expire t --before 2024-04-10 --yes")
    job.set(1, "b", "04-02 10:00")
    job.zipper(job.line("--at 2024-04-11"))
    assert job.shown() == [["1", "b"], ["3", "a"]]


def test_the_line_outlasts_a_rename_and_keeps_its_options(job):
    job.zipper(job.line("--at 2024-04-01 --set 'v = upper(v)' --remember"))
    job.zipper("alter t --rename id=member --rename changed=modified")
    job.set(1, "b", "04-02 10:00")
    job.server("DELETE FROM source WHERE id = 2; INSERT INTO source VALUES (4, 'old', '2020-01-01')")
    job.zipper(job.line("--at 2024-04-03"))
    assert sorted((row["member"], row["v"]) for row in job.zipper.rows("show t")) == [(1, "B"), (3, "A"), (4, "OLD")]


def test_a_run_may_be_deferred(job):
    job("--at 2024-04-01")
    files = set(Path("t").glob("*=*/*.parquet"))
    job.server("DELETE FROM source WHERE id = 1")
    assert job("--at 2024-04-02 --defer") == (0, 0, 1)
    assert files == set(Path("t").glob("*=*/*.parquet"))
    job("--at 2024-04-02")
    assert files != set(Path("t").glob("*=*/*.parquet"))


def test_a_run_sees_one_moment_and_lands_whole(job):
    job.server(f"INSERT INTO source SELECT seq + 3, 'row', '2024-03-01' FROM {job.server.series(30_000)}")

    def delete():
        job.server("DELETE FROM source WHERE id = 30000")
        return True

    with relay(job.server) as between:
        job.zipper(job.line("--at 2024-04-01", between.url))
        job.set(1, "b", "04-02 10:00")
        between.once(100_000, then=lambda: False)
        job.zipper(job.line("--at 2024-04-03", between.url), status=1)
        assert job.commits() == 1
        before = job.server("SELECT id, v FROM source ORDER BY id")
        between.once(50_000, then=delete)
        job.zipper(job.line("--at 2024-04-03", between.url))
    assert job.shown() == before
    assert job.history(1) == ["a 04-01", "b 04-02"]


@pytest.mark.parametrize("grain", ["day", "timestamp"])
def test_runs_beside_a_writer(job, grain):
    """Each transaction moves money between two rows, so any run that mixed two moments would show another sum."""
    now = "now() AT TIME ZONE 'UTC'" if job.server.scheme == "postgres" else "utc_timestamp(6)"
    job.server(f"""DELETE FROM source; ALTER TABLE source ADD money int;
        INSERT INTO source SELECT seq, 'a', '2024-03-01', 100 FROM {job.server.series(3000)}""")
    stop, chance, keys, errors = threading.Event(), random.Random(7), list(range(1, 3001)), []

    def transaction(new):
        giver, taker, moved = chance.sample(keys, 3)
        keys[keys.index(moved)] = new
        return f"""BEGIN; UPDATE source SET money = money - 1, v = '{new}', changed = {now} WHERE id = {giver};
            UPDATE source SET money = money + 1, changed = {now} WHERE id = {taker};
            UPDATE source SET id = {new} WHERE id = {moved}; COMMIT;"""

    def write():
        try:
            while not stop.is_set():
                job.server("".join(transaction(max(keys) + 1) for _ in range(10)))
        except AssertionError as error:
            errors.append(error)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(5):
            job.zipper(job.line(f"--grain {grain} --max-deletes 100%"))
            totals = job.zipper.rows("sql --table t 'SELECT count(*) n, sum(money) money FROM as_of(t, now())'")
            assert totals == [{"n": 3000, "money": 300_000}]
    finally:
        stop.set()
        writer.join()
    assert not errors and max(keys) > 3050
    job("--max-deletes 100%")
    job.zipper(f"verify t --against {job.server.url()} --source-table source")
    job.zipper("verify t")
