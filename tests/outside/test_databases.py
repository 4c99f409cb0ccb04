"""PostgreSQL and MariaDB write the files that docs/inputs.md reads."""

import re
import shlex
from pathlib import Path

import pytest
from servers import run

TEXTS = ['"tall\tman', "two\nlines\\", "", None, 'shut"', "\\N", "ends\r", "北京, Köln"]
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@pytest.fixture(scope="module")
def postgres(postgres):
    literals = ["NULL" if text is None else f"$${text}$$" for text in TEXTS]
    postgres(f"""
            CREATE TYPE mood AS ENUM ('ok', 'sad');
            CREATE TABLE m (id serial PRIMARY KEY, note character varying(20) DEFAULT 'a', ok boolean DEFAULT true,
                tags text[] DEFAULT ARRAY['a', 'b "c"', NULL, 'NULL'], grid int[] DEFAULT '{{1,2}}',
                until date DEFAULT 'infinity', seen timestamptz DEFAULT '2024-04-07 09:30:00+08',
                raw bytea DEFAULT '\\x00ff', code char(4) DEFAULT 'ab', doc jsonb DEFAULT '{{"a": 1}}',
                host inet DEFAULT '10.0.0.1', wait interval DEFAULT '1 day', owed numeric DEFAULT 1.25 CHECK (owed > 0),
                state mood DEFAULT 'ok', token uuid DEFAULT '{UUID}');
            INSERT INTO m (note) VALUES ({"), (".join(literals)})""")  # fmt: skip
    return postgres.login


@pytest.mark.parametrize(
    ("options", "format"),
    [("", "postgres"), ("(HEADER)", "postgres"), ("CSV", "postgres-csv"), ("CSV HEADER", "postgres-csv")],
)
def test_what_postgres_copies_loads(zipper, postgres, options, format):
    Path("m.txt").write_bytes(run("psql", *postgres, "-c", f"COPY m TO STDOUT {options}"))
    schema = run("pg_dump", *postgres, "--schema-only", "-t", "m").decode()
    statement = shlex.quote(schema[schema.index("CREATE TABLE") :])
    zipper(f"snapshot t m.txt --key id --input-format {format} --columns {statement}")
    same = {
        "ok": True,
        "tags": ["a", 'b "c"', None, "NULL"],
        "grid": [1, 2],
        "until": "9999-12-31",
        "seen": "2024-04-07T01:30:00Z",
        "raw": "00ff",
        "code": "ab",
        "doc": '{"a": 1}',
        "host": "10.0.0.1",
        "wait": "1 day",
        "owed": 1.25,
        "state": "ok",
        "token": UUID,
    }
    assert zipper.rows("show t") == [{"id": key, "note": text, **same} for key, text in enumerate(TEXTS, 1)]


@pytest.fixture(scope="module")
def mariadb(mariadb):
    literals = ["NULL" if text is None else f"_utf8mb4 x'{text.encode().hex()}'" for text in TEXTS]
    mariadb(f"""
            CREATE TABLE d.m (id int(4) unsigned zerofill AUTO_INCREMENT PRIMARY KEY,
                token binary(16) DEFAULT x'{UUID.replace("-", "")}', raw blob DEFAULT x'000a09225c0d',
                seen timestamp DEFAULT '2024-04-07 07:30:00', day datetime DEFAULT '2024-04-07 07:30:00',
                note varchar(20), KEY day (day));
            INSERT INTO d.m (note) VALUES ({"), (".join(literals)})""")  # fmt: skip
    return mariadb.folder, mariadb.login


def check_mariadb_rows(zipper, folder, client, format, flags=""):
    statement = (
        run("mariadb", *client, "-N", "--raw", "-e", "SHOW CREATE TABLE d.m")
        .decode("ascii", "ignore")
        .split("\t", 1)[1]
    )
    statement = shlex.quote(re.sub(r"(binary\(16\)|blob) DEFAULT .*", r"\1,", statement))
    zipper(
        f"snapshot t {folder}/m.txt --key id --timezone +08:00 --input-format {format} --columns {statement} {flags}"
    )
    same = {"token": UUID.replace("-", ""), "raw": "000a09225c0d"}
    same |= {"seen": "2024-04-07T07:30:00", "day": "2024-04-07T07:30:00"}
    assert zipper.rows("show t") == [{"id": key, "note": text, **same} for key, text in enumerate(TEXTS, 1)]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ([], ""),
        (['--fields-enclosed-by="'], ""),
        (['--fields-optionally-enclosed-by="', "--fields-terminated-by=,"], "--delimiter ,"),
    ],
)
def test_what_mysqldump_writes_loads(zipper, mariadb, options, flags):
    folder, client = mariadb
    run("mariadb-dump", *client, f"--tab={folder}", "--default-character-set=binary", *options, "d", "m")
    check_mariadb_rows(zipper, folder, client, "mysql", flags)


def test_what_the_mysql_client_prints_loads(zipper, mariadb):
    _, client = mariadb
    Path("m.txt").write_bytes(run("mariadb", *client, "--batch", "-e", "SELECT * FROM d.m"))
    check_mariadb_rows(zipper, ".", client, "mysql-batch")
