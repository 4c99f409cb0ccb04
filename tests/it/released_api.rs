//! Uses every public item of version 0.1 as its callers may. The test is that this file compiles, so
//! it only ever grows.
#![allow(dead_code, reason = "nothing here needs to run")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zipper::arrow::array::RecordBatch;
use zipper::arrow::datatypes::SchemaRef;
use zipper::datafusion::catalog::TableProvider;
use zipper::datafusion::prelude::{DataFrame, SessionContext};
use zipper::object_store::ObjectStore;
use zipper::{
    Engine, Error, ErrorKind, ExportFormat, ExportOptions, ExportReport, Grain, Input, InputFormat,
    LoadOptions, LoadReport, Location, MaxDeletes, Mode, OpenEnd, Progress, ReadOptions, Resources,
    Result, Revision, Status, Table, TableOptions, Time, Verification,
};

macro_rules! implement {
    ($($($kind:ty),+ => [$($bound:tt)+];)+) => {$({
        fn check<T: Send + Sync + 'static + $($bound)+>() {}
        $(check::<$kind>();)+
    })+};
}

macro_rules! fields {
    ($($kind:ty { $($field:ident: $value:ty),+ $(,)? })+) => {$(
        let _ = |all: &mut $kind| { $(let _: &mut $value = &mut all.$field;)+ };
    )+};
}

fn traits() {
    implement! {
        Table, Location => [Clone + Debug];
        Input => [Clone + From<DataFrame> + From<RecordBatch> + From<Vec<RecordBatch>>];
        Resources => [Clone + Default];
        TableOptions, LoadOptions, ReadOptions, ExportOptions => [Clone + Debug + Default];
        LoadReport, Revision, ExportReport, Status, Verification => [Clone + Debug + Default + Eq];
        Engine, ErrorKind, ExportFormat, Grain, InputFormat, Mode, OpenEnd, Time => [Copy + Debug + Eq];
        MaxDeletes => [Copy + Debug + PartialEq];
        ExportFormat => [Default];
        Grain, OpenEnd => [Default + Hash];
        Engine, Grain, InputFormat, MaxDeletes, OpenEnd, Time => [FromStr<Err = Error>];
        Error, ErrorKind, Grain, InputFormat, OpenEnd, ReadOptions => [Serialize + DeserializeOwned];
        Time => [From<NaiveDate> + From<NaiveDateTime> + From<DateTime<Utc>> + From<DateTime<FixedOffset>>];
        Location => [Display + From<&'static str> + From<String> + From<&'static Path> + From<PathBuf>];
        Error => [std::error::Error + From<serde_json::Error> + From<parquet::errors::ParquetError>];
        Error => [From<zipper::arrow::error::ArrowError> + From<zipper::datafusion::error::DataFusionError>];
        zipper::datafusion::error::DataFusionError => [From<Error>];
    }
}

