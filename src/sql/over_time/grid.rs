//! Nets changes in an array, where the groups and the ticks are few.
//!
//! That is so for most reports at day grain. A hash table of the same changes is several times as
//! large, and waits for each of its cache misses in turn.

use crate::model::clock::{OPEN, Tick};

/// The counter of a group's rows. Those of each column follow it.
pub(super) const ROWS: u32 = 0;

/// How many groups and which ticks a grid has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GridSize {
    groups: usize,
    first: Tick,
    last: Tick,
}

impl GridSize {
    pub(super) fn of(groups: usize, from: &[Tick], until: &[Tick]) -> Option<Self> {
        let ends = from.iter().zip(until);
        let ends = ends.map(|(&from, &until)| if until == OPEN { from } else { until });
        Some(Self {
            groups,
            first: from.iter().copied().min()?,
            last: ends.max()?,
        })
    }

    /// Enough for both. What must grow gets room to spare, so that it seldom grows again.
    pub(super) fn with(self, other: Self) -> Self {
        let spare = self.last.saturating_sub(self.first) / 2;
        Self {
            groups: match other.groups > self.groups {
                true => other.groups + self.groups / 2,
                false => self.groups,
            },
            first: match other.first < self.first {
                true => other.first.saturating_sub(spare),
                false => self.first,
            },
            last: match other.last > self.last {
                true => other.last.saturating_add(spare),
                false => self.last,
            },
        }
    }

    /// A group has a cell for each tick, and one more that takes the open ends without a branch.
    fn width(self) -> u64 {
        self.last.abs_diff(self.first).saturating_add(2)
    }

    pub(super) fn cells(self) -> u64 {
        self.width().saturating_mul(self.groups as u64)
    }
}

#[derive(Debug)]
pub(super) struct TickGrid {
    pub extent: GridSize,
    width: usize,
    /// The cells of [`ROWS`], which every row changes. They are narrower, to stay in the cache.
    rows: Vec<i64>,
    /// The cells of each other counter, or none if it has had no change.
    counters: Vec<Vec<i128>>,
}

impl TickGrid {
    pub(super) fn new(extent: GridSize) -> Self {
        Self {
            extent,
            width: extent.width() as usize,
            rows: vec![0; extent.cells() as usize],
            counters: Vec::new(),
        }
    }

    /// `tick` is within the extent, or is open and then counts for nothing.
    #[inline]
    fn cell(&self, group: usize, tick: Tick) -> usize {
        group * self.width + tick.abs_diff(self.extent.first).min(self.width as u64 - 1) as usize
    }

    pub(super) fn count(&mut self, groups: &[usize], from: &[Tick], until: &[Tick]) {
        for ((group, from), until) in groups.iter().zip(from).zip(until) {
            let (start, end) = (self.cell(*group, *from), self.cell(*group, *until));
            self.rows[start] += 1;
            self.rows[end] -= 1;
        }
    }

    #[inline]
    pub(super) fn add(&mut self, group: usize, counter: u32, tick: Tick, amount: i128) {
        let cell = self.cell(group, tick);
        if counter == ROWS {
            self.rows[cell] += amount as i64;
            return;
        }
        let counter = counter as usize;
        if self.counters.get(counter).is_none_or(Vec::is_empty) {
            self.make_cells(counter);
        }
        let cell = &mut self.counters[counter][cell];
        *cell = cell.wrapping_add(amount);
    }

    #[cold]
    fn make_cells(&mut self, counter: usize) {
        let count = self.counters.len().max(counter + 1);
        self.counters.resize_with(count, Vec::new);
        self.counters[counter] = vec![0; self.extent.cells() as usize];
    }

    /// Gives `visit` the group, counter, tick and amount of every change that did not cancel out.
    pub(super) fn drain(self, mut visit: impl FnMut(usize, u32, Tick, i128)) {
        let rows = (ROWS, self.rows.into_iter().map(i128::from).collect());
        for (counter, cells) in (0..).zip(self.counters).chain([rows]) {
            for (group, cells) in cells.chunks(self.width).enumerate() {
                let ticks = (self.extent.first..=self.extent.last).zip(cells);
                for (tick, amount) in ticks.filter(|(_, amount)| **amount != 0) {
                    visit(group, counter, tick, *amount);
                }
            }
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let counters = self.counters.iter().map(|cells| size_of_val(&cells[..]));
        size_of_val(&self.rows[..]) + counters.sum::<usize>()
    }
}
