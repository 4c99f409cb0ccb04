//! The memory pool of queries.

use std::fmt;

use datafusion::error::Result as PlanResult;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::exec::resources::Tuning;

/// DataFusion's fair pool, in which an operator can always have the few batches without which it cannot
/// even spill. A sort that merges its runs takes all that is free, and the others would fail.
#[derive(Debug)]
pub(super) struct Pool {
    fair: FairSpillPool,
    assured: usize,
    /// With all that was assured.
    most: usize,
}

impl Pool {
    /// It counts what operators hold, not what scans decode, so it shares out only a part of the memory.
    pub(super) fn new(tuning: &Tuning) -> Self {
        let memory = tuning.memory as usize;
        Self {
            fair: FairSpillPool::new(memory / 4 * 3),
            assured: memory / tuning.threads / 16,
            most: memory / 4 * 5,
        }
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.fair.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> PlanResult<()> {
        if reservation.size() + bytes > self.assured || self.reserved() + bytes > self.most {
            return self.fair.try_grow(reservation, bytes);
        }
        self.fair.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.fair, f)
    }
}
