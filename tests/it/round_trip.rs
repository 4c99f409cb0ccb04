//! An export, imported again, is the same history.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use rand::Rng;
use rand::seq::IndexedRandom;
use zipper::{
    ErrorKind, ExportFormat, ExportOptions, Grain, Input, InputFormat, LoadOptions, OpenEnd,
    ReadOptions, TableOptions,
};

use crate::rounds;
use crate::support::rows::{self, day};
use crate::support::sandbox::Sandbox;

const TEXTS: &[&str] = &[
    "",
    " padded ",
    "a,b",
    "say \"hi\"",
    "\"",
    "北京",
    "007",
    "NULL",
    "=1+1",
    "a\tb",
    "back\\slash",
];
const COLUMNS: &[(&str, &[&str])] = &[
    ("string", TEXTS),
    ("boolean", &["true", "false"]),
    ("tinyint", &["-128", "0", "127"]),
    ("bigint", &["-9223372036854775808", "9007199254740993"]),
    (
        "decimal(38,10)",
        &[
            "-0.0000000001",
            "12.3",
            "9999999999999999999999999999.9999999999",
        ],
    ),
    ("decimal(1,0)", &["-9", "9"]),
    ("decimal(9,2)", &["-9999999.99", "0.01", "9999999.99"]),
    ("decimal(18,0)", &["-999999999999999999", "128"]),
    ("float", &["0.1", "NaN", "-inf", "3.4e38"]),
    (
        "double",
        &["0.1", "NaN", "inf", "5e-324", "1.7976931348623157e308"],
    ),
    ("date", &["0001-01-01", "2024-02-29", "9999-12-31"]),
    (
        "timestamp",
        &[
            "1969-12-31 23:59:59.999999",
            "2024-04-07 00:00:00",
            "9999-12-31 23:59:59",
        ],
    ),
    (
        "timestamptz",
        &["2024-04-07T01:02:03.5Z", "2001-09-09T09:46:40+08:00"],
    ),
];
const NOT_FOR_HIVE: &[(&str, &[&str])] = &[
    ("string", &["two\nlines", "cr\r\nlf", "\u{1}"]),
    ("binary", &["00ff", "0a"]),
    ("array<int>", &["[]", "[1,null]"]),
    (
        "array<struct<t:timestamp,d:decimal(5,2)>>",
        &[r#"[{"t":"9999-12-31 01:02:03","d":-1.5},null]"#],
    ),
    (
        "map<string,timestamptz>",
        &[r#"{"a":"1960-01-01T00:00:00.25Z","b":null}"#],
    ),
    ("map<string,int>", &["{}", r#"{"a":1,"b":null}"#]),
    (
        "struct<a:int,b:string>",
        &[r#"{"a":1,"b":"x,\"y"}"#, r#"{"a":null,"b":null}"#],
    ),
];

#[tokio::test(flavor = "multi_thread")]
async fn every_export_imports_as_the_same_history() {
    for (seed, mut random) in rounds(12) {
        let suits_hive = seed % 3 > 0;
        let columns = [COLUMNS, if suits_hive { &[] } else { NOT_FOR_HIVE }].concat();
        let declared: String = columns
            .iter()
            .enumerate()
            .map(|(index, (kind, _))| format!(", c{index} {kind}"))
            .collect();
        let mut options = TableOptions::keyed_by(["id"]);
        (options.columns, options.timezone) = (
            Some(format!("id int{declared}")),
            Some("Asia/Shanghai".into()),
        );
        options.grain = Some([Grain::Day, Grain::Timestamp][seed as usize % 2]);
        (options.end_inclusive, options.open_end) =
            (Some(seed & 2 > 0), (seed & 4 > 0).then_some(OpenEnd::Null));
        // Its Parquet export is for Hive too.
        options.compat = (seed % 6 < 2 || seed == 3).then_some(zipper::Compat::Hive);

        let mut table = rows::in_memory(options.clone()).await;
        for number in 0..3 {
            let keys: Vec<_> = (0..10)
                .filter(|id| *id == 0 || random.random_bool(0.7))
                .map(|id| id.to_string())
                .collect();
            let mut copy = vec![(
                "id".to_owned(),
                Arc::new(StringArray::from(keys.clone())) as ArrayRef,
            )];
            for (index, (_, values)) in columns.iter().enumerate() {
                let values = keys.iter().map(|_| {
                    values
                        .choose(&mut random)
                        .filter(|_| random.random_bool(0.8))
                });
                copy.push((
                    format!("c{index}"),
                    Arc::new(values.collect::<StringArray>()),
                ));
            }
            table
                .snapshot(
                    RecordBatch::try_from_iter(copy).unwrap(),
                    &LoadOptions::at(day(number)),
                )
                .await
                .unwrap();
        }

        for format in [
            ExportFormat::Parquet,
            ExportFormat::Csv,
            ExportFormat::Jsonl,
            ExportFormat::Hive,
        ] {
            let (sandbox, mut export, mut read) = (
                Sandbox::new(),
                ExportOptions::default(),
                ReadOptions::default(),
            );
            export.format = format;
            read.format = (format == ExportFormat::Hive).then_some(InputFormat::Hive);
            let exported = table.export(sandbox.path("out"), &export).await;
            if format == ExportFormat::Hive && !suits_hive {
                assert_eq!(
                    (exported.unwrap_err().kind(), sandbox.files("")),
                    (ErrorKind::Refused, vec![])
                );
                continue;
            }
            exported.unwrap();
            let mut copy = rows::in_memory(options.clone()).await;
            let imported = copy
                .import(
                    Input::files([sandbox.path("out")], read),
                    &LoadOptions::default(),
                )
                .await;
            imported.unwrap_or_else(|error| panic!("seed {seed}, {format:?}: {error}"));
            assert_eq!(
                rows::history(&copy).await,
                rows::history(&table).await,
                "seed {seed}, {format:?}"
            );
        }
    }
}
