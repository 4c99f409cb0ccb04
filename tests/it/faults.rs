//! Steps in at each storage operation of each write, in turn.

use futures::FutureExt;
use zipper::{ErrorKind, Table};

use crate::support::backend::{Backend, on_each_backend};
use crate::support::rows::day;
use crate::support::sandbox::Outcome;
use crate::support::watched::{Mishap, Watched};
use crate::support::writes::{self, BASE, Ends, WRITES, Write, look};

/// The write's ends, and for each of its operations whether it changes the store.
async fn rehearse(backend: &Backend, write: Write) -> (Ends, Vec<bool>) {
    let store = Watched::new(backend.store.clone());
    let run = async |name: &str| {
        write
            .run(&backend.sandbox, backend.location(store.clone(), name))
            .await
            .unwrap()
    };
    (
        Ends::of(backend, write, run).await,
        store.record().operations.clone(),
    )
}

on_each_backend!(any_operation_may_fail);
async fn any_operation_may_fail(backend: Backend) {
    writes::prepare(&backend);
    let mut is_tried = backend.sampler();
    for write in WRITES {
        let (ends, operations) = rehearse(&backend, write).await;
        for (number, changes_store) in operations.into_iter().enumerate() {
            // A read has no effect to come before or after.
            let mishaps = [
                (Mishap::FailsBefore, "before"),
                (Mishap::FailsAfter, "after"),
                (Mishap::GoesDown, "from"),
            ];
            for (mishap, when) in mishaps
                .into_iter()
                .take(if changes_store { 3 } else { 1 })
                .filter(|_| is_tried())
            {
                let (name, store) = (
                    write.start(&backend).await,
                    Watched::new(backend.store.clone()),
                );
                store.record().mishap = Some((number, mishap));
                let result = write
                    .run(&backend.sandbox, backend.location(store, &name))
                    .await;
                let what = format!("failing {when} operation {number} gave {result:?}");
                assert!(
                    result
                        .as_ref()
                        .err()
                        .is_none_or(|error| error.kind() == ErrorKind::Failed),
                    "{write:?}, {what}"
                );
                ends.check(&backend, write, &name, result.is_ok(), &what)
                    .await;
            }
        }
    }
}

on_each_backend!(a_rival_may_commit_at_any_moment);
async fn a_rival_may_commit_at_any_moment(backend: Backend) {
    writes::prepare(&backend);
    let rival = |name: &str| {
        format!(
            "apply {} rival.csv --key id --at {}",
            backend.url(name),
            day(4)
        )
    };
    for write in [Write::FirstLoad, Write::Apply, Write::Erase] {
        let (alone, both) = (write.start(&backend).await, write.start(&backend).await);
        backend.sandbox.ok(&rival(&alone));
        backend.sandbox.ok(&rival(&both));
        backend.sandbox.ok(&write.arguments(&backend.url(&both)));
        let (alone, both, mut conflicts) =
            (look(&backend, &alone).await, look(&backend, &both).await, 0);

        for number in 0..rehearse(&backend, write).await.1.len() {
            let (name, store) = (
                write.start(&backend).await,
                Watched::new(backend.store.clone()),
            );
            let command = backend.sandbox.command(&rival(&name));
            store.record().mishap = Some((
                number,
                Mishap::Waits(async { assert_eq!(Outcome::of(command).status, Some(0)) }.boxed()),
            ));
            let result = write
                .run(&backend.sandbox, backend.location(store.clone(), &name))
                .await;
            let (seen, what) = (
                look(&backend, &name).await,
                format!("{write:?} with a rival at operation {number}"),
            );
            match result {
                Err(error) => {
                    assert_eq!(
                        (error.kind(), &seen),
                        (ErrorKind::Conflict, &alone),
                        "{what}: {error}"
                    );
                    conflicts += 1;
                }
                // The two may have landed in either order.
                Ok(()) => assert_eq!(seen.0.unwrap().0, both.0.clone().unwrap().0, "{what}"),
            }
        }
        assert!(conflicts > 0, "{write:?}");
    }
}

#[tokio::test]
async fn a_store_that_ignores_conditional_puts_is_only_read() {
    let backend = Backend::local();
    writes::prepare(&backend);
    let (before, store) = (
        look(&backend, BASE).await,
        Watched::new(backend.store.clone()),
    );
    store.record().ignores_conditions = true;
    let error = Write::Apply
        .run(&backend.sandbox, backend.location(store.clone(), BASE))
        .await
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Refused && error.to_string().contains("conditional puts"),
        "{error}"
    );
    assert_eq!(look(&backend, BASE).await, before);
    let table = Table::open(backend.location(store, BASE)).await.unwrap();
    assert_eq!(
        table.as_of(day(0)).await.unwrap().count().await.unwrap(),
        60
    );
}
