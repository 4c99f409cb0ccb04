//! A table as it was loaded is the table as it really was then, and asking writes nothing.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use rand::Rng;
use zipper::{AsLoaded, ErrorKind, Limit, LoadOptions, Location, Mode, Table, TableOptions};

use crate::rounds;
use crate::support::rows::{self, day};

#[tokio::test(flavor = "multi_thread")]
async fn each_load_and_time_gives_the_history_of_then() {
    for (seed, mut random) in rounds(4) {
        let store = Arc::new(InMemory::new());
        let location = Location::in_store(store.clone(), "memory://tests/t");
        let table = Table::open_or_create(location, TableOptions::keyed_by(["id"])).await;
        let mut table = table.unwrap().with_resources(rows::files_of(8));
        let mut moments = Vec::new();
        for number in [3, 0, 5, 1, 4, 2] {
            let (every, salt) = (random.random_range(2..5), random.random_range(0..3));
            let query = format!(
                "SELECT value AS id, (value * {salt}) % 3 AS v FROM range(20) WHERE value % {every} > 0"
            );
            let changes = SessionContext::new().sql(&query).await.unwrap();
            let mut options = LoadOptions::at(day(number));
            options.max_deletes = Some(Limit::Percent(100.0));
            options.defer = table.exists() && random.random();
            let report = match random.random() {
                true => table.snapshot(changes, &options).await,
                false => table.apply(changes, &options).await,
            };
            let history = rows::history(&table).await;
            moments.push((AsLoaded::Load(report.unwrap().load), history.clone()));
            moments.push((AsLoaded::Time(chrono::Utc::now().into()), history));
        }
        let files = async || store.list(None).try_collect::<Vec<_>>().await.unwrap();
        let before = files().await;
        for (when, history) in &moments {
            let (past, notes) = table.as_loaded(*when).await.unwrap();
            assert_eq!(
                &rows::history(&past).await,
                history,
                "seed {seed}: {when:?}"
            );
            assert!(notes.is_empty());
        }
        assert_eq!(files().await, before);

        // A writer replaces the files that the past was made from.
        let (when, history) = &moments[4];
        let (mut past, _) = table.as_loaded(*when).await.unwrap();
        table.compact(None).await.unwrap();
        assert_eq!(&rows::history(&past).await, history, "seed {seed}");
        assert_eq!(
            past.undo(1, Mode::Write).await.unwrap_err().kind(),
            ErrorKind::Refused
        );
    }
}
