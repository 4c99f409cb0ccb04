//! A table's stored history as a DataFusion table.
//!
//! Files are pruned here by time and key. Row groups and pages are pruned by DataFusion's own Parquet
//! scan, which gets its bytes through [`DataFile`] and so never decodes a damaged one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as PlanResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::path::Path;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ParquetMetaData;

use super::pruning;
use crate::error::{Error, Result};
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::storage::location::Root;
use crate::storage::{Source, Storage, key};
use crate::store::commit::state::State;
use crate::store::file::data_file::DataFile;
use crate::store::file::entry::FileEntry;
use crate::store::names::Area;

#[derive(Clone)]
pub(crate) struct History {
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub files: Arc<[FileEntry]>,
    /// Set by `expire`.
    pub earliest: Option<Tick>,
    /// Local files held open, so that a load may delete them under a running query.
    pub pinned: Arc<HashMap<String, Source>>,
}

impl History {
    /// Also says whether every file that it tried to hold open was there.
    pub(crate) fn new(storage: Arc<Storage>, state: &State) -> Result<(Self, bool)> {
        let room = rlimit::Resource::NOFILE
            .get_soft()
            .map_or(0, |limit| limit as usize / 4);
        // Live files first: every load replaces them.
        let files: Arc<[_]> = state
            .files_in(Area::Live)
            .chain(state.files_in(Area::Ended))
            .cloned()
            .collect();
        let to_pin = if matches!(storage.root, Root::Local(_)) {
            files.len().min(room)
        } else {
            0
        };
        let pinned: HashMap<_, _> = files[..to_pin]
            .iter()
            .filter_map(|file| Some((file.name.clone(), storage.open(&file.name).ok()?)))
            .collect();
        let is_whole = pinned.len() == to_pin;
        Ok((
            Self {
                storage,
                layout: Layout::new(&state.settings)?,
                files,
                earliest: state.ledger.earliest,
                pinned: pinned.into(),
            },
            is_whole,
        ))
    }

    /// The store's URL and the table's prefix in it, as DataFusion names files.
    fn address(&self, session: &dyn Session) -> Result<(ObjectStoreUrl, Path)> {
        match &self.storage.root {
            Root::Local(_) => {
                let prefix = Path::from_absolute_path(self.storage.absolute("")?)
                    .map_err(|error| self.storage.cannot("open", "", error))?;
                Ok((ObjectStoreUrl::local_filesystem(), prefix))
            }
            Root::Remote {
                store,
                bucket,
                prefix,
            } => {
                let url = ObjectStoreUrl::parse(bucket)?;
                if session.runtime_env().object_store(&url).is_err() {
                    session
                        .runtime_env()
                        .register_object_store(url.as_ref(), store.clone());
                }
                Ok((url, prefix.clone()))
            }
        }
    }
}

impl std::fmt::Debug for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "History({})", self.storage.show(""))
    }
}

#[async_trait]
impl TableProvider for History {
    fn schema(&self) -> SchemaRef {
        self.layout.history.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let unqualified = filters
            .iter()
            .cloned()
            .map(datafusion::logical_expr::expr_rewriter::unnormalize_col);
        let predicate = conjunction(unqualified)
            .map(|filter| {
                session.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?)
            })
            .transpose()?;
        let mut files = pruning::files(&self.layout, &self.files, predicate)?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(
                datafusion::common::project_schema(&schema, projection)?,
            )));
        }
        let (url, prefix) = self.address(session)?;
        // Largest first, each to the partition that has least so far.
        files.sort_by_key(|file| std::cmp::Reverse(file.rows));
        let mut groups =
            vec![(0, Vec::new()); session.config().target_partitions().clamp(1, files.len())];
        let table = Arc::new(self.clone());
        for file in &files {
            // By this a cluster's planner knows the scan for a table's.
            let mut part = PartitionedFile::new("", file.bytes).with_extension(table.clone());
            part.object_meta.location = key(&prefix, &file.name);
            if let Some((rows, group)) = groups.iter_mut().min_by_key(|(rows, _)| *rows) {
                *rows += file.rows;
                group.push(part);
            }
        }
        let total = |pick: fn(&FileEntry) -> u64| {
            Precision::Inexact(files.iter().map(|file| pick(file)).sum::<u64>() as usize)
        };
        let statistics = Statistics {
            num_rows: total(|file| file.rows),
            total_byte_size: total(|file| file.arrow_bytes),
            ..Statistics::new_unknown(&schema)
        };
        let source = ParquetSource::new(schema).with_parquet_file_reader_factory(table);
        let config = FileScanConfigBuilder::new(url, Arc::new(source))
            .with_file_groups(
                groups
                    .into_iter()
                    .map(|(_, files)| FileGroup::new(files))
                    .collect(),
            )
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

impl ParquetFileReaderFactory for History {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> PlanResult<Box<dyn AsyncFileReader + Send>> {
        let entry = self
            .files
            .iter()
            .find(|entry| file.object_meta.location.as_ref().ends_with(&entry.name));
        let entry = entry
            .ok_or_else(|| Error::bug("a scanned file has no entry"))?
            .clone();
        Ok(Box::new(CheckedReader {
            pinned: self.pinned.get(&entry.name).cloned(),
            storage: self.storage.clone(),
            entry,
            file: None,
        }))
    }
}

struct CheckedReader {
    storage: Arc<Storage>,
    entry: FileEntry,
    pinned: Option<Source>,
    file: Option<DataFile>,
}

impl CheckedReader {
    async fn file(&mut self) -> ParquetResult<&DataFile> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let source = self
                    .pinned
                    .clone()
                    .map_or_else(|| self.storage.open(&self.entry.name), Ok);
                DataFile::open(source, &self.entry, self.storage.show(&self.entry.name))
                    .await
                    .map_err(external)?
            }
        };
        Ok(self.file.insert(file))
    }
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(error.into())
}

impl AsyncFileReader for CheckedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.get_byte_ranges(vec![range])
            .map(|read| Ok(read?.pop().unwrap_or_default()))
            .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.file().await?.bytes(&ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move { Ok(self.file().await?.metadata().clone()) }.boxed()
    }
}
