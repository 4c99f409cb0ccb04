//! Reads the input, a partition for each piece of it, and gives its rows the table's types.
//!
//! The files of one load may differ in their columns and types, and a refusal must name its line.
//! So there is no one schema, and no plan, until [`Stage`] has done its work.

use std::ops::ControlFlow;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::convert::Stage;
use super::report::PieceReport;
use crate::error::{ErrorKind, Result};
use crate::input::raw::{Events, Piece};
use crate::input::reader::Reader;
use crate::input::recipe::{ColumnProfiles, Evaluator};
use crate::plan::{Emit, Source, Task};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InputPiece {
    /// The input's place among the load's.
    pub input: usize,
    pub reader: Reader,
    pub piece: Piece,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct InputScan {
    /// The inputs in a few words.
    pub(super) inputs: String,
    pub(super) stage: Stage,
}

impl Source for InputScan {
    const NAME: &'static str = "input";
    type Share = InputPiece;

    fn details(&self) -> String {
        let columns = self.stage.layout.settings.columns.iter();
        let columns: Vec<_> = columns.map(|c| format!("{} {}", c.name, c.kind)).collect();
        format!(" {} as [{}]", self.inputs, columns.join(", "))
    }

    fn schema(&self) -> SchemaRef {
        self.stage.schema()
    }

    fn read(&self, share: &InputPiece, task: &Task, emit: Emit<'_>) -> Result<()> {
        let (stage, reader) = (&self.stage, &share.reader);
        let settings = &stage.layout.settings;
        let mut evaluator = Evaluator {
            recipe: &stage.recipe,
            reader,
            settings,
            known: &stage.read,
            seen: ColumnProfiles::default(),
            names: stage.recipe.names(reader),
            plans: Default::default(),
        };
        let names = settings.current_names(evaluator.names.clone(), &stage.recipe.excluded);
        let mut report = PieceReport::default();
        if stage.is_open && reader.columns.iter().any(|column| column.guess.is_some()) {
            stage.observe(reader, &names, None, &mut report.stored);
        }
        let (context, mut scope) = (&task.workspace()?.context, None);
        reader.read(context, &share.piece, &mut |raw| {
            context.check_cancelled()?;
            let origin = raw.events.as_ref().and_then(Events::least_origin);
            report.log_origin = report.log_origin.into_iter().chain(origin).min();
            match stage.stage(raw, &names, &mut evaluator, &mut scope, &mut report) {
                Ok(Some(batch)) if report.refusal.is_none() => emit(batch)?,
                Ok(_) => {}
                // Later rows may call for other types, under which this is no fault.
                Err(error) if error.kind() == ErrorKind::Refused && stage.is_guessing() => {
                    report.refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
            Ok(match stage.is_sample {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })
        })?;
        report.read = evaluator.seen;
        report.notes = reader.notes();
        task.report(report);
        Ok(())
    }
}
