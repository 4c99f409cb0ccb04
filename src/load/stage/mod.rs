//! Stages a whole input, and settles its column types on the way.
//!
//! Types must come from all of the input, but reading it twice would double a first load's time.
//! So a pass stages under the types that a sample suggests while it watches every value, and is
//! repeated only if some value called for another type.

pub(crate) mod chunks;
pub(crate) mod columns;
pub(crate) mod convert;
pub(crate) mod opener;
pub(crate) mod sieve;
pub(crate) mod timing;

use self::chunks::SortedRun;
use self::convert::{Stage, Staged, Task};
use self::opener::Opened;
use self::sieve::Sieve;
use self::timing::Timing;
use super::merge::Merged;
use super::options::LoadOptions;
use crate::error::{Error, Result, refuse};
use crate::input::Input;
use crate::input::raw::ExpectedColumns;
use crate::input::reader::Reader;
use crate::input::recipe::{ColumnProfiles, Recipe};
use crate::model::clock::Tick;
use crate::model::is_among;
use crate::model::layout::Layout;
use crate::model::ledger::Kind;
use crate::model::settings::{Settings, TableOptions};
use crate::store::workspace::{Job, Workspace};

/// Each pass but the last widens some type, and types widen only a few times.
const MOST_PASSES: usize = 32;

pub(crate) struct Request<'a> {
    pub input: &'a Input,
    pub options: &'a LoadOptions,
    pub repeated: &'a TableOptions,
    pub timing: Timing,
    /// Whether every row opens a version, so that sorted rows can go straight into data files.
    pub may_stream: bool,
    /// Whether the table has a load of this kind and time, which may lack a column that came after it.
    pub may_repeat: bool,
}

pub(crate) struct Staging {
    /// The table's settings, with any columns that this load adds or widens.
    pub settings: Settings,
    /// In input order.
    pub chunks: Vec<SortedRun>,
    /// In place of chunks, the files that the rows were streamed into.
    pub opened: Option<Merged>,
    pub inputs: Vec<String>,
    /// The first and last tick that the rows speak of.
    pub span: Option<(Tick, Tick)>,
    /// Whether anything but input order tells two changes of a key apart.
    pub is_ordered: bool,
    /// The refusal for a missing column, which stands unless the load is a repeat.
    pub lack: Option<Error>,
    pub notes: Vec<String>,
}

impl Staging {
    /// For a fold that has no new rows.
    pub(crate) fn empty(settings: &Settings) -> Self {
        let (settings, chunks, inputs, notes) = (settings.clone(), vec![], vec![], vec![]);
        Self {
            settings,
            chunks,
            opened: None,
            inputs,
            span: None,
            is_ordered: true,
            lack: None,
            notes,
        }
    }

    pub(crate) fn summary(&self) -> String {
        match &self.inputs[..] {
            [first, _, _, _, ..] => format!("{first} and {} more", self.inputs.len() - 1),
            few => few.join(", "),
        }
    }
}

pub(crate) fn run(
    workspace: &Workspace,
    table: &Settings,
    request: &Request<'_>,
    sieve: Option<Sieve>,
) -> Result<Staging> {
    let Request {
        input,
        options,
        timing,
        ..
    } = request;
    let is_log = input.is_change_log();
    if is_log && timing.kind != Kind::Apply {
        refuse!("a change log holds changes, not a full copy; load it with `zipper apply`");
    }
    let (base, mut recipe, mut timing) = (
        columns::redeclared(table, request.repeated, options.evolve)?,
        options.recipe()?,
        timing.clone(),
    );
    let expected = expected(&base, &recipe, timing.kind, options.evolve)?;
    let readers = Reader::open_all(&workspace.context, input, &expected)?;
    if timing.kind == Kind::Import {
        timing.span_columns = super::import::recognize(&base, &readers[0], &mut recipe)?;
    }
    // A time or sequence column that the table does not store never counts as new.
    let is_unstored = |name: &&String| !base.columns.is_empty() && base.column(name).is_none();
    let unstored: Vec<_> = base
        .time
        .iter()
        .chain(&base.sequence)
        .filter(is_unstored)
        .chain(&recipe.excluded)
        .chain(&timing.span_columns)
        .cloned()
        .collect();
    let mut notes = columns::check_names(&base, &readers, &recipe, &unstored, options.evolve)?;
    if let Some(glob) = input
        .source_table()
        .filter(|_| readers.iter().all(|reader| reader.columns.is_empty()))
    {
        notes.push(format!(
            "the log has no change of a table that matches '{glob}'"
        ));
    }
    if !workspace.is_local() && !readers.iter().all(Reader::has_address) {
        refuse!(
            "a cluster reads only files that its executors can reach, not a pipe or rows in memory"
        );
    }

    let pieces = workspace
        .context
        .each("splitting", readers.iter().collect(), |reader| {
            reader.pieces(&workspace.context)
        })?;
    let tasks_of = |(input, pieces): (usize, Vec<_>)| {
        pieces
            .into_iter()
            .map(|piece| Task {
                input,
                reader: readers[input].clone(),
                piece,
            })
            .collect::<Vec<_>>()
    };
    let tasks: Vec<_> = pieces.into_iter().enumerate().flat_map(tasks_of).collect();
    let is_open = options.evolve || base.columns.is_empty();
    let (layout, read) = (Layout::new(&base)?, ColumnProfiles::default());
    let stage = Stage {
        layout,

        expected,
        recipe,
        timing,
        read,
        is_open,
        unstored,
        turning_to_text: vec![],
        is_sample: true,
        streams: request.may_stream,
        may_repeat: request.may_repeat,
        sieve,
    };
    let (settings, staged) = settle(workspace, &base, stage, &tasks)?;
    notes.extend(columns::notes(table, &settings, &staged.stored));
    let is_ordered = is_log || settings.time.is_some() || settings.sequence.is_some();
    Ok(Staging {
        settings,
        chunks: staged.chunks,
        opened: staged.opened.map(|opened| opened.merged),
        inputs: readers.into_iter().map(|reader| reader.name).collect(),
        span: staged.span,
        is_ordered,
        lack: staged.lack,
        notes,
    })
}

