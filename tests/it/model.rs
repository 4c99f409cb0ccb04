//! Every writing command in every state of a table, deferred or not, against a history that is worked out
//! from all the loads each time.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use zipper::{
    Alteration, AsLoaded, ErrorKind, Grain, Limit, LoadOptions, Mode, OpenEnd, Table, TableOptions,
    WithdrawOptions,
};

use crate::rounds;
use crate::support::model::{
    Change, DAY, Extent, FIRST_DAY, Held, Kind, Load, Model, OPEN, Row, time,
};
use crate::support::rows;

const KEYS: i64 = 12;
const STEPS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Command {
    Snapshot,
    Apply,
    Repeat,
    Correct,
    Undo,
    Redo,
    Rollback,
    Erase,
    EraseLoad,
    Expire,
    Compact,
    Publish,
    Rename,
    Add,
    Drop,
    Ignore,
    Track,
}

/// Each with its odds.
const COMMANDS: [(Command, u32); 17] = [
    (Command::Snapshot, 12),
    (Command::Apply, 20),
    (Command::Repeat, 6),
    (Command::Correct, 5),
    (Command::Undo, 8),
    (Command::Redo, 6),
    (Command::Rollback, 4),
    (Command::Erase, 2),
    (Command::EraseLoad, 2),
    (Command::Expire, 2),
    (Command::Compact, 5),
    (Command::Publish, 2),
    (Command::Rename, 1),
    (Command::Add, 1),
    (Command::Drop, 1),
    (Command::Ignore, 1),
    (Command::Track, 1),
];

/// `format::` meets the commands with a table that has yet to be migrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Waiting,
    JustAltered,
    Expired,
}

/// The pairs that have not come up yet.
type Unmet = BTreeSet<(Command, State)>;

fn moment(random: &mut StdRng) -> i64 {
    (FIRST_DAY + random.random_range(0..8)) * DAY + [0, 1, DAY - 1].choose(random).unwrap()
}

fn random_load(random: &mut StdRng, is_snapshot: bool, has_second_column: bool) -> Load {
    let at = moment(random);
    let mut keys: Vec<_> = (0..KEYS).collect();
    keys.shuffle(random);
    keys.truncate(random.random_range(6..=KEYS as usize));
    if random.random_bool(0.3) {
        keys.sort_unstable();
    }
    let row = |key: i64| {
        let values = [
            [None, Some(1), Some(2)].choose(random),
            [None, None, Some(1)].choose(random),
        ];
        let values = [
            *values[0].unwrap(),
            values[1].unwrap().filter(|_| has_second_column),
        ];
        if is_snapshot {
            return Row {
                key,
                time: at,
                sequence: 0,
                values: Some(values),
            };
        }
        let (key, sequence) = (random.random_range(0..=key), random.random_range(9..=10));
        Row {
            key,
            time: moment(random),
            sequence,
            values: random.random_bool(0.8).then_some(values),
        }
    };
    Load {
        kind: if is_snapshot {
            Kind::Snapshot
        } else {
            Kind::Apply
        },
        at,
        rows: keys.into_iter().map(row).collect(),
        extent: Extent::default(),
    }
}

/// Makes a load partial, or of keys alone, or of a scope.
fn say_less(load: &mut Load, random: &mut StdRng) {
    let extent = &mut load.extent;
    if load.kind == Kind::Apply {
        let columns = [[true, false], [false, true], [true, true]].map(Held::Columns);
        extent.partial = [&columns[..], &[Held::NotNull]]
            .concat()
            .choose(random)
            .copied();
    } else {
        extent.keys_only = random.random_bool(0.4);
        let has_scope = !extent.keys_only || random.random_bool(0.3);
        extent.scope = has_scope.then(|| random.random_range(1..=2));
    }
    for values in load.rows.iter_mut().filter_map(|row| row.values.as_mut()) {
        values[0] = values[0].max(extent.scope);
        let said = |column: usize| {
            values[column].filter(|_| !extent.keys_only && extent.holds(*values, column))
        };
        *values = [0, 1].map(said);
    }
}

