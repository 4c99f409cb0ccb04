//! Inputs as the library takes them, and what its errors say of them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
};
use arrow::error::ArrowError;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use zipper::{Input, InputFormat, LoadOptions, ReadOptions, TableOptions};

use crate::support::rows::{day, history, in_memory};
use crate::support::sandbox::{Outcome, PROJECT, Sandbox};

fn batch(id: i64, value: &str) -> RecordBatch {
    let columns: [(_, ArrayRef); 2] = [
        ("id", Arc::new(Int64Array::from(vec![id]))),
        ("v", Arc::new(StringArray::from(vec![value]))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_or_a_stream_can_be_read_again() {
    let batches = || [batch(2, "b"), batch(1, "a")];
    let schema = batches()[0].schema();
    let stream =
        RecordBatchStreamAdapter::new(schema.clone(), futures::stream::iter(batches().map(Ok)));
    for input in [
        Input::from_reader(RecordBatchIterator::new(batches().map(Ok), schema)),
        Input::from_stream(Box::pin(stream)),
    ] {
        let mut table = in_memory(TableOptions::keyed_by(["id"])).await;
        let first = table
            .snapshot(input.clone(), &LoadOptions::at(day(0)))
            .await
            .unwrap();
        let again = table
            .snapshot(input, &LoadOptions::at(day(1)))
            .await
            .unwrap();
        assert_eq!((first.inserted, again.unchanged, again.deleted), (2, 2, 0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rest_of_a_reader_that_failed_is_never_loaded() {
    let batches = [
        Ok(batch(1, "a")),
        Err(ArrowError::ComputeError("cut off".into())),
        Ok(batch(2, "b")),
    ];
    let input = Input::from_reader(RecordBatchIterator::new(batches, batch(1, "a").schema()));
    let mut table = in_memory(TableOptions::keyed_by(["id"])).await;
    for cause in ["cut off", "failed when it was first read"] {
        let error = table
            .snapshot(input.clone(), &LoadOptions::at(day(0)))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_pipe_is_read_once() {
    let sandbox = Sandbox::new();
    assert!(sandbox.shell("mkfifo pipe").status().unwrap().success());
    let pipe = sandbox.path("pipe");
    let input = Input::files([&pipe], ReadOptions::default());
    // A second reading would find the second text, or what is left of the first.
    let mut writer = sandbox
        .shell("printf 'id\\n1\\n' >pipe; sleep 1; printf 'id\\n2\\n' >pipe")
        .spawn()
        .unwrap();
    let mut table = in_memory(TableOptions::keyed_by(["id"])).await;
    table
        .snapshot(input.clone(), &LoadOptions::at(day(0)))
        .await
        .unwrap();
    let again = table.snapshot(input, &LoadOptions::at(day(1))).await;
    writer.kill().and_then(|()| writer.wait()).unwrap();
    assert_eq!(again.unwrap().unchanged, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn errors_carry_their_file_line_and_column() {
    let sandbox = Sandbox::new();
    let path = sandbox.path("in");
    for (format, text, line, column) in [
        (
            InputFormat::Csv,
            &b"id,v\n1,a\nx,b\n"[..],
            Some(3),
            Some("id"),
        ),
        (InputFormat::Csv, b"id,v\n1,a\n2,\xFF\n", Some(3), Some("v")),
        (InputFormat::Csv, b"id,v\n1,a,b\n", Some(2), None),
        (InputFormat::Csv, b"id,v\n1,\"a\n", Some(2), None),
        (InputFormat::Csv, b"id,v,w\n1,a,b\n", None, Some("w")),
        (InputFormat::Jsonl, b"{\"id\":1}\n{\"id\":\n", Some(2), None),
        (InputFormat::Orc, b"ORC", None, None),
    ] {
        sandbox.write("in", text);
        let mut table = in_memory(TableOptions {
            columns: Some("id int, v string".into()),
            ..TableOptions::keyed_by(["id"])
        })
        .await;
        let input = Input::files(
            [&path],
            ReadOptions {
                format: Some(format),
                ..Default::default()
            },
        );
        let error = table
            .snapshot(input, &LoadOptions::at(day(0)))
            .await
            .unwrap_err();
        assert_eq!(
            (error.file(), error.line(), error.column()),
            (path.to_str(), line, column),
            "{error}"
        );
    }
}

#[test]
fn a_hexadecimal_sequence_orders_changes() {
    let sandbox = Sandbox::new();
    let cases = [
        ("binary", "000001ff", "00000200"),
        ("string", "000001e5", "000001e6"),
        ("string", "ff", "100"),
        ("string", "0xF0", "0x100"),
        ("string", "9/FFFFFFF0", "10/8"),
    ];
    for (table, (kind, old, new)) in cases.into_iter().enumerate() {
        sandbox.write(
            "new.csv",
            format!("id,v,lsn\n1,new,{new}\n1,old,{old}\n2,new,{new}\n"),
        );
        sandbox.write("old.csv", format!("id,v,lsn\n2,old,{old}\n"));
        for file in ["new.csv", "old.csv"] {
            sandbox.ok(&format!("apply t{table} {file} --key id --sequence lsn --at 2024-01-01 --columns 'id int, v string, lsn {kind}'"));
        }
        assert!(
            !sandbox.history(&format!("t{table}")).contains("old"),
            "{old} {new}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sequence_of_bytes_orders_changes() {
    let mut table = in_memory(TableOptions {
        sequence: Some("lsn".into()),
        ..TableOptions::keyed_by(["id"])
    })
    .await;
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![1, 1]))),
        ("v", Arc::new(StringArray::from(vec!["new", "old"]))),
        (
            "lsn",
            Arc::new(BinaryArray::from_vec(vec![&[0, 0x80], &[0, 0x7F]])),
        ),
    ];
    let changes = RecordBatch::try_from_iter(columns).unwrap();
    table
        .apply(changes, &LoadOptions::at(day(0)))
        .await
        .unwrap();
    assert_eq!(history(&table).await[0][1], "new");
}

#[test]
fn orc_from_a_writer_at_a_fixed_offset_keeps_its_wall_clock() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "snapshot t {PROJECT}/tests/fixtures/zoned.orc --key id"
    ));
    assert!(sandbox.history("t").contains("09:30:00.123456"));
}

#[test]
fn garbled_orc_is_refused_without_a_panic() {
    let sandbox = Sandbox::new();
    let mut bytes = std::fs::read(format!("{PROJECT}/tests/fixtures/zoned.orc")).unwrap();
    let end = bytes.len() - 40;
    bytes[end - 60..end].fill(0xFF);
    sandbox.write("in.orc", bytes);
    let Outcome { status, stderr, .. } = sandbox.run("snapshot t in.orc --key id");
    assert!(
        status == Some(2) && stderr.starts_with("error: in.orc") && stderr.contains("gave up"),
        "{stderr}"
    );
}

#[test]
fn the_limit_on_title_lines_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("100.csv", "A title\n".repeat(100) + "id\n1\n");
    sandbox.write("101.csv", "A title\n".repeat(101) + "id\n1\n");
    sandbox.ok("snapshot t 100.csv --key id");
    sandbox.fails(
        "snapshot u 101.csv --key id",
        2,
        &["101.csv", "limit of 100 title lines"],
    );
}

#[test]
fn julian_dates_in_orc_keep_their_day() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "snapshot t {PROJECT}/tests/fixtures/julian.orc --key id"
    ));
    let rows = sandbox.ok("show t --format csv");
    let days = ["0001-01-01", "1500-03-01", "1582-10-15", "9999-12-31"];
    let counts: Vec<_> = days.iter().map(|day| rows.matches(day).count()).collect();
    assert_eq!(counts, [3; 4], "{rows}");
}

#[test]
fn a_journal_of_release_0_1_orders_new_hexadecimal_changes() {
    let sandbox = Sandbox::new();
    let copy = format!("cp -r {PROJECT}/tests/fixtures/text_journal t");
    assert!(sandbox.shell(&copy).status().unwrap().success());
    sandbox.write(
        "in.csv",
        "id,v,lsn\n1,new,00000200\n2,old,000001e5\n3,old,000001ff\n",
    );
    sandbox.ok("apply t in.csv --at 2024-01-01");
    assert_eq!(sandbox.history("t").matches("new").count(), 3);
}
