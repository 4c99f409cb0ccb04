//! The temporal questions as DataFusion plans. They hide the interval convention and the open end.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions::expr_fn::{concat_ws, nullif};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};

use datafusion::scalar::ScalarValue;

use super::functions;
use super::provider::History;
use crate::error::{Result, refuse};
use crate::model::clock::{Clock, Grain, OpenEnd, Tick};
use crate::model::ledger::check_kept;

pub(crate) const TIME: &str = "_time";
pub(crate) const CHANGE: &str = "_change";
pub(crate) const CHANGED: &str = "_changed";
const UNTIL: &str = "zipper_until";

impl History {
    fn clock(&self) -> &Clock {
        self.layout.clock()
    }

    fn start(&self) -> Expr {
        ident(&self.layout.settings.start_column)
    }

    fn end(&self) -> Expr {
        ident(&self.layout.settings.end_column)
    }

    pub(crate) fn key(&self) -> impl Iterator<Item = Expr> {
        self.layout
            .key_columns
            .iter()
            .map(|key| ident(self.layout.source.field(*key).name()))
    }

    fn source(&self) -> impl Iterator<Item = Expr> {
        self.layout
            .source
            .fields()
            .iter()
            .map(|field| ident(field.name()))
    }

    fn rows(&self) -> Result<LogicalPlanBuilder> {
        Ok(LogicalPlanBuilder::scan(
            "history",
            provider_as_source(Arc::new(self.clone())),
            None,
        )?)
    }

    /// A tick that may be asked about. Nothing starts at the open end or later.
    fn kept(&self, tick: Tick) -> Result<Tick> {
        check_kept(self.earliest, self.clock(), tick).map(|()| tick.min(self.clock().limit() - 1))
    }

    fn valid_at(&self, tick: Tick) -> Expr {
        self.start()
            .lt_eq(self.clock().literal(tick))
            .and(self.clock().ends_after(self.end(), tick))
    }

    /// Leaves out the versions that start and end at one tick.
    fn lasts(&self) -> Expr {
        match (self.clock().end_inclusive, self.clock().open_end) {
            (true, _) => lit(true),
            (false, OpenEnd::Null) => self.start().lt(self.end()).or(self.end().is_null()),
            (false, _) => self.start().lt(self.end()),
        }
    }

    pub(crate) fn as_of(&self, tick: Tick) -> Result<LogicalPlan> {
        Ok(self
            .rows()?
            .filter(self.valid_at(self.kept(tick)?))?
            .project(self.source())?
            .build()?)
    }

    /// The versions that are valid at some time of a period; without one, every stored row.
    pub(crate) fn versions(&self, from: Option<Tick>, to: Option<Tick>) -> Result<LogicalPlan> {
        check_period(self.clock(), from, to)?;
        let ends_late = from
            .map(|from| self.kept(from))
            .transpose()?
            .map(|from| self.clock().ends_after(self.end(), from));
        let starts_early = to
            .map(|to| self.kept(to))
            .transpose()?
            .map(|to| self.start().lt_eq(self.clock().literal(to)));
        match ends_late.into_iter().chain(starts_early).reduce(Expr::and) {
            Some(overlaps) => Ok(self.rows()?.filter(overlaps.and(self.lasts()))?.build()?),
            None => Ok(self.rows()?.build()?),
        }
    }

    /// Every row, with its start and end under other names, for a join at each row's own time.
    pub(super) fn spans(&self, start: &str, end: &str) -> Result<LogicalPlan> {
        Ok(self
            .rows()?
            .project(
                self.source()
                    .chain([self.start().alias(start), self.end().alias(end)]),
            )?
            .build()?)
    }

    pub(crate) fn changes(&self, from: Tick, to: Tick) -> Result<LogicalPlan> {
        check_period(self.clock(), Some(from), Some(to))?;
        // What changed at a tick shows only against the tick before.
        let (clock, before, to) = (self.clock(), self.kept(from - 1)?, self.kept(to)?);
        let started = self
            .start()
            .gt(clock.literal(before))
            .and(self.start().lt_eq(clock.literal(to)));
        let ended = clock
            .ends_after(self.end(), before)
            .and(clock.ended_by(self.end(), to));
        let (integer, one) = if clock.grain == Grain::Day {
            (DataType::Int32, lit(1_i32))
        } else {
            (DataType::Int64, lit(1_i64))
        };
        let until = if clock.end_inclusive {
            cast(cast(self.end(), integer) + one, clock.data_type())
        } else {
            self.end()
        };
        let old = self
            .rows()?
            .filter(ended.and(self.lasts()))?
            .project(self.source().chain([until.alias(UNTIL)]))?;
        let new = self
            .rows()?
            .filter(started.and(self.lasts()))?
            .project(self.source().chain([self.start().alias(UNTIL)]))?;
        self.compare(old, new, true)
    }

