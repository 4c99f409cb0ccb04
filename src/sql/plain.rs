//! Plain Parquet, CSV and JSON Lines files as tables beside the zipper ones, read by DataFusion itself.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaDataReader};
use tokio::runtime::Handle;

use super::fitting;
use crate::error::{Error, Result, refusal, refuse};
use crate::input::guess::Guess;
use crate::input::{ReadOptions, files};
use crate::model::types::Type;
use crate::storage::location::{Location, Root};

const SAMPLED_ROWS: usize = 100_000;
const HEAD_BYTES: u64 = 256 << 10;

pub(crate) async fn provider(
    context: &SessionContext,
    path: &str,
) -> Result<Arc<dyn TableProvider>> {
    let (location, runtime) = (Location::from(path), Handle::current());
    if let Root::Remote { store, bucket, .. } = location.resolve()? {
        context.register_object_store(
            &bucket
                .parse()
                .map_err(|error| refusal!("{path}: {error}"))?,
            store,
        );
    }
    let found = tokio::task::spawn_blocking(move || files::find(&[location], &runtime));
    let files = found
        .await
        .map_err(|error| Error::failed("cannot list the inputs", error))??;
    if files[0].is_of_delta_table() {
        refuse!("{path} is a Delta table, which a load reads, but a query does not");
    }
    let url = |file: &files::InputFile| {
        let address = file.address.as_ref().ok_or_else(|| {
            refusal!(
                "a query cannot read a table from a pipe; save {} to a file",
                file.name
            )
        })?;
        let url = url::Url::from_file_path(address)
            .or_else(|()| address.parse())
            .map_err(|error| refusal!("{address}: {error}"))?;
        Ok(ListingTableUrl::try_new(url, None)?)
    };
    let urls = files.iter().map(url).collect::<Result<Vec<_>>>()?;

    let name = files[0].name.to_lowercase();
    let (name, packing) = match name.rsplit_once('.') {
        Some((name, "gz")) => (name, FileCompressionType::GZIP),
        Some((name, "zst")) => (name, FileCompressionType::ZSTD),
        _ => (name.as_str(), FileCompressionType::UNCOMPRESSED),
    };
    let head = files[0]
        .open()?
        .read_one(0..files[0].bytes.min(HEAD_BYTES))
        .await
        .map_err(|error| files[0].unreadable(error))?;
    let row_bytes = match head.starts_with(b"PAR1") {
        true => parquet_row_bytes(&files[0]).await.unwrap_or(0),
        false if packing.is_compressed() => 0,
        false => head.len() / (memchr::memchr_iter(b'\n', &head).count() + 1),
    };
    fitting::fit_batches(&mut context.state_ref().write(), row_bytes);
    let header = head
        .split(|byte| *byte == b'\n')
        .next()
        .filter(|_| !packing.is_compressed())
        .unwrap_or_default();
    let by_name = if name.ends_with(".tsv") { b'\t' } else { b',' };
    let delimiter = [b'|', b'\t', b';', by_name]
        .into_iter()
        .max_by_key(|delimiter| memchr::memchr_iter(*delimiter, header).count())
        .unwrap_or(by_name);
    let csv = CsvFormat::default()
        .with_has_header(true)
        .with_delimiter(delimiter)
        .with_newlines_in_values(true)
        .with_file_compression_type(packing);
    let (format, is_csv): (Arc<dyn FileFormat>, _) = match name.rsplit('.').next() {
        _ if head.starts_with(b"PAR1") => {
            // In nanoseconds an INT96 of 9999-12-31 would wrap round.
            let parquet = ParquetFormat::default().with_coerce_int96(Some("us".into()));
            (Arc::new(parquet), false)
        }
        Some("json" | "jsonl" | "ndjson") => (
            Arc::new(JsonFormat::default().with_file_compression_type(packing)),
            false,
        ),
        Some("orc") => refuse!("{path}: a query reads Parquet, CSV and JSON Lines, but not ORC"),
        _ => (Arc::new(csv.with_schema_infer_max_rec(SAMPLED_ROWS)), true),
    };
    let config = ListingTableConfig::new_with_multi_paths(urls)
        .with_listing_options(ListingOptions::new(format).with_file_extension(""));
    let config = config
        .infer_schema(&context.state())
        .await
        .map_err(|error| Error::from(error).within(path))?;
    Ok(Arc::new(ListingTable::try_new(if is_csv {
        with_exact_types(context, config).await?
    } else {
        config
    })?))
}

/// A row's mean size. What is wrong with the file is for its reader to say.
async fn parquet_row_bytes(file: &files::InputFile) -> Option<usize> {
    let source = file.open().ok()?;
    let end = file.bytes.checked_sub(FOOTER_SIZE as u64)?;
    let tail = source.read_one(end..file.bytes).await.ok()?;
    let length = FooterTail::try_from(&tail[..]).ok()?.metadata_length();
    let footer = source
        .read_one(end.checked_sub(length as u64)?..end)
        .await
        .ok()?;
    let footer = ParquetMetaDataReader::decode_metadata(&footer).ok()?;
    let group = footer.row_groups().first()?;
    let chunks = group.columns().iter();
    let bytes = chunks.map(|chunk| {
        chunk
            .unencoded_byte_array_data_bytes()
            .unwrap_or(chunk.uncompressed_size())
    });
    bytes
        .fold(0, i64::saturating_add)
        .checked_div(group.num_rows())?
        .try_into()
        .ok()
}

/// DataFusion reads `007` as 7 and drops the offset of a time, and then a join with a zipper table goes wrong.
async fn with_exact_types(
    context: &SessionContext,
    config: ListingTableConfig,
) -> Result<ListingTableConfig> {
    let inferred = config
        .file_schema
        .clone()
        .ok_or_else(|| Error::bug("a schema was not inferred"))?;
    let texts = Schema::new(
        inferred
            .fields()
            .iter()
            .map(|field| Field::new(field.name().trim(), DataType::Utf8, true))
            .collect::<Vec<_>>(),
    );
    let sample = ListingTable::try_new(config.clone().with_schema(texts.into()))?;
    let sample = context
        .read_table(Arc::new(sample))?
        .limit(0, Some(SAMPLED_ROWS))?;
    let mut batches = sample.execute_stream().await?;
    let mut guesses: Vec<_> = inferred.fields().iter().map(|_| Guess::default()).collect();
    while let Some(batch) = batches.try_next().await? {
        for (guess, texts) in guesses.iter_mut().zip(batch.columns()) {
            guess.observe_texts(
                arrow::array::AsArray::as_string(texts),
                &ReadOptions::default(),
            );
        }
    }
    let field = |(column, field): (usize, &Arc<Field>)| {
        let guess = &guesses[column];
        let kind = match (field.data_type(), guess.kind()) {
            (DataType::Int64, Type::String) | (DataType::Null, _) => DataType::Utf8,
            (DataType::Timestamp(..), Type::TimestampTz) => Type::TimestampTz.to_arrow("UTC"),
            (DataType::Timestamp(..), _) => Type::Timestamp.to_arrow("UTC"),
            (other, _) => other.clone(),
        };
        Field::new(field.name().trim(), kind, true)
    };
    Ok(config.with_schema(
        Schema::new(
            inferred
                .fields()
                .iter()
                .enumerate()
                .map(field)
                .collect::<Vec<_>>(),
        )
        .into(),
    ))
}
