//! Random loads, repeats, undos, rollbacks and compactions, against a history that is worked out
//! from all the loads each time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::DateTime;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use zipper::{Grain, LoadOptions, MaxDeletes, Mode, OpenEnd, Table, TableOptions, Time};

use crate::rounds;
use crate::support::rows;

const DAY: i64 = 86_400_000_000;
const FIRST_DAY: i64 = 19_723;
const OPEN: i64 = i64::MAX;
const KEYS: i64 = 12;

type Values = [Option<i64>; 2];
/// A key, a start, an end and the values.
type Version = (i64, i64, i64, Values);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    key: i64,
    time: i64,
    sequence: i64,
    /// `None` for a delete.
    values: Option<Values>,
}

#[derive(Clone, Debug, PartialEq)]
struct Load {
    is_snapshot: bool,
    at: i64,
    rows: Vec<Row>,
}

#[derive(Debug)]
struct Model {
    options: TableOptions,
    /// The loads in force, by number.
    loads: BTreeMap<u64, Load>,
    /// Loads that a rollback cut short, and that therefore may run again.
    cut: BTreeSet<u64>,
}

impl Model {
    fn tick(&self, time: i64) -> i64 {
        if self.options.grain == Some(Grain::Day) {
            time / DAY
        } else {
            time
        }
    }

    fn history(&self) -> Vec<Version> {
        let mut versions = Vec::new();
        for key in 0..KEYS {
            let (mut states, mut changes, mut copies) =
                (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
            for load in self.loads.values() {
                let mut rows = load.rows.iter().filter(|row| row.key == key);
                if load.is_snapshot {
                    let values = rows.next().and_then(|row| row.values);
                    states.insert(self.tick(load.at), values);
                    copies.insert(self.tick(load.at), values);
                }
                for row in rows {
                    let best = changes
                        .entry(self.tick(row.time))
                        .or_insert((row.time, row.sequence));
                    if (row.time, row.sequence) >= *best {
                        *best = (row.time, row.sequence);
                        states.insert(self.tick(row.time), row.values);
                    }
                }
            }
            let (mut since, mut held) = (0, None);
            for (tick, state) in states.into_iter().chain([(OPEN, None)]) {
                let overridden = copies
                    .get(&tick)
                    .copied()
                    .flatten()
                    .filter(|copy| ![held, state].contains(&Some(*copy)));
                let keeps_it = self.options.end_inclusive == Some(false);
                versions.extend(
                    overridden
                        .filter(|_| keeps_it)
                        .map(|copy| (key, tick, tick, copy)),
                );
                if state != held {
                    versions.extend(held.map(|values| (key, since, tick, values)));
                    (since, held) = (tick, state);
                }
            }
        }
        versions.sort_unstable();
        versions
    }

    fn rivals(&self, load: &Load) -> Vec<u64> {
        let is_rival = |other: &Load| {
            other.is_snapshot == load.is_snapshot && self.tick(other.at) == self.tick(load.at)
        };
        self.loads
            .iter()
            .filter(|(_, other)| is_rival(other))
            .map(|(number, _)| *number)
            .collect()
    }

    fn roll_back(&mut self, to: i64) {
        for (number, mut load) in std::mem::take(&mut self.loads) {
            let rows = load.rows.len();
            load.rows.retain(|row| self.tick(row.time) <= self.tick(to));
            self.cut.extend((load.rows.len() < rows).then_some(number));
            self.loads
                .extend((!load.rows.is_empty()).then_some((number, load)));
        }
    }
}

fn moment(random: &mut StdRng) -> i64 {
    (FIRST_DAY + random.random_range(0..8)) * DAY + [0, 1, DAY - 1].choose(random).unwrap()
}

fn time(micros: i64) -> Time {
    DateTime::from_timestamp_micros(micros).unwrap().into()
}

fn random_load(random: &mut StdRng, has_second_column: bool) -> Load {
    let (is_snapshot, at) = (random.random_bool(0.35), moment(random));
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
        is_snapshot,
        at,
        rows: keys.into_iter().map(row).collect(),
    }
}

