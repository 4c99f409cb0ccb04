//! What is left of the join for a snapshot whose table has no versions: every row is new.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::batches::{self, BareFacts};
use super::snapshot_join::Compared;
use crate::error::Result;
use crate::load::fields;
use crate::model::clock::Tick;
use crate::model::layout::Layout;
use crate::plan::{Batches, Keyed, Operator, Task};

/// It takes a snapshot's distinct rows, and gives joined facts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unmatched {
    pub layout: Layout,
    pub at: Tick,
}

impl Operator for Unmatched {
    const NAME: &'static str = "UnmatchedExec";

    fn schema(&self) -> SchemaRef {
        batches::joined_schema(&self.layout)
    }

    fn gives(&self) -> Keyed {
        batches::keyed(&self.layout).in_ranges().sorted()
    }

    fn needs(&self, _: usize) -> Keyed {
        batches::keyed(&self.layout).sorted()
    }

    fn execute(self: Arc<Self>, task: Task) -> Result<Batches> {
        let rows = task.input(0)?;
        Ok(rows.map(move |rows| self.facts(&task, &rows?)).boxed())
    }
}

impl Unmatched {
    fn facts(&self, task: &Task, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut compared = Compared::default();
        compared.counts.inserted = rows.num_rows() as u64;
        task.report(compared);
        let facts = BareFacts {
            keys: fields::keys(&self.layout, rows),
            ticks: Int64Array::from_value(self.at, rows.num_rows()),
            times: None,
            deleted: BooleanBuffer::new_unset(rows.num_rows()).into(),
            rows: Some(rows),
        };
        batches::joined(&self.layout, &facts.into_batch(&self.layout)?, Vec::new())
    }
}
