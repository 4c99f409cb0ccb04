//! How a scan of a table travels.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as PlanResult;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::expressions::{Packer, SentExpr, Unpacker};
use crate::error::Error;
use crate::model::layout::Layout;
use crate::sql::scan::reader::{FileNote, ScanRequest};
use crate::sql::scan::source::VersionSource;
use crate::sql::scan::validity::Validity;
use crate::storage::Storage;

#[derive(Serialize, Deserialize)]
pub(super) struct SentScan {
    address: String,
    layout: Layout,
    validity: Validity,
    predicate: Option<SentExpr>,
    /// The place and the new name of each column.
    columns: Vec<(usize, String)>,
    groups: Vec<Vec<SentPiece>>,
    limit: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct SentPiece {
    file: FileNote,
    bytes: (u64, u64),
}

impl SentScan {
    /// `None` for any other operator.
    pub(super) fn of(plan: &dyn ExecutionPlan, packer: Packer<'_>) -> PlanResult<Option<Self>> {
        let scan = plan.downcast_ref::<DataSourceExec>();
        let Some((config, source)) =
            scan.and_then(|s| s.downcast_to_file_source::<VersionSource>())
        else {
            return Ok(None);
        };
        let piece = |piece: &PartitionedFile| {
            Some(SentPiece {
                file: piece.extension::<FileNote>()?.clone(),
                bytes: piece.range(),
            })
        };
        let groups = config.file_groups.iter();
        let groups: Option<_> = groups
            .map(|group| group.iter().map(piece).collect())
            .collect();
        let places = source.columns();
        let names = source.projection.iter().map(|column| column.alias.clone());
        let request = &source.request;
        Ok(Some(Self {
            address: request.storage.absolute("")?,
            layout: request.layout.clone(),
            validity: request.validity,
            predicate: request
                .predicate
                .as_ref()
                .map(|p| packer.pack(p))
                .transpose()?,
            columns: places.into_iter().zip(names).collect(),
            groups: groups.ok_or_else(|| Error::bug("a scanned file has no entry"))?,
            limit: config.limit,
        }))
    }

    pub(super) fn open(self, unpacker: Unpacker<'_>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let schema = self.layout.history.clone();
        let request = ScanRequest {
            storage: Storage::new(&self.address.into(), Handle::current())?.into(),
            layout: self.layout,
            pinned: Arc::default(),
            validity: self.validity,
            predicate: self
                .predicate
                .map(|p| unpacker.unpack(&p, &schema))
                .transpose()?,
        };
        let columns = self.columns.into_iter().map(|(place, name)| {
            let column = Column::new(schema.field(place).name(), place);
            ProjectionExpr::new(Arc::new(column), name)
        });
        let piece =
            |SentPiece { file, bytes }| file.into_file().with_range(bytes.0 as i64, bytes.1 as i64);
        let groups = self.groups.into_iter();
        let groups = groups.map(|group| group.into_iter().map(piece).collect());
        Ok(VersionSource::new(request, ProjectionExprs::new(columns))
            .over(groups.collect(), self.limit))
    }
}
