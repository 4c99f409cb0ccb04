//! The methods of `Lake`, and `follow`.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use zipper::{FollowOptions, Lake, LakeReport, Mode, Result, Tables};

use crate::call::{Answer, Call, Place, Reply};

/// A call that follows for months gives only its last notes.
const MOST_NOTES: usize = 100;

#[derive(Default)]
struct LastNotes(Mutex<VecDeque<String>>);

impl LastNotes {
    fn add(&self, note: &str) {
        let mut notes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        notes.push_back(note.into());
        if notes.len() > MOST_NOTES {
            notes.pop_front();
        }
    }

    fn into_vec(self) -> Vec<String> {
        self.0
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into()
    }
}

pub fn run<'py>(command: &str, call: Call<'py>) -> PyResult<Reply<'py>> {
    let keywords = &call.keywords;
    let chosen = || -> PyResult<Tables> {
        Ok(Tables {
            tables: keywords.one("tables")?,
            skip: keywords.one::<Option<_>>("skip")?.unwrap_or_default(),
            each: keywords.options()?,
        })
    };
    match command {
        "sync" => {
            let (url, chosen, options) = (
                keywords.one::<String>("url")?,
                chosen()?,
                keywords.options()?,
            );
            on_lake(call, async move |lake| {
                lake.sync(&url, &chosen, &options).await
            })
        }
        "follow" if keywords.one::<Option<bool>>("drop")? == Some(true) => unfollow(call),
        "follow" => {
            let (url, chosen, options) = (
                keywords.one::<String>("url")?,
                chosen()?,
                keywords.options()?,
            );
            on_lake(call, async move |lake| {
                let notes = LastNotes::default();
                let mut report = lake
                    .follow(&url, &chosen, &options, &|note| notes.add(note))
                    .await?;
                report.notes = notes.into_vec();
                Ok(report)
            })
        }
        "status" => {
            let fresh = keywords.one("fresh")?;
            on_lake(call, async move |lake| lake.status(fresh).await)
        }
        "verify" => on_lake(call, async |lake| lake.verify().await),
        "publish" => {
            let retain = keywords.one("retain")?;
            on_lake(call, async move |lake| lake.publish(retain).await)
        }
        "erase" => {
            let condition: String = keywords.one("where")?;
            let is_dry_run = keywords.one::<Option<bool>>("dry_run")? == Some(true);
            let mode = if is_dry_run {
                Mode::DryRun
            } else {
                Mode::Write
            };
            on_lake(call, async move |lake| {
                lake.erase_where(&condition, mode).await
            })
        }
        _ => Err(PyValueError::new_err(format!(
            "a lake has no command '{command}'"
        ))),
    }
}

pub fn follow_table(call: Call<'_>) -> PyResult<Reply<'_>> {
    let keywords = &call.keywords;
    if keywords.one::<Option<bool>>("drop")? == Some(true) {
        return unfollow(call);
    }
    let (url, name): (String, String) = (keywords.one("url")?, keywords.one("source_table")?);
    let options: FollowOptions = keywords.options()?;
    call.load(async move |table, _| {
        let notes = LastNotes::default();
        let mut report = table
            .follow(&url, &name, &options, &|note| notes.add(note))
            .await?;
        report.notes = notes.into_vec();
        Ok(report)
    })
}

/// It may repeat the keywords with which the table was followed.
fn unfollow(call: Call<'_>) -> PyResult<Reply<'_>> {
    let url: String = call.keywords.one("url")?;
    call.keywords.0.clear();
    call.run(async move |place| {
        place.notes = lake_at(place).unfollow(&url).await?;
        Ok(Answer::Nothing)
    })
}

fn lake_at(place: &Place) -> Lake {
    Lake::at(&place.location).with_resources(place.resources.clone())
}

fn on_lake(
    call: Call<'_>,
    work: impl AsyncFnOnce(Lake) -> Result<LakeReport> + Send + 'static,
) -> PyResult<Reply<'_>> {
    call.run(async move |place| {
        let report = work(lake_at(place)).await?;
        place.failure = report.check().err();
        let rows = report.rows()?;
        place.notes = report.notes;
        Ok(Answer::Rows(rows.into()))
    })
}
