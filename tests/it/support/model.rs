//! A table as the rules describe it: a list of loads, from which the history is worked out each time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use chrono::DateTime;
use zipper::{
    ApplyOptions, Correction, Grain, LoadOptions, LoadReport, OpenEnd, Partial, SnapshotOptions,
    Table, TableOptions, Time,
};

/// Times are microseconds since 1970.
pub(crate) const DAY: i64 = 86_400_000_000;
pub(crate) const FIRST_DAY: i64 = 19_723;
pub(crate) const OPEN: i64 = i64::MAX;

/// The columns `v` and `w`. The key is in the column `n`.
pub(crate) type Values = [Option<i64>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    pub key: i64,
    pub start: i64,
    pub end: i64,
    pub values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub key: i64,
    pub time: i64,
    pub sequence: i64,
    /// `None` for a delete.
    pub values: Option<Values>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Snapshot,
    Apply,
    /// Its rows are its starts and ends, as changes.
    Import,
    /// Its one row has `v` or is a delete, and holds from the load's `at` to the row's time.
    Correct,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub kind: Kind,
    pub at: i64,
    pub rows: Vec<Row>,
    pub extent: Extent,
}

/// How much less than everything a load says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Extent {
    pub partial: Option<Held>,
    pub keys_only: bool,
    /// The snapshot covers the rows whose `v` is at least this.
    pub scope: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Held {
    Columns([bool; 2]),
    NotNull,
}

impl Extent {
    pub(crate) fn holds(self, values: Values, column: usize) -> bool {
        match self.partial {
            None => true,
            Some(Held::Columns(held)) => held[column],
            Some(Held::NotNull) => values[column].is_some(),
        }
    }
}

impl Load {
    /// Makes this load of `input` in a real table.
    pub(crate) async fn send(
        &self,
        table: &mut Table,
        input: RecordBatch,
        mut load: LoadOptions,
        replace: bool,
    ) -> zipper::Result<LoadReport> {
        let Extent {
            partial,
            keys_only,
            scope,
        } = self.extent;
        load.evolve &= !keys_only;
        match self.kind {
            Kind::Snapshot => {
                let scope = scope.map(|least| format!("v >= {least}"));
                let options = SnapshotOptions {
                    keys_only,
                    scope,
                    replace,
                    replace_several: true,
                    ..(&load).into()
                };
                table.snapshot(input, options).await
            }
            Kind::Apply => {
                let partial = partial.map(|held| match held {
                    Held::Columns(_) => Partial::Absent,
                    Held::NotNull => Partial::Nulls,
                });
                let options = ApplyOptions {
                    partial,
                    replace,
                    replace_several: true,
                    ..(&load).into()
                };
                table.apply(input, options).await
            }
            Kind::Import => table.import(input, &load).await,
            Kind::Correct => {
                let Row {
                    time: to, values, ..
                } = self.rows[0];
                let sql = |[v, _]: Values| v.map_or("NULL".into(), |v| v.to_string());
                let correction = Correction {
                    set: Vec::from_iter(values.map(|values| ("v".into(), sql(values)))),
                    delete: values.is_none(),
                    defer: load.defer,
                    ..Correction::default()
                };
                table
                    .correct(input, time(self.at), time(to), &correction)
                    .await
            }
        }
    }
}

/// What a command asks of a table.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Load(Load),
    Replace(Load),
    Undo(u64),
    Redo(u64),
    EraseLoad(u64),
    Rollback(i64),
    Erase(i64),
    Expire(i64),
    /// Drops or ignores the column `w`.
    ForgetColumn,
    /// Renames or adds a column.
    Alter,
    /// Changes what is compared, in a column that never differs.
    Recast,
    /// Whatever changes no answer.
    Tidy,
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub options: TableOptions,
    /// The loads in force, by number.
    pub loads: BTreeMap<u64, Load>,
    /// The first tick that has not expired.
    pub earliest: Option<i64>,
    /// Whether the column `w` has been dropped or ignored.
    pub is_blind: bool,
    /// Every load as it was made, but for those that are erased.
    pub said: BTreeMap<u64, Load>,
    pub last_number: u64,
    /// Loads that a rollback cut short, and that therefore may run again, with their last ticks.
    cut: BTreeMap<u64, i64>,
    undone: BTreeSet<u64>,
    /// The loads that would come back, by their own numbers and those of the loads that replaced them.
    replaced: BTreeMap<(u64, u64), Option<Load>>,
    ever_replaced: BTreeSet<(u64, u64)>,
    erased: BTreeSet<i64>,
}

