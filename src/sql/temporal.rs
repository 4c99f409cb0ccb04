//! The temporal questions as DataFusion plans. They hide the interval convention and the open end.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions::expr_fn::named_struct;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast, ident,
    lit, when,
};

use super::provider::History;
use super::{functions, version_key};
use crate::error::{Result, refusal, refuse};
use crate::model::clock::{Clock, Grain, OpenEnd, Tick};
use crate::model::ledger::check_kept;

pub(crate) const TIME: &str = "_time";
pub(crate) const CHANGE: &str = "_change";
pub(crate) const CHANGED: &str = "_changed";
const VERSION_KEY: &str = "_version_key";
const VERSION: &str = "_version";
const CURRENT: &str = "_current";
const UNTIL: &str = "zipper_until";
const ROW: &str = "zipper_row";
/// What a table is called inside these plans.
pub(super) const STORED_ROWS: &str = "zipper_history";

impl History {
    fn clock(&self) -> &Clock {
        self.layout.clock()
    }

    pub(super) fn start(&self) -> Expr {
        ident(&self.layout.settings.start_column)
    }

    pub(super) fn end(&self) -> Expr {
        ident(&self.layout.settings.end_column)
    }

    /// The first tick at which a version is no longer valid.
    fn exclusive_end(&self) -> Expr {
        let clock = self.clock();
        let next = match (clock.end_inclusive, clock.grain) {
            (false, _) => return self.end(),
            (true, Grain::Day) => cast(self.end(), DataType::Int32) + lit(1_i32),
            (true, Grain::Timestamp) => cast(self.end(), DataType::Int64) + lit(1_i64),
        };
        cast(next, clock.data_type())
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

    fn scan(&self, name: TableReference) -> Result<LogicalPlanBuilder> {
        let source = provider_as_source(Arc::new(self.clone()));
        Ok(LogicalPlanBuilder::scan(name, source, None)?)
    }

    fn rows(&self) -> Result<LogicalPlanBuilder> {
        self.scan(STORED_ROWS.into())
    }

    /// The versions that are valid at some time, under the given name.
    pub(super) fn lasting(&self, name: TableReference) -> Result<LogicalPlanBuilder> {
        Ok(self.scan(name)?.filter(self.lasts())?)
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

    pub(super) fn all(&self) -> Result<LogicalPlan> {
        Ok(self.lasting(STORED_ROWS.into())?.build()?)
    }

    /// As [`History::versions`], for a period that leaves out its end.
    pub(super) fn until(&self, from: Tick, until: Tick) -> Result<LogicalPlan> {
        check_period(self.clock(), Some(from), Some(until))?;
        if from == until {
            return Ok(self.rows()?.filter(lit(false))?.build()?);
        }
        self.versions(Some(from), Some(until - 1))
    }

    /// Each lasting version, or each that is valid `at` a tick, with what a star schema expects.
    pub(crate) fn dimension(&self, at: Option<Tick>) -> Result<LogicalPlan> {
        self.check_unused([VERSION_KEY, VERSION, CURRENT])?;
        let clock = self.clock();
        let by_start = vec![self.start().sort(true, false)];
        let number = row_number()
            .partition_by(self.key().collect())
            .order_by(by_start)
            .build()?;
        let is_open = match clock.open_end {
            OpenEnd::Null => self.end().is_null(),
            OpenEnd::Date(_) => self.end().gt_eq(clock.literal(clock.limit())),
        };
        let key = version_key::function().call(self.key().chain([self.start()]).collect());
        let added = [
            self.start(),
            self.end(),
            key.alias(VERSION_KEY),
            cast(ident(VERSION), DataType::Int64).alias(VERSION),
            is_open.alias(CURRENT),
        ];
        let mut rows = self
            .lasting(STORED_ROWS.into())?
            .window([number.alias(VERSION)])?;
        if let Some(tick) = at {
            rows = rows.filter(self.valid_at(self.kept(tick)?))?;
        }
        Ok(rows.project(self.source().chain(added))?.build()?)
    }

    /// Refuses a table that has a column of one of the names that a result adds.
    fn check_unused(&self, added: [&str; 3]) -> Result<()> {
        let mut names = self
            .layout
            .settings
            .columns
            .iter()
            .map(|column| &column.name);
        names.find(|name| added.contains(&name.as_str())).map_or(Ok(()), |name| {
            let error = refusal!("the table's column '{name}' is named like one that this result adds; use versions or as_of");
            Err(error.in_column(name))
        })
    }

    /// Every row, with its half-open period under other names, for a join at each row's own time.
    pub(super) fn spans(&self, start: &str, end: &str) -> Result<LogicalPlan> {
        Ok(self
            .rows()?
            .project(
                self.source()
                    .chain([self.start().alias(start), self.exclusive_end().alias(end)]),
            )?
            .build()?)
    }

    /// As [`History::spans`], with the columns of [`History::dimension`].
    pub(super) fn dimension_spans(&self, start: &str, end: &str) -> Result<LogicalPlan> {
        let rows = self.dimension(None)?;
        let columns = rows.schema().columns().into_iter().map(Expr::Column);
        let period = [self.start().alias(start), self.exclusive_end().alias(end)];
        Ok(LogicalPlanBuilder::from(rows)
            .project(columns.chain(period))?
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
        let old = self
            .rows()?
            .filter(ended.and(self.lasts()))?
            .project(self.packed(self.exclusive_end()))?;
        let new = self
            .rows()?
            .filter(started.and(self.lasts()))?
            .project(self.packed(self.start()))?;
        self.compare(old, new, true)
    }

    /// The changes of a period that `other`, a history of the same columns, lacks.
    pub(crate) fn changes_beyond(&self, other: &Self, from: Tick, to: Tick) -> Result<LogicalPlan> {
        let side = |history: &Self, name| -> Result<_> {
            let own = [TIME, CHANGE, CHANGED].map(ident).into_iter();
            let changes = LogicalPlanBuilder::from(history.changes(from, to)?);
            let packed = changes.project(history.packed(ident(TIME)).chain(own))?;
            Ok(packed.alias(name)?)
        };
        let of = |side: &str, name: &str| {
            Expr::Column(Column::new(Some(TableReference::bare(side)), name))
        };
        let columns = &self.layout.settings.columns;
        let keys = self
            .layout
            .key_columns
            .iter()
            .map(|key| columns[*key].name.as_str());
        let on = keys
            .chain([UNTIL])
            .map(|name| of("new", name).eq(of("old", name)));
        let joined =
            side(self, "new")?.join_on(side(other, "old")?.build()?, JoinType::Left, on)?;
        let differs =
            |name| binary_expr(of("new", name), Operator::IsDistinctFrom, of("old", name));
        let changed = functions::changed(&self.layout, of("old", ROW), of("new", ROW));
        let is_news = differs(CHANGE)
            .or(differs(CHANGED))
            .or(changed.is_not_null());
        let added = [TIME, CHANGE, CHANGED];
        let own = added
            .into_iter()
            .chain([ROW])
            .map(|name| of("new", name).alias(name));
        self.unpacked(joined.filter(is_news)?.project(own)?, added)
    }

    /// The `added` columns, and then those of the packed row.
    fn unpacked<'a>(
        &self,
        rows: LogicalPlanBuilder,
        added: impl IntoIterator<Item = &'a str>,
    ) -> Result<LogicalPlan> {
        let columns = self.layout.settings.columns.iter();
        let values =
            columns.map(|column| ident(format!("{ROW}.{}", column.name)).alias(&column.name));
        let all = added.into_iter().map(ident).chain(values);
        Ok(rows.unnest_column(ROW)?.project(all)?.build()?)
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
                .project(self.packed(self.start()))
                .map_err(crate::Error::from)
        };
        self.compare(only_at(from, to)?, only_at(to, from)?, false)
    }

    /// The key, a tick, and the whole row as one value. DataFusion searches a schema for every column
    /// that a plan names, at each step, so a plan over the columns themselves is quadratic.
    fn packed(&self, tick: Expr) -> impl Iterator<Item = Expr> {
        let names = self.layout.source.fields().iter().map(|field| field.name());
        let members = names.flat_map(|name| [lit(name), ident(name)]);
        // A struct needs a member, and a table may have no columns yet.
        let row = named_struct(members.chain([lit(UNTIL), lit(true)]).collect());
        self.key().chain([tick.alias(UNTIL), row.alias(ROW)])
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
        self.check_unused([TIME, CHANGE, CHANGED])?;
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
        let latest =
            |name: &str| when(is_delete.clone(), of("old", name)).otherwise(of("new", name));
        let change = when(is_insert, lit("insert"))
            .when(is_delete.clone(), lit("delete"))
            .otherwise(lit("update"))?;
        let changed = functions::changed(&self.layout, of("old", ROW), of("new", ROW));
        let pairs = joined.project([
            latest(UNTIL)?.alias(TIME),
            change.alias(CHANGE),
            changed.alias(CHANGED),
            latest(ROW)?.alias(ROW),
        ])?;
        // A value that changed and changed back is no difference.
        let differs = ident(CHANGE)
            .not_eq(lit("update"))
            .or(ident(CHANGED).is_not_null());
        let added = by_time.then_some(TIME).into_iter().chain([CHANGE, CHANGED]);
        self.unpacked(pairs.filter(differs)?, added)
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
