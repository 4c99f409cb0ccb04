//! Mangled input is loaded or refused. A panic would come back as another kind of error, or end the test.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use zipper::{
    ErrorKind, Input, InputFormat, LoadOptions, Location, ReadOptions, Result, Table, TableOptions,
    Time,
};

use crate::rounds;
use crate::support::rows::{self, day};

const COLUMNS: &str = "`id` bigint NOT NULL COMMENT 'it''s the key', v varchar(9), n decimal(8, 2), t timestamp, \
                       l array<struct<a:int,b:map<string,date>>>, PRIMARY KEY (`id`)";
const SAMPLES: &[(InputFormat, &str)] = &[
    (
        InputFormat::Csv,
        "\u{FEFF}Title\r\nid,v,n,t,l\r\n1,\"a,\"\"b\",1.50,2024/4/7 9:30,[]\r\n2,北京,-1e2,2024年4月7日,\r\n",
    ),
    (
        InputFormat::Hive,
        "1\x01a\x011.50\x012024-04-07 09:30:00.5\x011\x03k\x052024-04-07\x02\\N\n2\x01\x01\\N\x0120240407\x01\\N\n",
    ),
    (
        InputFormat::Mysql,
        "1\ta\\\nb\\t\t1.50\t2024-04-07 09:30:00\t\\N\n",
    ),
    (
        InputFormat::Jsonl,
        r#"{"id":1,"v":"\u00e9","n":1.5,"t":"2024-04-07T09:30:00","l":[{"a":1,"b":{"k":"2024-04-07"}}]}"#,
    ),
    (
        InputFormat::Debezium,
        r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"id","type":"int64"},{"field":"t","type":"int64","name":"io.debezium.time.MicroTimestamp"},{"field":"v","type":"int64","name":"io.debezium.time.MicroTime"},{"field":"n","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2","connect.decimal.precision":"8"}}]}]},"payload":{"op":"u","before":{"id":2},"after":{"id":1,"v":5,"n":"AJY=","t":1712482200000000,"l":null},"source":{"ts_ms":1712482200000,"file":"b.02","pos":4,"lsn":7}}}"#,
    ),
    (
        InputFormat::Canal,
        r#"{"type":"UPDATE","isDdl":false,"es":1712482200000,"mysqlType":{"id":"int(11) unsigned","n":"decimal(8,2)"},"data":[{"id":"1","v":"a","n":"1.5","t":null,"l":null}],"old":[{"id":"2"}]}"#,
    ),
    (
        InputFormat::Maxwell,
        r#"{"type":"update","ts":1712482200,"position":"b.02:4","data":{"id":1,"v":"a","n":1.5,"t":null,"l":null},"old":{"id":2}}"#,
    ),
];
const SPLINTERS: &[&str] = &[
    "\"",
    "'",
    "`",
    "\\",
    ",",
    "\n",
    "\r",
    "\t",
    "\x01",
    "\x03",
    "\0",
    "-",
    "+",
    ".",
    ":",
    "/",
    "(",
    ")",
    "<",
    ">",
    "[",
    "]",
    "{",
    "}",
    " ",
    "0",
    "年",
    "İ",
    "e400",
    "e-400",
    "null",
    "99",
    "255",
    "2147483647",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999999999999999999999999",
];

fn mangled(sample: &str, random: &mut StdRng) -> Vec<u8> {
    let mut bytes = sample.as_bytes().to_vec();
    for _ in 0..random.random_range(1..4) {
        let start = random.random_range(0..=bytes.len());
        let digits = bytes[start..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let length = *[0, 1, digits, random.random_range(0..12)]
            .choose(random)
            .unwrap();
        let range = start..bytes.len().min(start + length);
        let insert = match random.random_range(0..8) {
            0 => vec![],
            1 => vec![random.random()],
            2 => bytes[range.clone()].repeat(random.random_range(2..50)),
            _ => SPLINTERS.choose(random).unwrap().as_bytes().to_vec(),
        };
        bytes.splice(range, insert);
    }
    bytes
}

#[track_caller]
fn assert_done_or_refused<T>(result: Result<T>, seed: u64, input: &[u8]) {
    if let Err(error) = result {
        assert_eq!(
            error.kind(),
            ErrorKind::Refused,
            "seed {seed}: {error}\n{}",
            input.escape_ascii()
        );
    }
}

fn declared(columns: &str) -> TableOptions {
    let mut options = TableOptions::keyed_by(["id"]);
    options.columns = Some(columns.into());
    options
}

async fn load(format: InputFormat, bytes: &[u8], options: TableOptions) -> Result<u64> {
    let (store, mut read) = (Arc::new(InMemory::new()), ReadOptions::default());
    store
        .put(&"input".into(), bytes.to_vec().into())
        .await
        .unwrap();
    read.format = Some(format);
    let input = Input::files([Location::in_store(store, "memory://tests/input")], read);
    Ok(rows::in_memory(options)
        .await
        .apply(input, &LoadOptions::at(day(200)))
        .await?
        .inserted)
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_never_panic() {
    for (format, sample) in SAMPLES {
        assert!(
            load(*format, sample.as_bytes(), declared(COLUMNS))
                .await
                .unwrap()
                > 0,
            "{format:?}"
        );
        for (seed, mut random) in rounds(150) {
            let options = if seed % 2 == 0 {
                declared(COLUMNS)
            } else {
                TableOptions::keyed_by(["id"])
            };
            let bytes = mangled(sample, &mut random);
            assert_done_or_refused(load(*format, &bytes, options).await, seed, &bytes);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn column_lists_and_times_never_panic() {
    for (seed, mut random) in rounds(2000) {
        let mut text = |sample| String::from_utf8_lossy(&mangled(sample, &mut random)).into_owned();
        for time in [
            "2024-04-07T09:30:00.123456+08:00",
            "2024年4月7日 9:30",
            "20240407093000",
        ]
        .map(&mut text)
        {
            assert_done_or_refused(time.parse::<Time>(), seed, time.as_bytes());
        }
        let (columns, location) = (
            text(COLUMNS),
            Location::in_store(Arc::new(InMemory::new()), "memory://tests/t"),
        );
        assert_done_or_refused(
            Table::open_or_create(location, declared(&columns)).await,
            seed,
            columns.as_bytes(),
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn temporal_sql_never_panics() {
    let (table, context) = (
        rows::in_memory(declared(COLUMNS)).await,
        SessionContext::new(),
    );
    table.register(&context, "t").await.unwrap();
    let sample = "SELECT m.v FROM diff(t, '2024-01-01', now()) o LEFT JOIN t FOR SYSTEM_TIME AS OF o.t AS m ON m.id = o.id";
    zipper::sql(&context, sample).await.unwrap();
    for (seed, mut random) in rounds(300) {
        let query = mangled(sample, &mut random);
        assert_done_or_refused(
            zipper::sql(&context, &String::from_utf8_lossy(&query)).await,
            seed,
            &query,
        );
    }
}
