//! A list that is cheap to copy and to compare, however long it grows.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Copies share each run of so many items, until one of them changes it.
pub(crate) const RUN_ITEMS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<T>", into = "Vec<T>")]
pub(crate) struct SharedList<T: Clone> {
    /// Every run but the last is full.
    runs: Vec<Arc<Vec<T>>>,
}

impl<T: Clone> SharedList<T> {
    pub(crate) fn len(&self) -> usize {
        let last = self.runs.last();
        last.map_or(0, |last| (self.runs.len() - 1) * RUN_ITEMS + last.len())
    }

    pub(crate) fn runs(&self) -> &[Arc<Vec<T>>] {
        &self.runs
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + Clone {
        self.runs.iter().flat_map(|run| run.iter())
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.runs.iter_mut().flat_map(Arc::make_mut)
    }

    pub(crate) fn last_mut(&mut self) -> Option<&mut T> {
        Arc::make_mut(self.runs.last_mut()?).last_mut()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        *self = self.iter().take(len).cloned().collect();
    }

    pub(crate) fn push(&mut self, item: T) {
        match self.runs.last_mut().filter(|run| run.len() < RUN_ITEMS) {
            Some(run) => Arc::make_mut(run).push(item),
            None => self.runs.push(vec![item].into()),
        }
    }
}

impl<T: Clone> Default for SharedList<T> {
    fn default() -> Self {
        Self { runs: Vec::new() }
    }
}

impl<T: Clone> Index<usize> for SharedList<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.runs[index / RUN_ITEMS][index % RUN_ITEMS]
    }
}

impl<T: Clone> IndexMut<usize> for SharedList<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut Arc::make_mut(&mut self.runs[index / RUN_ITEMS])[index % RUN_ITEMS]
    }
}

impl<T: Clone> FromIterator<T> for SharedList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = items.into_iter();
        let run = || {
            let mut run = Vec::with_capacity(RUN_ITEMS);
            run.extend(items.by_ref().take(RUN_ITEMS));
            (!run.is_empty()).then(|| run.into())
        };
        Self {
            runs: std::iter::from_fn(run).collect(),
        }
    }
}

impl<T: Clone> From<Vec<T>> for SharedList<T> {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Clone> From<SharedList<T>> for Vec<T> {
    fn from(list: SharedList<T>) -> Self {
        list.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_a_copy_copies_one_run() {
        let original: SharedList<_> = (0..2 * RUN_ITEMS).collect();
        let mut copy = original.clone();
        copy[RUN_ITEMS] = 0;
        copy.push(7);
        assert!(original.iter().copied().eq(0..2 * RUN_ITEMS));
        assert_eq!([copy[RUN_ITEMS], copy[copy.len() - 1]], [0, 7]);
        assert!(Arc::ptr_eq(&original.runs[0], &copy.runs[0]));
    }
}