/// One key's values at each tick of which something is said.
type States = BTreeMap<i64, Option<Values>>;

pub(crate) fn time(micros: i64) -> Time {
    DateTime::from_timestamp_micros(micros).unwrap().into()
}

impl Model {
    pub(crate) fn new(options: TableOptions) -> Self {
        Self {
            options,
            loads: BTreeMap::new(),
            earliest: None,
            is_blind: false,
            last_number: 0,
            said: BTreeMap::new(),
            cut: BTreeMap::new(),
            replaced: BTreeMap::new(),
            ever_replaced: BTreeSet::new(),
            undone: BTreeSet::new(),
            erased: BTreeSet::new(),
        }
    }

    pub(crate) fn tick(&self, time: i64) -> i64 {
        time / self.time_of(1)
    }

    pub(crate) fn time_of(&self, tick: i64) -> i64 {
        match self.options.grain {
            Some(Grain::Timestamp) => tick,
            _ => tick * DAY,
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.last_number == 0
    }

    /// The model as it was `then`, less what has been forgotten since.
    pub(crate) fn as_it_was(&self, then: &Self) -> Self {
        Self {
            loads: then.loads.clone(),
            cut: then.cut.clone(),
            ..self.clone()
        }
    }

    /// Whether `w` is stored, but not compared.
    pub(crate) fn has_detail(&self) -> bool {
        let mut uncompared = self.options.ignore.iter().chain(&self.options.latest);
        uncompared.any(|name| name == "w")
    }

    pub(crate) fn corrections(&self) -> impl Iterator<Item = (i64, Row)> {
        let loads = self
            .loads
            .values()
            .filter(|load| load.kind == Kind::Correct);
        loads.map(|load| (self.tick(load.at), load.rows[0]))
    }

    fn keys(&self) -> BTreeSet<i64> {
        let rows = self.loads.values().flat_map(|load| &load.rows);
        &rows.map(|row| row.key).collect::<BTreeSet<_>>() - &self.erased
    }

    /// What holds at each tick, and what the last full copy of each tick had.
    fn states(&self, key: i64) -> (States, States) {
        let rows = self.loads.values().flat_map(|load| &load.rows);
        let times = rows.filter(|row| row.key == key).map(|row| row.time);
        let copies = self.loads.values().filter(|load| load.kind != Kind::Apply);
        let turns = self
            .corrections()
            .map(|(_, row)| self.time_of(self.tick(row.time) + 1));
        let times = times.chain(copies.map(|load| load.at)).chain(turns);
        let mut states = States::new();
        let mut copies = States::new();
        let mut state = None;
        for tick in times.map(|time| self.tick(time)).collect::<BTreeSet<_>>() {
            state = self.settled(key, tick, state, &mut copies);
            states.insert(tick, state);
        }
        (states, copies)
    }

    /// Each cell goes to the tick's greatest change that speaks of it, or to a snapshot loaded later.
    fn settled(
        &self,
        key: i64,
        tick: i64,
        before: Option<Values>,
        copies: &mut States,
    ) -> Option<Values> {
        // The last cell says whether the key exists.
        let cells_of = |row: Option<Values>| row.map_or([None; 3], |[v, w]| [v, w, Some(1)]);
        let row_of =
            |[v, w, exists]: [Option<i64>; 3]| exists.map(|_| [v, w.filter(|_| !self.is_blind)]);
        let mut cells = cells_of(before);
        let mut best = [None; 3];
        for (number, load) in self
            .loads
            .iter()
            .filter(|(_, load)| load.kind != Kind::Correct)
        {
            let rows = load.rows.iter().filter(|row| row.key == key);
            let is_copy = match load.kind {
                Kind::Snapshot => true,
                Kind::Import => !self.cut.contains_key(number),
                Kind::Apply | Kind::Correct => false,
            };
            if is_copy && self.tick(load.at) == tick {
                match rows.clone().max_by_key(|row| row.time) {
                    Some(_) if load.extent.keys_only => {}
                    Some(row) => cells = cells_of(row.values),
                    None if cells[0] >= load.extent.scope => cells = cells_of(None),
                    None => {}
                }
                if load.extent == Extent::default() {
                    copies.insert(tick, row_of(cells));
                }
            }
            for row in rows.filter(|row| load.kind != Kind::Snapshot && self.tick(row.time) == tick)
            {
                let rank = Some((row.time, row.sequence));
                for (cell, value) in cells_of(row.values).into_iter().enumerate() {
                    let speaks = cell == 2
                        || row
                            .values
                            .is_none_or(|values| load.extent.holds(values, cell));
                    if speaks && rank >= best[cell] {
                        (cells[cell], best[cell]) = (value, rank);
                    }
                }
            }
        }
        row_of(cells)
    }

    fn values_at(&self, key: i64, tick: i64) -> Option<Values> {
        *self.states(key).0.range(..=tick).next_back()?.1
    }

    fn versions(&self, key: i64) -> Vec<Version> {
        let (states, copies) = self.states(key);
        let version = |start, end, values| Version {
            key,
            start,
            end,
            values,
        };
        let mut versions = Vec::new();
        let mut since = 0;
        let mut held: Option<Values> = None;
        let mut before = None;
        let compared =
            |row: Option<Values>| row.map(|[v, w]| [v, w.filter(|_| !self.has_detail())]);
        for (tick, state) in states.into_iter().chain([(OPEN, None)]) {
            let mut shown = state;
            for (first, row) in self.corrections() {
                if row.key == key && (first..=self.tick(row.time)).contains(&tick) {
                    shown = row.values.zip(shown).map(|([v, _], [_, w])| [v, w]);
                }
            }
            let copy = copies.get(&tick).copied().flatten();
            let around = [before, state, shown].map(compared);
            let overridden = copy.filter(|_| !around.contains(&compared(copy)));
            if self.options.end_inclusive != Some(true) {
                versions.extend(overridden.map(|copy| version(tick, tick, copy)));
            }
            if compared(shown) != compared(held) {
                versions.extend(held.map(|values| version(since, tick, values)));
                (since, held) = (tick, shown);
            } else if !self.options.latest.is_empty() {
                held = shown;
            }
            before = state;
        }
        versions
    }

    pub(crate) fn history(&self) -> Vec<Version> {
        let versions = self.keys().into_iter().flat_map(|key| self.versions(key));
        self.kept(versions.collect())
    }

    /// What versions say of the time that has not expired, in order.
    pub(crate) fn kept(&self, mut versions: Vec<Version>) -> Vec<Version> {
        let earliest = self.earliest.unwrap_or(i64::MIN);
        versions.retain(|version| version.end > earliest);
        for version in &mut versions {
            version.start = version.start.max(earliest);
        }
        versions.sort_unstable();
        versions
    }

    /// What a new load reports as inserted, updated, deleted and unchanged, and as late. A row is
    /// surely late if its key's open version starts after it; an ended one may lie in a file that is not read.
    pub(crate) fn counts(&self, load: &Load) -> ([u64; 4], RangeInclusive<u64>) {
        let with = |load: &Load| {
            let mut model = self.clone();
            model.loads.insert(self.last_number + 1, load.clone());
            model
        };
        let after = with(load);
        let mut rows = load.rows.clone();
        rows.retain(|row| !self.erased.contains(&row.key));
        // Exact copies collapse.
        rows.sort_by_key(|row| (row.key, row.time, row.sequence));
        rows.dedup();
        let mut spoken: BTreeSet<_> = rows
            .iter()
            .map(|row| (row.key, self.tick(row.time)))
            .collect();
        let mut unchanged = (rows.len() - spoken.len()) as u64;
        if load.kind == Kind::Snapshot {
            let keys = self.keys().into_iter().map(|key| (key, self.tick(load.at)));
            spoken.extend(keys.filter(|&(key, tick)| self.values_at(key, tick).is_some()));
        }
        let [
            mut inserted,
            mut updated,
            mut deleted,
            mut surely_late,
            mut late,
        ] = [0; 5];
        for (key, tick) in spoken {
            let mut others = load.clone();
            others
                .rows
                .retain(|row| (row.key, self.tick(row.time)) != (key, tick));
            let was = match load.kind {
                Kind::Snapshot => self.values_at(key, tick),
                _ => with(&others).values_at(key, tick),
            };
            let now = after.values_at(key, tick);
            // A snapshot does not count the rows that it does not speak of.
            if was == now && rows.iter().all(|row| row.key != key) {
                continue;
            }
            *match (was, now) {
                _ if was == now => &mut unchanged,
                (None, _) => &mut inserted,
                (_, None) => &mut deleted,
                _ => &mut updated,
            } += 1;
            let latest = self.versions(key).into_iter().max();
            if let Some(latest) = latest.filter(|latest| was != now && latest.start > tick) {
                late += 1;
                surely_late += u64::from(latest.end == OPEN);
            }
        }
        ([inserted, updated, deleted, unchanged], surely_late..=late)
    }

    /// The history that some changes make, and the import of that history.
    pub(crate) fn import_of(&self, rows: Vec<Row>) -> (Load, Vec<Version>) {
        let mut source = Self::new(self.options.clone());
        source.apply(&Change::Load(Load {
            kind: Kind::Apply,
            at: 0,
            rows,
            extent: Extent::default(),
        }));
        let versions = source.history();
        let mut changes = BTreeMap::new();
        for version in &versions {
            changes.insert((version.key, version.start), Some(version.values));
            changes.insert((version.key, version.end), None);
        }
        changes.retain(|(_, tick), _| *tick != OPEN);
        let row = |((key, tick), values)| Row {
            key,
            time: self.time_of(tick),
            sequence: 0,
            values,
        };
        let rows: Vec<_> = changes.into_iter().map(row).collect();
        let at = rows.iter().map(|row| row.time).max().unwrap();
        (
            Load {
                kind: Kind::Import,
                at,
                rows,
                extent: Extent::default(),
            },
            versions,
        )
    }

    fn rivals(&self, load: &Load) -> impl Iterator<Item = u64> {
        let slot = |load: &Load| {
            (
                load.kind,
                self.tick(load.at),
                load.extent.keys_only,
                load.extent.scope,
            )
        };
        let is_rival = move |other: &Load| slot(other) == slot(load) && load.kind != Kind::Correct;
        let rivals = self.loads.iter().filter(move |(_, other)| is_rival(other));
        rivals.map(|(number, _)| *number)
    }

    fn is_copy(&self, load: &Load, of: u64) -> bool {
        let speaks = |(_, later): (_, &Load)| later.kind != Kind::Correct && later.at == load.at;
        // Rows in memory are never the same file.
        let is_said_anew = self.options.time.is_none()
            && load.kind == Kind::Apply
            && self.loads.range(of + 1..).any(speaks);
        self.loads[&of] == *load && !self.cut.contains_key(&of) && !is_said_anew
    }

    /// The load in force that this one repeats.
    pub(crate) fn repeated(&self, load: &Load) -> Option<u64> {
        self.rivals(load).find(|rival| self.is_copy(load, *rival))
    }

    fn first_tick(&self, load: &Load) -> i64 {
        match load.kind {
            Kind::Correct => self.tick(load.at),
            _ => self.tick(load.rows.iter().map(|row| row.time).min().unwrap()),
        }
    }

    /// What a rollback leaves of a load.
    fn cut_short(&self, load: &Load, to: i64) -> Option<Load> {
        let mut left = load.clone();
        if load.kind == Kind::Correct && self.tick(load.rows[0].time) > self.tick(to) {
            left.rows[0].time = to;
        }
        left.rows.retain(|row| self.tick(row.time) <= self.tick(to));
        (self.first_tick(load) <= self.tick(to)).then_some(left)
    }

    fn coming_back(&self, undone: u64) -> impl Iterator<Item = &Load> {
        let replaced = self.replaced.iter();
        replaced.filter_map(move |((_, by), load)| load.as_ref().filter(|_| *by == undone))
    }

    fn refuses_redo(&self, number: u64) -> bool {
        let Some(load) = self.said.get(&number) else {
            return true;
        };
        let is_in_its_place = |(other, rival): (&u64, &Load)| {
            *other != number
                && (self.replaced.contains_key(&(number, *other))
                    || self.ever_replaced.contains(&(*other, number))
                    || (load.kind, rival.kind) == (Kind::Import, Kind::Import)
                    || (load.kind == Kind::Snapshot && self.rivals(load).any(|n| n == *other)))
        };
        let before = match self
            .cut
            .get(&number)
            .filter(|_| self.loads.contains_key(&number) && load.kind != Kind::Correct)
        {
            Some(last) => *last,
            None => self.first_tick(load) - 1,
        };
        Some(before) < self.earliest || self.loads.iter().any(is_in_its_place)
    }

    /// Whether a load that says less than everything spans this tick.
    fn says_less_at(&self, tick: i64) -> bool {
        let spans = |load: &Load| {
            self.first_tick(load) <= tick && load.rows.iter().any(|row| self.tick(row.time) >= tick)
        };
        self.loads
            .values()
            .any(|load| load.extent != Extent::default() && spans(load))
    }

    pub(crate) fn refuses(&self, change: &Change) -> bool {
        let has_expired = |tick| Some(tick) < self.earliest;
        // Without a load, the table at its first tick follows from the tick before.
        let must_stay = |number: u64| has_expired(self.first_tick(&self.loads[&number]) - 1);
        match change {
            Change::Load(load) | Change::Replace(load) if load.kind == Kind::Correct => {
                let (first, Row { key, time, .. }) = (self.tick(load.at), load.rows[0]);
                let meets = |version: &Version| {
                    version.key == key
                        && version.start.max(first) < version.end.min(self.tick(time) + 1)
                };
                has_expired(first - 1) || !self.history().iter().any(meets)
            }
            Change::Load(load) | Change::Replace(load) => {
                let repeated = self.repeated(load);
                let replaced: Vec<_> = self
                    .rivals(load)
                    .filter(|n| !self.is_copy(load, *n))
                    .collect();
                let replaces = matches!(change, Change::Replace(_)) && load.kind == Kind::Apply;
                let is_blank =
                    self.loads.is_empty() && self.earliest.is_none() && self.erased.is_empty();
                let first = self.first_tick(load);
                let changes = repeated.is_none()
                    || (matches!(change, Change::Replace(_)) && !replaced.is_empty());
                (changes && has_expired(first - i64::from(self.says_less_at(first))))
                    || (load.extent.keys_only && self.is_new())
                    || (replaces && replaced.into_iter().any(must_stay))
                    || (load.kind == Kind::Import && !is_blank)
            }
            Change::Undo(number) if self.loads.contains_key(number) => {
                let mut back = self.coming_back(*number);
                must_stay(*number) || back.any(|load| has_expired(self.first_tick(load) - 1))
            }
            Change::Undo(number) => !self.undone.contains(number),
            Change::Rollback(to) => has_expired(self.tick(*to)),
            Change::Redo(number) => !self.has_done(change) && self.refuses_redo(*number),
            Change::EraseLoad(number) => {
                *number > self.last_number || self.loads.contains_key(number)
            }
            Change::Expire(before) => {
                let needs_past = |(first, row): (i64, Row)| {
                    (first..=self.tick(row.time) + 1).contains(&self.tick(*before))
                };
                !self.has_done(change) && self.corrections().any(needs_past)
            }
            Change::Alter | Change::Recast => self.is_new(),
            Change::Erase(_) | Change::ForgetColumn | Change::Tidy => false,
        }
    }

    /// Whether there is nothing left for a change to do.
    pub(crate) fn has_done(&self, change: &Change) -> bool {
        match change {
            Change::Load(load) | Change::Replace(load) => self.repeated(load).is_some(),
            Change::Undo(number) => self.undone.contains(number),
            Change::Rollback(to) => {
                let mut rows = self.loads.values().flat_map(|load| &load.rows);
                rows.all(|row| self.tick(row.time) <= self.tick(*to))
            }
            Change::Redo(number) => {
                self.loads.contains_key(number) && !self.cut.contains_key(number)
            }
            Change::EraseLoad(number) => {
                *number <= self.last_number && !self.said.contains_key(number)
            }
            Change::Erase(key) => self.erased.contains(key),
            Change::Expire(before) => Some(self.tick(*before)) <= self.earliest,
            Change::ForgetColumn => self.is_blind,
            Change::Alter | Change::Recast | Change::Tidy => true,
        }
    }

    pub(crate) fn apply(&mut self, change: &Change) {
        match change {
            Change::Load(load) | Change::Replace(load) => {
                let number = self.repeated(load).unwrap_or(self.last_number + 1);
                let rivals = self
                    .rivals(load)
                    .filter(|rival| !self.is_copy(load, *rival));
                let replaces = matches!(change, Change::Replace(_));
                for rival in Vec::from_iter(rivals.filter(|_| replaces)) {
                    self.replaced
                        .insert((rival, number), self.loads.remove(&rival));
                    self.ever_replaced.insert((rival, number));
                }
                self.loads.insert(number, load.clone());
                self.said.insert(number, load.clone());
                self.last_number = self.last_number.max(number);
            }
            Change::Undo(number) if self.loads.contains_key(number) => {
                self.loads.remove(number);
                self.undone.insert(*number);
                for ((back, _), load) in self.replaced.extract_if(.., |(_, by), _| by == number) {
                    self.loads.extend(load.map(|load| (back, load)));
                }
            }
            Change::Undo(_) => {}
            Change::Redo(number) => {
                self.loads.insert(*number, self.said[number].clone());
                self.replaced.retain(|(replaced, _), _| replaced != number);
                self.cut.remove(number);
                self.undone.remove(number);
            }
            Change::EraseLoad(number) => {
                self.said.remove(number);
                self.replaced.retain(|(replaced, _), _| replaced != number);
            }
            Change::Rollback(to) => {
                let before = self.clone();
                let mut cut_short = |number: u64, load: &Load| {
                    let left = before.cut_short(load, *to);
                    if left.as_ref() != Some(load) {
                        self.cut.insert(number, before.tick(*to));
                    }
                    left
                };
                let loads = before.loads.iter();
                self.loads = loads
                    .filter_map(|(n, load)| Some((*n, cut_short(*n, load)?)))
                    .collect();
                for ((number, _), load) in &mut self.replaced {
                    *load = load.as_ref().and_then(|load| cut_short(*number, load));
                }
            }
            Change::Erase(key) => self.erased.extend([key]),
            Change::Expire(before) => self.earliest = self.earliest.max(Some(self.tick(*before))),
            Change::ForgetColumn => self.is_blind = true,
            Change::Alter | Change::Recast | Change::Tidy => {}
        }
    }

    /// The versions that a table of these options has, in order.
    pub(crate) async fn stored(&self, table: &Table) -> zipper::Result<Vec<Version>> {
        let batches = table.versions(None, None).await?.collect().await?;
        Ok(self.versions_in(&batches))
    }

    pub(crate) fn versions_in(&self, batches: &[RecordBatch]) -> Vec<Version> {
        let inclusive = i64::from(self.options.end_inclusive == Some(true));
        let mut versions = Vec::new();
        for batch in batches {
            let renamed = |name| batch.column_by_name(&format!("new_{name}"));
            let column = |name| match batch.column_by_name(name).or(renamed(name)) {
                Some(values) => {
                    let integers = cast(values, &DataType::Int64).unwrap();
                    integers.as_primitive::<Int64Type>().iter().collect()
                }
                None => vec![None; batch.num_rows()],
            };
            let columns = ["n", "start_time", "end_time", "v", "w"].map(column);
            for row in 0..batch.num_rows() {
                let [key, start, end, v, w] = columns.each_ref().map(|column| column[row]);
                let is_open = end.is_none_or(|end| end > self.tick(2 * FIRST_DAY * DAY));
                assert!(
                    !is_open || end.is_none() == (self.options.open_end == Some(OpenEnd::Null))
                );
                versions.push(Version {
                    key: key.unwrap(),
                    start: start.unwrap(),
                    end: if is_open {
                        OPEN
                    } else {
                        end.unwrap() + inclusive
                    },
                    values: [v, w.filter(|_| !self.is_blind)],
                });
            }
        }
        versions.sort_unstable();
        versions
    }
}