/// The key is also in a column `n`, by which versions are read back.
fn batch(rows: &[Row], extent: Extent, random: &mut StdRng, evolves: bool) -> RecordBatch {
    let rows = || rows.iter();
    let integers = |pick: &dyn Fn(&Row) -> Option<i64>| {
        Arc::new(rows().map(pick).collect::<Int64Array>()) as ArrayRef
    };
    let texts = |pick: fn(&Row) -> String| {
        Arc::new(StringArray::from_iter_values(rows().map(pick))) as ArrayRef
    };
    let kinds = [
        DataType::Int16,
        DataType::Int16,
        DataType::Int64,
        DataType::Decimal128(22, 2),
    ];
    let kind = if evolves {
        kinds.choose(random).unwrap()
    } else {
        &DataType::Int64
    };
    let mut columns = vec![
        ("n", integers(&|row| Some(row.key))),
        ("id", integers(&|row| Some(row.key - 3))),
        (
            "code",
            texts(|row| {
                "键".repeat(row.key as usize % 4)
                    + &"a long shared tail".repeat(row.key as usize / 4)
            }),
        ),
        ("shop", integers(&|row| Some(row.key / 3))),
        (
            "item",
            texts(|row| ["", "a", "ab"][row.key as usize % 3].into()),
        ),
        ("v", cast(&integers(&|row| row.values?[0]), kind).unwrap()),
        (
            "at",
            Arc::new(TimestampMicrosecondArray::from_iter_values(
                rows().map(|row| row.time),
            )),
        ),
        ("position", integers(&|row| Some(row.sequence))),
        (
            "gone",
            Arc::new(
                rows()
                    .map(|row| Some(row.values.is_none()))
                    .collect::<BooleanArray>(),
            ),
        ),
    ];
    let has_values = rows().any(|row| row.values.is_some_and(|values| values[1].is_some()));
    if !evolves || has_values || extent.partial.is_some() {
        columns.push(("w", integers(&|row| row.values?[1])));
    }
    for (column, name) in ["v", "w"].into_iter().enumerate() {
        if extent.keys_only || !extent.holds([Some(0); 2], column) {
            columns.retain(|(other, _)| *other != name);
        }
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Seeds go through every combination of settings in turn.
fn settings(seed: u64) -> TableOptions {
    let mut options = TableOptions::keyed_by(
        [&["id"][..], &["code"], &["shop", "item"]][seed as usize % 3].to_vec(),
    );
    options.grain = Some([Grain::Day, Grain::Timestamp][seed as usize % 2]);
    options.end_inclusive = Some(seed / 2 % 2 == 1);
    options.compat = (seed % 5 == 1).then_some(zipper::Compat::Hive);
    options.open_end = (seed / 4 % 2 == 1).then_some(OpenEnd::Null);
    (options.time, options.sequence) = (Some("at".into()), Some("position".into()));
    match seed % 7 {
        0 | 1 => options.ignore.push("n".into()),
        2 => options.ignore.push("w".into()),
        3 => options.latest.push("w".into()),
        _ => {}
    }
    options
}

/// A table and its model, which take the same steps.
struct Trial {
    table: Table,
    model: Model,
    random: StdRng,
    evolves: bool,
    /// The share of writes that are deferred.
    deferred: f64,
    /// The share of loads that say less than everything.
    saying_less: f64,
    /// The loads that may be sent again.
    sent: Vec<Load>,
    /// The model right after each load.
    moments: Vec<Model>,
    /// Whether the last command was taken, and whether it altered the table.
    was_taken: bool,
    was_altered: bool,
    /// What has been done, for a failure's message.
    story: String,
}

impl Trial {
    fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        options.evolve = self.evolves;
        options.max_deletes = Some(Limit::Percent(100.0));
        let unstored = ["at", "position", "gone", "id", "code", "shop", "item"].map(String::from);
        options.exclude = unstored
            .into_iter()
            .filter(|name| !self.model.options.key.contains(name))
            .collect();
        options
    }

    fn mode(&mut self) -> WithdrawOptions {
        WithdrawOptions {
            defer: self.random.random_bool(self.deferred),
            ..Default::default()
        }
    }

    /// Checks that the table refused exactly if the model does, and has the model follow.
    fn follow<T>(&mut self, change: &Change, result: zipper::Result<T>) -> Option<T> {
        self.story += &format!("\n{change:?}");
        let error = result.as_ref().err();
        assert_eq!(
            error.map(zipper::Error::kind),
            self.model.refuses(change).then_some(ErrorKind::Refused),
            "{error:?}, {}",
            self.story
        );
        self.was_taken = result.is_ok();
        self.was_altered = matches!(
            change,
            Change::Alter | Change::Recast | Change::ForgetColumn
        );
        let result = result.ok().inspect(|_| self.model.apply(change));
        if self.model.last_number > self.moments.len() as u64 {
            self.moments.push(self.model.clone());
        }
        result
    }

    async fn import(&mut self) {
        // Key 0 has versions that touch, by which the import knows its ends for what they are.
        let mut rows = random_load(&mut self.random, false, !self.evolves).rows;
        rows.retain(|row| row.key > 0);
        rows.extend([1, 2].map(|day| Row {
            key: 0,
            time: (FIRST_DAY + day) * DAY,
            sequence: 0,
            values: Some([Some(day), None]),
        }));
        let (load, versions) = self.model.import_of(rows);
        let opening = versions.iter().map(|version| Row {
            key: version.key,
            time: 0,
            sequence: 0,
            values: Some(version.values),
        });
        let source = batch(
            &opening.collect::<Vec<_>>(),
            Extent::default(),
            &mut self.random,
            self.evolves,
        );
        let ticks = |ticks: Vec<Option<i64>>| {
            let times = ticks
                .into_iter()
                .map(|tick| Some(self.model.time_of(tick?)));
            Arc::new(times.collect::<TimestampMicrosecondArray>()) as ArrayRef
        };
        let inclusive = i64::from(self.model.options.end_inclusive == Some(true));
        let starts = versions.iter().map(|version| Some(version.start));
        let ends = versions
            .iter()
            .map(|version| (version.end != OPEN).then(|| version.end - inclusive));
        let schema = source.schema();
        let names = schema.fields().iter().map(|field| field.name().as_str());
        let columns = names.zip(source.columns().iter().cloned()).chain([
            ("start_time", ticks(starts.collect())),
            ("end_time", ticks(ends.collect())),
        ]);
        let input = RecordBatch::try_from_iter(columns).unwrap();
        let result = self.table.import(input, &self.options()).await;
        self.follow(&Change::Load(load), result);
    }

    async fn load(&mut self, load: Load) {
        let is_repeat = self.model.repeated(&load).is_some();
        let mut options = self.options();
        options.at = Some(time(load.at));
        options.deleted_when = Some("gone".into());
        let replace = (load.kind == Kind::Snapshot && !is_repeat) || self.random.random_bool(0.2);
        options.defer = self.mode().defer;
        let input = batch(&load.rows, load.extent, &mut self.random, self.evolves);
        let result = load.send(&mut self.table, input, options, replace).await;
        let before = self.model.clone();
        let change = if replace {
            Change::Replace(load.clone())
        } else {
            Change::Load(load.clone())
        };
        let Some(report) = self.follow(&change, result) else {
            return;
        };
        let skipped = report.skipped.then_some(report.load);
        assert_eq!(skipped, before.repeated(&load), "{}", self.story);
        let is_plain = !(self.model.is_blind || self.model.has_detail())
            && self.model.corrections().next().is_none();
        if !report.skipped && report.replaced.is_empty() && is_plain {
            let (counts, late) = before.counts(&load);
            let reported = [
                report.inserted,
                report.updated,
                report.deleted,
                report.unchanged,
            ];
            assert_eq!(reported, counts, "{}", self.story);
            assert!(late.contains(&report.late), "{report:?}, {}", self.story);
        }
        self.sent
            .extend((load.kind != Kind::Correct).then_some(load));
    }

    async fn erase(&mut self) {
        let key = self.random.random_range(0..KEYS);
        let row = Row {
            key,
            time: 0,
            sequence: 0,
            values: None,
        };
        let keys = batch(&[row], Extent::default(), &mut self.random, false);
        let stored = self.model.stored(&self.table).await.unwrap();
        let result = self.table.erase(keys, Mode::Write).await;
        let removed = self.follow(&Change::Erase(key), result).unwrap().removed;
        let versions = stored.iter().filter(|version| version.key == key);
        assert_eq!(removed, versions.count() as u64, "{}", self.story);
        // Without the erased key's rows, an old load is not known again.
        self.sent.clear();
    }

    async fn expire(&mut self) {
        let before = (0..3).map(|_| moment(&mut self.random)).min().unwrap();
        let is_new = Some(self.model.tick(before)) > self.model.earliest;
        let mut kept = self.model.stored(&self.table).await.unwrap();
        let count = kept.len();
        kept.retain(|version| !is_new || version.end > self.model.tick(before));
        let result = self.table.expire(time(before), Mode::Write).await;
        let Some(revision) = self.follow(&Change::Expire(before), result) else {
            return;
        };
        let stored = self.model.stored(&self.table).await.unwrap();
        assert_eq!(
            (revision.removed as usize, stored),
            (count - kept.len(), kept),
            "{}",
            self.story
        );
    }

    /// Later inputs keep the old names, and the column that is gone.
    async fn alter(&mut self, command: Command) {
        let mut alteration = Alteration::default();
        let change = match command {
            Command::Drop => {
                alteration.drop.push("w".into());
                Change::ForgetColumn
            }
            Command::Ignore => {
                alteration.ignore.push("w".into());
                Change::ForgetColumn
            }
            Command::Track => {
                alteration.track.push("n".into());
                // A load that is sent again may say something new now.
                self.sent.clear();
                Change::Recast
            }
            Command::Add => {
                (alteration.add, alteration.default) = (Some("tier int".into()), Some("7".into()));
                Change::Alter
            }
            _ => {
                let names = [&self.model.options.key[0], "v", "at", "start_time"];
                let name = *names.choose(&mut self.random).unwrap();
                alteration.rename.push((name.into(), format!("new_{name}")));
                Change::Alter
            }
        };
        self.story += &format!("\n{alteration:?}");
        let result = self.table.alter(&alteration, Mode::Write).await;
        self.follow(&change, result);
    }

    fn random_correction(&mut self) -> Load {
        let random = &mut self.random;
        let (one, other) = (moment(random), moment(random));
        let values = [
            None,
            Some([None; 2]),
            Some([Some(1), None]),
            Some([Some(9), None]),
        ];
        let row = Row {
            key: random.random_range(0..3),
            time: one.max(other),
            sequence: 0,
            values: *values.choose(random).unwrap(),
        };
        Load {
            kind: Kind::Correct,
            at: one.min(other),
            rows: vec![row],
            extent: Extent::default(),
        }
    }

    fn withdrawn(&self) -> impl Iterator<Item = u64> + use<'_> {
        let numbers = self.model.said.keys().copied();
        numbers.filter(|number| !self.model.has_done(&Change::Redo(*number)))
    }

    fn can(&self, command: Command, step: usize) -> bool {
        let model = &self.model;
        match command {
            Command::Snapshot | Command::Apply => true,
            Command::Repeat => !self.sent.is_empty(),
            Command::Redo | Command::EraseLoad => self.withdrawn().next().is_some(),
            _ if model.loads.is_empty() => false,
            // What a version showed of its expired rows is not in the model.
            Command::Expire => step > STEPS / 3 && !model.has_detail(),
            Command::Drop | Command::Ignore => {
                !(self.evolves || model.is_blind || model.has_detail())
            }
            Command::Track => model.options.ignore == ["n"],
            _ => true,
        }
    }

    async fn states(&self) -> Vec<State> {
        let waits = self.table.exists() && self.table.status().await.unwrap().waiting_loads > 0;
        let states = [
            (State::Waiting, waits),
            (State::JustAltered, self.was_altered),
            (State::Expired, self.model.earliest.is_some()),
        ];
        states
            .into_iter()
            .filter_map(|(state, holds)| holds.then_some(state))
            .collect()
    }

    /// It prefers a command that has not met the table's state yet, and else one that leads to such a state.
    async fn step(&mut self, step: usize, unmet: &mut Unmet) {
        if step == 0 && self.random.random_bool(0.3) {
            return self.import().await;
        }
        let states = if unmet.is_empty() {
            Vec::new()
        } else {
            self.states().await
        };
        let mut commands = COMMANDS.to_vec();
        commands.retain(|(command, _)| self.can(*command, step));
        let lacks = |command: Command, state: State| unmet.contains(&(command, state));
        let is_new = |command: Command| states.iter().any(|state| lacks(command, *state));
        let is_wanted = |state| commands.iter().any(|(command, _)| lacks(*command, state));
        let leads_on = |command: Command| match command {
            Command::Expire => is_wanted(State::Expired),
            Command::Rename => is_wanted(State::JustAltered) && !self.was_altered,
            _ => false,
        };
        // A table can forget its column only once.
        let is_saved = |command: Command| {
            matches!(command, Command::Drop | Command::Ignore)
                && unmet.iter().any(|pair| pair.0 == command)
        };
        let those = |is_fit: &dyn Fn(Command) -> bool| {
            let fit = commands
                .iter()
                .copied()
                .filter(|(command, _)| is_fit(*command));
            Some(Vec::from_iter(fit)).filter(|fit| !fit.is_empty())
        };
        let commands = those(&is_new)
            .or_else(|| those(&leads_on))
            .or_else(|| those(&|command| !is_saved(command)))
            .unwrap();
        let (command, _) = *commands
            .choose_weighted(&mut self.random, |(_, odds)| *odds)
            .unwrap();
        self.take(command, step).await;
        unmet.retain(|(other, state)| {
            !(self.was_taken && *other == command && states.contains(state))
        });
    }

    async fn take(&mut self, command: Command, step: usize) {
        let mode = self.mode();
        let numbers: Vec<_> = match command {
            Command::Undo => self.model.loads.keys().copied().collect(),
            _ => self.withdrawn().collect(),
        };
        let number = *numbers.choose(&mut self.random).unwrap_or(&0);
        let to = moment(&mut self.random).max(moment(&mut self.random));
        let table = &mut self.table;
        let (change, result) = match command {
            Command::Undo => (Change::Undo(number), table.undo(number, mode).await),
            Command::Redo => (Change::Redo(number), table.redo(number, mode).await),
            Command::EraseLoad => (
                Change::EraseLoad(number),
                table.erase_load(number, Mode::Write).await,
            ),
            Command::Rollback => (Change::Rollback(to), table.rollback(time(to), mode).await),
            Command::Compact => (Change::Tidy, table.compact(None).await),
            Command::Publish => (Change::Tidy, table.publish(None).await),
            Command::Erase => return self.erase().await,
            Command::Expire => return self.expire().await,
            Command::Snapshot | Command::Apply | Command::Repeat | Command::Correct => {
                let load = self.choose_load(command, step);
                return self.load(load).await;
            }
            _ => return self.alter(command).await,
        };
        self.follow(&change, result);
    }

    fn choose_load(&mut self, command: Command, step: usize) -> Load {
        match command {
            Command::Repeat => return self.sent.choose(&mut self.random).unwrap().clone(),
            Command::Correct => return self.random_correction(),
            _ => {}
        }
        let is_snapshot = command == Command::Snapshot;
        let mut load = random_load(&mut self.random, is_snapshot, !self.evolves || step > 5);
        if !self.model.is_new() && self.random.random_bool(self.saying_less) {
            say_less(&mut load, &mut self.random);
        }
        load
    }

    /// Checks the table now, and as it was right after one of its loads.
    async fn check(&mut self) {
        let (model, story) = (&self.model, &self.story);
        let stored = model.stored(&self.table).await.unwrap();
        assert_eq!(model.kept(stored), model.history(), "{story}");
        let then = self.moments.choose(&mut self.random);
        let Some(then) = then.filter(|_| self.random.random_bool(0.3)) else {
            return;
        };
        let load = then.last_number;
        match self.table.as_loaded(AsLoaded::Load(load)).await {
            Ok((past, _)) => {
                let stored = model.kept(model.stored(&past).await.unwrap());
                assert_eq!(
                    stored,
                    model.as_it_was(then).history(),
                    "as loaded {load}, {story}"
                );
            }
            Err(error) => {
                let is_erased = then.loads.keys().any(|load| !model.said.contains_key(load));
                let is_forgotten = is_erased || error.to_string().contains("has expired");
                assert!(
                    error.kind() == ErrorKind::Refused && is_forgotten,
                    "{error}, {story}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_a_function_of_the_loads_in_force() {
    let states = [State::Waiting, State::JustAltered, State::Expired];
    let pairs = COMMANDS
        .iter()
        .flat_map(|(command, _)| states.map(|state| (*command, state)));
    let mut unmet: Unmet = pairs.collect();
    for (seed, mut random) in rounds(35) {
        let file_rows = *[2, 5, 16, 1000].choose(&mut random).unwrap();
        let table = rows::in_memory(settings(seed)).await;
        let model = Model::new(settings(seed));
        let mut trial = Trial {
            table: table.with_resources(rows::files_of(file_rows)),
            evolves: random.random_bool(0.5) && !model.has_detail(),
            model,
            deferred: *[0.0, 0.5, 0.9].choose(&mut random).unwrap(),
            saying_less: *[0.0, 0.4, 0.8].choose(&mut random).unwrap(),
            random,
            sent: Vec::new(),
            moments: Vec::new(),
            was_taken: false,
            was_altered: false,
            story: format!("seed {seed}:"),
        };
        for step in 0..STEPS {
            trial.step(step, &mut unmet).await;
            trial.check().await;
        }
        let faults = trial.table.verify().await.unwrap().faults;
        assert_eq!(faults, [""; 0], "{}", trial.story);
    }
    assert_eq!(unmet, Unmet::new(), "these never came up");
}