fn fields() {
    fields! {
        TableOptions {
            key: Vec<String>, time: Option<String>, sequence: Option<String>, ignore: Vec<String>,
            columns: Option<String>, grain: Option<Grain>, timezone: Option<String>,
            start_column: Option<String>, end_column: Option<String>, open_end: Option<OpenEnd>,
            end_inclusive: Option<bool>,
        }
        LoadOptions {
            at: Option<Time>, set: Vec<(String, String)>, filter: Option<String>,
            deleted_when: Option<String>, exclude: Vec<String>, max_deletes: Option<MaxDeletes>,
            allow_future: bool, replace: bool, replace_several: bool, evolve: bool, repair: bool,
            dry_run: bool, retain: Option<Duration>,
        }
        ReadOptions {
            format: Option<InputFormat>, delimiter: Option<u8>, no_header: bool, null: Option<String>,
            encoding: Option<String>, date_format: Option<String>, decimal_comma: bool,
            thousands: Option<char>, source_table: Option<String>,
        }
        ExportOptions {
            format: ExportFormat, at: Option<Time>, versions: bool, span_format: Option<String>,
            null: Option<String>, for_spreadsheet: bool, overwrite: bool,
        }
        Resources {
            memory: Option<u64>, threads: Option<usize>, file_rows: Option<usize>,
            progress: Option<Progress>,
        }
        LoadReport {
            load: u64, skipped: bool, inserted: u64, updated: u64, deleted: u64, unchanged: u64,
            late: u64, replaced: Vec<u64>, notes: Vec<String>,
        }
        Revision { loads: Vec<u64>, added: u64, removed: u64, changed: u64, notes: Vec<String> }
        ExportReport { rows: u64, files: u64, notes: Vec<String> }
        Verification { faults: Vec<String>, notes: Vec<String> }
        Status {
            settings: Vec<(&'static str, Option<String>)>, period: Option<(NaiveDate, NaiveDate)>,
            loads: u64, keys: u64, open_keys: u64, versions: u64, files: u64, bytes: u64,
            latest_copy_bytes: u64, daily_copies_bytes: u64,
            changes_per_day: std::collections::BTreeMap<NaiveDate, u64>,
        }
    }
}

fn variants(day: NaiveDate) {
    use InputFormat::{Canal, Csv, Debezium, Hive, Jsonl, Maxwell, Mysql, Orc, Parquet, Tsv};
    let _ = [
        Parquet, Csv, Tsv, Jsonl, Orc, Hive, Mysql, Debezium, Canal, Maxwell,
    ];
    let _ = [
        ExportFormat::Parquet,
        ExportFormat::Csv,
        ExportFormat::Jsonl,
        ExportFormat::Hive,
    ];
    let _ = [
        ErrorKind::Refused,
        ErrorKind::Conflict,
        ErrorKind::Damaged,
        ErrorKind::Failed,
    ];
    let _ = [Engine::Hive, Engine::Spark, Engine::DuckDb];
    let _ = [Grain::Day, Grain::Timestamp];
    let _ = [OpenEnd::Date(day), OpenEnd::Null];
    let _ = [MaxDeletes::Rows(1_u64), MaxDeletes::Percent(1_f64)];
    let _ = [
        Mode::Write,
        Mode::WriteRetaining(Duration::ZERO),
        Mode::DryRun,
    ];
}

/// A caller may spawn any of the futures.
async fn sent<T>(future: impl Future<Output = Result<T>> + Send) -> Result<T, Error> {
    future.await
}

async fn functions(store: Arc<dyn ObjectStore>, day: NaiveDate, rows: RecordBatch) -> Result<()> {
    let _: ErrorKind = Error::new(ErrorKind::Refused, "why").kind();
    let _: Progress = Arc::new(|_: &str, _: usize, _: usize| {});
    #[cfg(feature = "cluster")]
    let _: Resources = Resources::default().on_cluster("host:1");
    let files = || Input::files(["a.csv"], ReadOptions::default());
    let _: Vec<(Time, Input)> = sent(files().by_date()).await?;

    let keyed = || TableOptions::keyed_by(["id"]);
    let _: Table = sent(Table::open(Location::in_store(store, "memory://a/b"))).await?;
    let _: Table = sent(Table::create("t", keyed())).await?;
    let table: Table = sent(Table::open_or_create("t", keyed())).await?;
    let mut table: Table = table.with_resources(Resources::default());
    let _: (bool, SchemaRef, &[String]) = (table.exists(), table.schema()?, table.key());
    let () = sent(table.refresh()).await?;

    let options: LoadOptions = LoadOptions::at(day);
    let _: LoadReport = sent(table.snapshot(files(), &options)).await?;
    let _: LoadReport = sent(table.apply(rows.clone(), &options)).await?;
    let _: LoadReport = sent(table.import(rows.clone(), &options)).await?;
    let _: Revision = sent(table.undo(1_u64, Mode::Write)).await?;
    let _: Revision = sent(table.rollback(day, Mode::Write)).await?;
    let _: Revision = sent(table.erase(rows.clone(), Mode::Write)).await?;
    let _: Revision = sent(table.expire(day, Mode::Write)).await?;
    let _: Revision = sent(table.compact(Mode::Write)).await?;

    let time = Some(Time::from(day));
    let _: DataFrame = sent(table.as_of(day)).await?;
    let _: DataFrame = sent(table.versions(time, None)).await?;
    let _: DataFrame = sent(table.changes(day, day)).await?;
    let _: DataFrame = sent(table.diff(day, day)).await?;
    let _: RecordBatch = sent(table.history_of(rows.clone(), None, time)).await?;
    let _: RecordBatch = table.log()?;
    let _: String = table.ddl(Engine::Hive)?;
    let _: Status = sent(table.status()).await?;
    let _: Verification = sent(table.verify()).await?;
    let _: Verification = sent(table.verify_against(rows, &options)).await?;
    let _: ExportReport = sent(table.export("out", &ExportOptions::default())).await?;

    let context = SessionContext::new();
    let _: Arc<dyn TableProvider> = sent(table.provider()).await?;
    let () = sent(table.register(&context, "t")).await?;
    let _: DataFrame = sent(zipper::sql(&context, "SELECT 1")).await?;
    Ok(())
}
