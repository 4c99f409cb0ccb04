//! Takes staged rows up again by key range, and puts their keys in order.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take_record_batch;

use super::batches;
use super::task::Origin;
use crate::error::Result;
use crate::load::stage::fields;
use crate::load::stage::runs::run_keys;
use crate::load::stage::task::SortedRun;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::store::ranges::Bounds;
use crate::store::workspace::Workspace;

/// The rows of a run that lie in a range.
pub(super) fn fetch(
    workspace: &Workspace,
    layout: &Layout,
    bounds: &Bounds,
    run: &SortedRun,
) -> Result<(RecordBatch, Origin)> {
    let batch = run.block.fetch(&workspace.storage)?;
    let keys = layout.codec.keys(&run_keys(layout, &batch, run.is_slim))?;
    let within = bounds.rows_of(&keys);
    let batch = if within.len() * 2 < batch.num_rows() {
        // A slice would keep the whole run in memory.
        let rows = UInt32Array::from_iter_values(within.start as u32..within.end as u32);
        take_record_batch(&batch, &rows)?
    } else {
        batch.slice(within.start, within.len())
    };
    let origin = Origin {
        input: run.input,
        is_slim: run.is_slim,
    };
    Ok((batch, origin))
}

/// The keys, the added columns and the places of staged rows: by key, and then in input order.
pub(super) fn sorted(
    layout: &Layout,
    kind: Kind,
    staged: &[RecordBatch],
    origins: &[Origin],
) -> Result<RecordBatch> {
    let added = fields::added(layout, kind);
    let schema = fields::keyed_schema(layout, added);
    let narrow = |(batch, origin): (&RecordBatch, &Origin)| {
        let mut columns = run_keys(layout, batch, origin.is_slim);
        columns.extend_from_slice(&batch.columns()[batch.num_columns() - added.len()..]);
        RecordBatch::try_new(schema.clone(), columns)
    };
    let narrow: Result<Vec<_>, _> = staged.iter().zip(origins).map(narrow).collect();
    let (sorted, places) = batches::in_key_order(layout, schema, &narrow?)?;
    // Collected into a `Vec`, they stay in the memory that they have.
    let places: Vec<_> = places.into_iter().map(batches::pack).collect();
    let mut columns = sorted.columns().to_vec();
    columns.push(Arc::new(UInt64Array::from(places)));
    let schema = batches::sorted_schema(layout, kind);
    Ok(RecordBatch::try_new(schema, columns)?)
}