/// The key is also in a column `n` that is not compared, by which versions are read back.
fn batch(load: &Load, random: &mut StdRng, evolves: bool) -> RecordBatch {
    let rows = || load.rows.iter();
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
    if !evolves || rows().any(|row| row.values.is_some_and(|values| values[1].is_some())) {
        columns.push(("w", integers(&|row| row.values?[1])));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

async fn stored(table: &Table, model: &Model) -> Vec<Version> {
    let mut versions = Vec::new();
    for batch in table
        .versions(None, None)
        .await
        .unwrap()
        .collect()
        .await
        .unwrap()
    {
        let columns = ["n", "start_time", "end_time", "v", "w"].map(|name| {
            match batch.column_by_name(name) {
                Some(values) => cast(values, &DataType::Int64)
                    .unwrap()
                    .as_primitive::<Int64Type>()
                    .iter()
                    .collect(),
                None => vec![None; batch.num_rows()],
            }
        });
        for row in 0..batch.num_rows() {
            let [key, start, end, v, w] = columns.each_ref().map(|column| column[row]);
            let is_open = end.is_none_or(|end| end > model.tick(2 * FIRST_DAY * DAY));
            assert!(!is_open || end.is_none() == (model.options.open_end == Some(OpenEnd::Null)));
            let end = if is_open {
                OPEN
            } else {
                end.unwrap() + i64::from(model.options.end_inclusive.unwrap())
            };
            versions.push((key.unwrap(), start.unwrap(), end, [v, w]));
        }
    }
    versions.sort_unstable();
    versions
}

/// Seeds go through every combination of settings in turn.
fn settings(seed: u64) -> TableOptions {
    let mut options = TableOptions::keyed_by(
        [&["id"][..], &["code"], &["shop", "item"]][seed as usize % 3].to_vec(),
    );
    options.grain = Some([Grain::Day, Grain::Timestamp][seed as usize % 2]);
    options.end_inclusive = Some(seed / 2 % 2 == 1);
    options.open_end = (seed / 4 % 2 == 1).then_some(OpenEnd::Null);
    (options.time, options.sequence, options.ignore) =
        (Some("at".into()), Some("position".into()), vec!["n".into()]);
    options
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_a_function_of_the_loads_in_force() {
    for (seed, mut random) in rounds(24) {
        let mut model = Model {
            options: settings(seed),
            loads: BTreeMap::new(),
            cut: BTreeSet::new(),
        };
        let (evolves, file_rows) = (
            random.random_bool(0.5),
            *[2, 5, 16, 1000].choose(&mut random).unwrap(),
        );
        let mut table = rows::in_memory(model.options.clone())
            .await
            .with_resources(rows::files_of(file_rows));
        let (mut sent, mut steps) = (Vec::<Load>::new(), Vec::new());
        for step in 0..20 {
            match if model.loads.is_empty() {
                9
            } else {
                random.random_range(0..10)
            } {
                0 => {
                    let number = **model
                        .loads
                        .keys()
                        .collect::<Vec<_>>()
                        .choose(&mut random)
                        .unwrap();
                    steps.push(format!("undo {number}"));
                    table.undo(number, Mode::Write).await.unwrap();
                    model.loads.remove(&number);
                }
                1 => {
                    let to = moment(&mut random).max(moment(&mut random));
                    steps.push(format!("roll back to {to}"));
                    table.rollback(time(to), Mode::Write).await.unwrap();
                    model.roll_back(to);
                }
                2 => {
                    steps.push("compact".into());
                    table.compact(Mode::Write).await.unwrap();
                }
                choice => {
                    let again = sent.choose(&mut random).filter(|_| choice == 3).cloned();
                    let load =
                        again.unwrap_or_else(|| random_load(&mut random, !evolves || step > 5));
                    let (mut options, rivals) =
                        (LoadOptions::at(time(load.at)), model.rivals(&load));
                    let repeat = rivals
                        .iter()
                        .find(|rival| model.loads[rival] == load && !model.cut.contains(rival));
                    options.replace =
                        (load.is_snapshot && repeat.is_none()) || random.random_bool(0.2);
                    (options.replace_several, options.evolve) = (true, evolves);
                    (options.deleted_when, options.max_deletes) =
                        (Some("gone".into()), Some(MaxDeletes::Percent(100.0)));
                    let unstored =
                        ["at", "position", "gone", "id", "code", "shop", "item"].map(String::from);
                    options.exclude = unstored
                        .into_iter()
                        .filter(|name| !model.options.key.contains(name))
                        .collect();
                    steps.push(format!("replace: {}, {load:?}", options.replace));

                    let input = batch(&load, &mut random, evolves);
                    let report = if load.is_snapshot {
                        table.snapshot(input, &options).await
                    } else {
                        table.apply(input, &options).await
                    };
                    let report = report.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                    assert_eq!(
                        report.skipped.then_some(&report.load),
                        repeat,
                        "seed {seed}: {steps:#?}"
                    );
                    model
                        .loads
                        .retain(|number, _| !(options.replace && rivals.contains(number)));
                    model.loads.insert(report.load, load.clone());
                    sent.push(load);
                }
            }
            assert_eq!(
                stored(&table, &model).await,
                model.history(),
                "seed {seed}: {steps:#?}"
            );
        }
        assert_eq!(table.verify().await.unwrap().faults, [""; 0], "seed {seed}");
    }
}
