//! How the totals of groups of rows change over time.
//!
//! A row adds to some of its group's *counters* when it starts, and takes the same away when it
//! ends. Counters are integers, so a total is exact however many rows have come and gone.

use arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder};
use datafusion::common::HashMap;

use crate::model::clock::{OPEN, Tick};

/// Beyond this many, a table would no longer fit in the processor's cache.
const MOST_NETTED: usize = 1 << 19;
const PACKED_BYTES: usize = size_of::<Tick>() + size_of::<u32>() + size_of::<i128>();

#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub tick: Tick,
    pub counter: u32,
    pub amount: i128,
    /// Counted from the first group ever, and not from the first that is left.
    group: u32,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    /// Recent changes, with those of one group, counter and tick added up.
    netted: HashMap<(u32, u32, Tick), i128>,
    listed: Vec<Change>,
    /// Set where every group is one row, so that netting would only cost time.
    never_nets: bool,
    /// Whether the list runs from the last group and tick to the first.
    is_sorted: bool,
    taken_groups: u32,
    pub groups: usize,
}

impl Changes {
    pub(super) fn of_single_rows() -> Self {
        Self {
            never_nets: true,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn add(
        &mut self,
        group: usize,
        counter: u32,
        (from, until): (Tick, Tick),
        amount: i128,
    ) {
        self.add_at(group, counter, from, amount);
        if until != OPEN {
            self.add_at(group, counter, until, amount.wrapping_neg());
        }
    }

    #[inline]
    fn add_at(&mut self, group: usize, counter: u32, tick: Tick, amount: i128) {
        let group = self.taken_groups + group as u32;
        if self.never_nets {
            self.is_sorted = false;
            return self.listed.push(Change {
                tick,
                counter,
                amount,
                group,
            });
        }
        let net = self.netted.entry((group, counter, tick)).or_default();
        *net = net.wrapping_add(amount);
        if self.netted.len() > MOST_NETTED {
            self.list();
        }
    }

    fn list(&mut self) {
        self.is_sorted &= self.netted.is_empty();
        let netted = self.netted.drain().filter(|(_, amount)| *amount != 0);
        self.listed
            .extend(netted.map(|((group, counter, tick), amount)| Change {
                tick,
                counter,
                amount,
                group,
            }));
    }

    /// Gives `visit` the changes of each of the first `count` groups, by tick, and forgets them.
    pub(super) fn take(&mut self, count: usize, mut visit: impl FnMut(&[Change])) {
        if !self.netted.is_empty() {
            self.list();
        }
        if !self.is_sorted {
            self.listed
                .sort_unstable_by_key(|change| std::cmp::Reverse((change.group, change.tick)));
            self.is_sorted = true;
        }
        for _ in 0..count {
            let others = self
                .listed
                .iter()
                .rposition(|change| change.group != self.taken_groups);
            let first = others.map_or(0, |last| last + 1);
            self.listed[first..].reverse();
            visit(&self.listed[first..]);
            self.listed.truncate(first);
            self.taken_groups += 1;
        }
        self.groups -= count;
        if self.groups == 0 {
            *self = Self::default();
        }
    }

    /// As [`Changes::take`], with each group's changes as bytes that [`Changes::merge`] reads.
    pub(super) fn take_packed(&mut self, count: usize) -> ArrayRef {
        let mut groups = LargeBinaryBuilder::new();
        let mut bytes = Vec::new();
        self.take(count, |changes| {
            bytes.clear();
            for change in changes {
                bytes.extend(change.tick.to_le_bytes());
                bytes.extend(change.counter.to_le_bytes());
                bytes.extend(change.amount.to_le_bytes());
            }
            groups.append_value(&bytes);
        });
        std::sync::Arc::new(groups.finish())
    }

    pub(super) fn merge(&mut self, packed: &ArrayRef, groups: &[usize]) {
        let unpack = |bytes: &[u8], group: usize| {
            let (tick, rest) = bytes.split_first_chunk()?;
            let (counter, rest) = rest.split_first_chunk()?;
            Some(Change {
                tick: Tick::from_le_bytes(*tick),
                counter: u32::from_le_bytes(*counter),
                amount: i128::from_le_bytes(*rest.first_chunk()?),
                group: self.taken_groups + group as u32,
            })
        };
        for (bytes, group) in packed.as_binary::<i64>().iter().zip(groups) {
            let changes = bytes.unwrap_or_default().chunks(PACKED_BYTES);
            self.listed
                .extend(changes.filter_map(|bytes| unpack(bytes, *group)));
        }
        self.is_sorted = false;
    }

    pub(super) fn bytes(&self) -> usize {
        (self.netted.capacity() + self.listed.capacity()) * size_of::<Change>()
    }
}