fn expected(
    settings: &Settings,
    recipe: &Recipe,
    kind: Kind,
    evolve: bool,
) -> Result<ExpectedColumns> {
    let mut key = Vec::new();
    for name in &settings.key {
        key.extend(recipe.sources_of(name)?);
    }
    let mut fields: Vec<_> = settings
        .columns
        .iter()
        .map(|column| column.name.clone())
        .collect();
    let originals = settings
        .columns
        .iter()
        .filter(|column| column.since.is_none_or(|since| since == Tick::MIN));
    let whole_row: Vec<_> = originals.map(|column| column.name.clone()).collect();
    let mut least_fields = whole_row.len();
    if kind == Kind::Import && !fields.is_empty() {
        fields.extend([settings.start_column.clone(), settings.end_column.clone()]);
        least_fields = fields.len();
    }
    let mut spare_fields = Vec::new();
    for name in settings
        .time
        .iter()
        .chain(&settings.sequence)
        .filter(|_| kind == Kind::Apply)
        .chain(&recipe.excluded)
    {
        if !is_among(name, fields.iter().chain(&spare_fields)) {
            spare_fields.push(name.clone());
        }
    }
    let whole_row = (!evolve).then(|| {
        whole_row
            .into_iter()
            .filter(|name| !recipe.is_set(name))
            .collect()
    });
    Ok(ExpectedColumns {
        key,
        fields,
        least_fields,
        spare_fields,
        excluded: recipe.excluded.clone(),
        whole_row,
    })
}

/// Runs passes until one ends with the types that it began with.
fn settle(
    workspace: &Workspace,
    base: &Settings,
    mut stage: Stage,
    tasks: &[Task],
) -> Result<(Settings, Staged)> {
    let mut stored = ColumnProfiles::default();
    stage.is_sample = stage.is_guessing() || stage.streams;
    for _ in 0..MOST_PASSES {
        let outputs = if stage.is_sample {
            // Part files are often sorted within but not between, which two pieces show.
            let sampled = tasks.iter().take(1 + usize::from(stage.streams));
            sampled
                .map(|task| stage.run(workspace, task.clone()))
                .collect::<Result<_>>()?
        } else {
            workspace.run(&stage, tasks.to_vec())?
        };
        let mut pass = Staged {
            read: stage.read.clone(),
            stored,
            ..Staged::default()
        };
        for output in outputs {
            pass.chunks.extend(output.chunks);
            pass.opened = pass
                .opened
                .into_iter()
                .chain(output.opened)
                .reduce(Opened::join);
            pass.read.merge(&output.read);
            pass.stored.merge(&output.stored);
            pass.span = pass
                .span
                .into_iter()
                .chain(output.span)
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            pass.refusal = pass.refusal.or(output.refusal);
            pass.lack = pass.lack.or(output.lack);
        }
        let assumed = &stage.layout.settings;
        let reads_hold = pass.read.0.iter().all(|(name, _)| {
            pass.read.read_type(name, assumed) == stage.read.read_type(name, assumed)
        });
        let settings = if stage.is_open && reads_hold {
            columns::settled(base, &pass.stored)?
        } else {
            assumed.clone()
        };
        if reads_hold && settings == *assumed {
            let is_unsorted = pass
                .opened
                .as_ref()
                .map(|opened| opened.is_sorted(&stage.layout))
                .transpose()?
                == Some(false);
            stage.streams &= !is_unsorted;
            if !std::mem::take(&mut stage.is_sample) && !is_unsorted {
                return pass.refusal.take().map_or(Ok((settings, pass)), Err);
            }
        }
        // What expressions made of wrongly typed columns says nothing.
        stored = if reads_hold {
            pass.stored
        } else {
            ColumnProfiles::default()
        };
        let is_turning = |column: &&crate::model::types::Column| {
            column.former.is_some()
                && base
                    .column(&column.name)
                    .is_some_and(|old| old.former.is_none())
        };
        stage.turning_to_text = settings
            .columns
            .iter()
            .filter(is_turning)
            .map(|column| column.name.clone())
            .collect();
        (stage.layout, stage.read) = (Layout::new(&settings)?, pass.read);
    }
    Err(Error::bug("the input's column types do not settle"))
}
