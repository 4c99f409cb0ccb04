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
            "apply TABLE rows.parquet --at 2024-01-04 --where 'id < 9' --set 'later = seen' --evolve",
            "undo TABLE 2 --yes",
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
