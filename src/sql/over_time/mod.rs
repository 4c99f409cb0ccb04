//! A query's answer on every day, computed from the versions' periods and never day by day.
//!
//! Each relation of the query's plan is *lifted*: its rows gain the period in which they hold.
//!
//! ```text
//! table              a version holds from its start until its end
//! filter, select     a row keeps its period
//! join               a pair holds while both of its rows do
//! group, distinct    a sweep over each group's starts and ends finds where its totals change
//! ```
//!
//! A last sweep makes one of the equal rows that touch. All of it is an ordinary plan, so it spills
//! and runs on a cluster as any other does.

mod changes;
mod grid;
mod grouping;
mod joining;
mod lift;
pub(super) mod query;
pub(super) mod sweep;
pub(super) mod tables;
mod timed;
mod totals;
