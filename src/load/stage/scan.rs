//! The operator that reads one piece of the input.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use serde::{Deserialize, Serialize};

use super::task::PieceTask;
use crate::error::Result;
use crate::input::raw::{Events, RawColumn};
use crate::load::plan::{Call, Emit, Operator};

/// The files of one load may differ in their columns, so each batch has its own file's schema.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InputScan {
    pub(super) inputs: String,
    pub(super) pieces: usize,
}

impl Operator for InputScan {
    const NAME: &'static str = "InputScan";
    type Task = PieceTask;

    fn details(&self) -> String {
        format!("{}, partitions={}", self.inputs, self.pieces)
    }

    fn run(&self, call: &Call<'_, PieceTask>, emit: Emit<'_>) -> Result<()> {
        let PieceTask { reader, piece, .. } = call.task;
        let field = |(column, values): (&RawColumn, &ArrayRef)| {
            Field::new(&column.name, values.data_type().clone(), true)
        };
        let context = &call.workspace.context;
        reader.read(context, piece, &mut |mut raw| {
            if let Some(origin) = raw.events.as_ref().and_then(Events::least_origin) {
                let mut report = call.report();
                report.log_origin = report.log_origin.into_iter().chain([origin]).min();
            }
            let columns = std::mem::take(&mut raw.columns);
            let fields: Vec<_> = reader.columns.iter().zip(&columns).map(field).collect();
            let rows = RecordBatchOptions::new().with_row_count(Some(raw.rows()));
            let schema = Schema::new(fields).into();
            call.shared().provenance = Some(raw);
            emit(RecordBatch::try_new_with_options(schema, columns, &rows)?)?;
            if call.shared().has_enough {
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        call.report().notes = reader.notes();
        Ok(())
    }
}