    pub(crate) fn diff(&self, from: Tick, to: Tick) -> Result<LogicalPlan> {
        let (clock, from, to) = (self.clock(), self.kept(from)?, self.kept(to)?);
        // A version that is valid at both times cannot differ, and is never read into the join.
        let only_at = |tick: Tick, other: Tick| {
            let not_at_other = if other > tick {
                clock.ended_by(self.end(), other)
            } else {
                self.start().gt(clock.literal(other))
            };
            self.rows()?
                .filter(self.valid_at(tick).and(not_at_other))?
                .project(self.source().chain([self.start().alias(UNTIL)]))
                .map_err(crate::Error::from)
        };
        self.compare(only_at(from, to)?, only_at(to, from)?, false)
    }

    /// Pairs old rows with new ones by key and, if `by_time`, by the tick at which one gave way to the other.
    fn compare(
        &self,
        old: LogicalPlanBuilder,
        new: LogicalPlanBuilder,
        by_time: bool,
    ) -> Result<LogicalPlan> {
        let of = |side: &str, name: &str| {
            Expr::Column(Column::new(Some(TableReference::bare(side)), name))
        };
        let columns = &self.layout.settings.columns;
        if let Some(column) = columns
            .iter()
            .find(|column| [TIME, CHANGE, CHANGED].contains(&column.name.as_str()))
        {
            refuse!(
                "the table's column '{}' is named like one that this result adds; use versions or as_of",
                column.name
            );
        }
        // A table that has no columns yet has no key to join on.
        let until = (by_time || columns.is_empty()).then_some(UNTIL);
        let on = self
            .layout
            .key_columns
            .iter()
            .map(|key| columns[*key].name.as_str())
            .chain(until);
        let joined = old.alias("old")?.join_on(
            new.alias("new")?.build()?,
            JoinType::Full,
            on.map(|name| of("old", name).eq(of("new", name))),
        )?;

        let (is_insert, is_delete) = (of("old", UNTIL).is_null(), of("new", UNTIL).is_null());
        let differs = |column: &usize| {
            let name = &columns[*column].name;
            (
                name,
                functions::differs(&columns[*column].kind, of("old", name), of("new", name)),
            )
        };
        let differing: Vec<_> = self.layout.compared_columns.iter().map(differs).collect();
        let names = differing
            .iter()
            .map(|(name, differs)| when(differs.clone(), lit(*name)).end())
            .chain([Ok(lit(ScalarValue::Utf8(None)))]);
        let changed = nullif(
            concat_ws(lit(","), names.collect::<Result<_, _>>()?),
            lit(""),
        );
        let latest =
            |name: &str| when(is_delete.clone(), of("old", name)).otherwise(of("new", name));

        let mut output = if by_time {
            vec![latest(UNTIL)?.alias(TIME)]
        } else {
            vec![]
        };
        output.push(
            when(is_insert.clone(), lit("insert"))
                .when(is_delete.clone(), lit("delete"))
                .otherwise(lit("update"))?
                .alias(CHANGE),
        );
        output.push(
            when(!is_insert.or(is_delete.clone()), changed)
                .end()?
                .alias(CHANGED),
        );
        for column in columns {
            output.push(latest(&column.name)?.alias(&column.name));
        }
        // A value that changed and changed back is no difference.
        Ok(joined
            .project(output)?
            .filter(
                ident(CHANGE)
                    .not_eq(lit("update"))
                    .or(ident(CHANGED).is_not_null()),
            )?
            .build()?)
    }
}

pub(super) fn check_period(clock: &Clock, from: Option<Tick>, to: Option<Tick>) -> Result<()> {
    match from.zip(to) {
        Some((from, to)) if from > to => {
            refuse!(
                "the period ends on {}, before it starts on {}",
                clock.show(to),
                clock.show(from)
            )
        }
        _ => Ok(()),
    }
}
