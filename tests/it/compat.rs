//! Files for Hive hold only what old readers know. `tests/outside/test_hive.py` has those read them.

use std::fs::File;

use parquet::basic::{Compression, Encoding, LogicalType, PageType, Type};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::sandbox::Sandbox;

/// `repeats` outgrows its dictionary within the file.
const ROWS: &str = "SELECT value AS id, md5(CAST(value AS text)) AS text, value % 3 AS few,
    CASE WHEN value < 4000 THEN 'a' ELSE repeat(md5(CAST(value AS text)), 3) END AS repeats,
    CAST(value / 7.0 AS decimal(9, 2)) AS price, to_timestamp_micros(value * 1000003) AS seen,
    [to_timestamp_micros(value), NULL] AS times, value % 2 = 0 AS even FROM range(12000)";

/// What in a folder's data files an old reader would not know.
fn novelties(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let mut files = sandbox.files(folder);
    files.retain(|file| file.ends_with(".parquet") && !file.contains("/_"));
    assert!(!files.is_empty());
    let mut found = Vec::new();
    for file in files {
        let reader = SerializedFileReader::new(File::open(sandbox.path(&file)).unwrap()).unwrap();
        let group = reader.get_row_group(0).unwrap();
        for (leaf, chunk) in group.metadata().columns().iter().enumerate() {
            let mut note = |what: &dyn std::fmt::Debug| {
                found.push(format!("{}: {what:?}", chunk.column_path()));
            };
            if ![Compression::SNAPPY, Compression::UNCOMPRESSED].contains(&chunk.compression()) {
                note(&chunk.compression());
            }
            match (chunk.column_descr().logical_type_ref(), chunk.column_type()) {
                (Some(kind @ LogicalType::Timestamp { .. }), _)
                | (Some(kind @ LogicalType::Decimal { .. }), Type::INT32 | Type::INT64) => {
                    note(kind)
                }
                _ => {}
            }
            for page in group.get_column_page_reader(leaf).unwrap() {
                let page = page.unwrap();
                match (page.page_type(), page.encoding()) {
                    (
                        PageType::DICTIONARY_PAGE | PageType::DATA_PAGE,
                        Encoding::PLAIN_DICTIONARY,
                    )
                    | (PageType::DATA_PAGE, Encoding::PLAIN) => {}
                    other => note(&other),
                }
            }
        }
    }
    found
}

#[test]
fn every_write_keeps_a_table_fit_for_hive() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("sql \"{ROWS}\" --output rows.parquet"));
    for grain in ["day", "timestamp"] {
        let (old, new) = (format!("old-{grain}"), format!("new-{grain}"));
        for (table, compat) in [(&old, "hive"), (&new, "none")] {
            sandbox.ok(&format!(
                "init {table} --key id --grain {grain} --compat {compat}"
            ));
        }
        for write in [
            "snapshot TABLE rows.parquet --at 2024-01-01",
            "apply TABLE rows.parquet --at 2024-01-03 --where 'id % 50 = 0' --set 'few = 9'",
            "apply TABLE rows.parquet --at 2024-01-02 --where 'id % 70 = 0' --set 'few = 8' --defer",
            "apply TABLE rows.parquet --at 2024-01-04 --where 'id < 9' --set 'few = few' --set 'later = seen' --evolve",
            "undo TABLE 2 --yes",
            "alter TABLE --rename seen=saw,price=cost --add 'since timestamp' --default \"'9999-12-31'\"",
            "compact TABLE",
        ] {
            for table in [&old, &new] {
                sandbox.ok(&write.replace("TABLE", table));
            }
            assert_eq!(novelties(&sandbox, &old), [""; 0], "{write}");
        }
        sandbox.ok(&format!("verify {old}"));
        assert!(sandbox.history(&old) == sandbox.history(&new));
        assert!(!novelties(&sandbox, &new).is_empty());

        for (export, is_for_hive) in [
            (format!("{old} out"), true),
            (format!("{old} out --compat none"), false),
            (
                format!("{new} out --compat hive --dimension --at 2024-01-01"),
                true,
            ),
            (
                format!("{new} out --compat hive --span-format %Y%m%d"),
                true,
            ),
        ] {
            sandbox.ok(&format!("export {export} --overwrite"));
            assert_eq!(
                novelties(&sandbox, "out").is_empty(),
                is_for_hive,
                "{export}"
            );
        }
    }
}

#[test]
fn alter_writes_the_files_again_and_keeps_the_history() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("sql \"{ROWS}\" --output rows.parquet"));
    let both = |write: &str| {
        for table in ["t", "twin"] {
            sandbox.ok(&write.replace("TABLE", table));
        }
    };
    let change = "apply TABLE rows.parquet --where 'id % 50 = 0'";
    both("snapshot TABLE rows.parquet --key id --grain timestamp --at 2024-01-01");
    both(&format!("{change} --at 2024-01-02 --set 'few = 7'"));
    both("compact TABLE");
    both(&format!("{change} --at 2024-01-04 --set 'few = 9' --defer"));
    let check = |is_for_hive: bool| {
        assert_eq!(novelties(&sandbox, "t").is_empty(), is_for_hive);
        let note = sandbox.run("status t --ddl hive").stderr;
        assert_eq!(note.contains("alter TABLE --compat hive"), !is_for_hive);
        assert!(sandbox.history("t") == sandbox.history("twin"));
        sandbox.ok("verify t");
    };

    sandbox.fails("apply t rows.parquet --compat hive", 2, &["zipper alter"]);
    sandbox.ok("alter t --compat hive --dry-run");
    check(false);
    sandbox.ok("alter t --compat hive");
    check(true);
    let files = sandbox.files("t");
    sandbox.ok("alter t --compat hive");
    assert_eq!(sandbox.files("t"), files);
    both(&format!("{change} --at 2024-01-03 --set 'few = 8'"));
    both("undo TABLE 2 --yes");
    check(true);
    sandbox.ok("alter t --compat none --rename text=words");
    sandbox.ok("alter twin --rename text=words");
    check(false);
    sandbox.ok("alter t --compat hive --drop even --yes");
    sandbox.ok("alter twin --drop even --yes");
    check(true);
}

#[test]
fn a_key_may_be_a_timestamp_or_a_decimal() {
    let sandbox = Sandbox::new();
    let rows = "SELECT to_timestamp_micros(value * 1000003) AS seen, CAST(value - 9000 AS decimal(9, 2)) AS price, 1 AS v FROM range(20000)";
    sandbox.ok(&format!("sql \"{rows}\" --output rows.parquet"));
    for key in ["seen", "price"] {
        let load = format!("{key} rows.parquet --key {key} --compat hive");
        sandbox.ok(&format!("snapshot {load} --at 2024-01-01"));
        sandbox.ok(&format!(
            "apply {load} --at 2024-01-02 --where 'price = -1' --set 'v = 2'"
        ));
        let query = "SELECT count(*) AS n FROM t WHERE price BETWEEN -2 AND 1 AND seen > '1970-01-01 02:00:00'";
        assert_eq!(
            sandbox.ok(&format!("sql -t t={key} \"{query}\" --format csv")),
            "n\n5\n"
        );
    }
}
