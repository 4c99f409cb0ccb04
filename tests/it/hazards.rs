//! Ways in which a command could lose data and still report success.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;

use zipper::{DiskCall, ErrorKind, Input, LoadOptions, Mode, ReadOptions, Table};

use crate::support::backend::{Backend, on_each_backend};
use crate::support::rows::{self, day};
use crate::support::sandbox::{Outcome, Sandbox};
use crate::support::watched::{Verdict, Watched, changes_files, is_commit};
use crate::support::writes::{self, BASE, Write, look};

/// Runs a load that is paused before the first call that `is_the_moment`, while `meanwhile` happens.
async fn load_paused(
    backend: &Backend,
    name: &str,
    is_the_moment: fn(DiskCall, &str) -> bool,
    verdict: Verdict,
    meanwhile: impl AsyncFnOnce(),
) -> zipper::Result<()> {
    let (pause, paused) = tokio::sync::oneshot::channel();
    let (resume, resumed) = std::sync::mpsc::channel();
    let mut pause = Some(pause);
    let store = Watched::gated(backend.store.clone(), move |call, name| {
        match pause.take_if(|_| is_the_moment(call, name)) {
            Some(pause) => pause.send(()).map(|()| resumed.recv().unwrap()).unwrap(),
            None => Verdict::Proceeds,
        }
    });
    let others = async {
        paused.await.unwrap();
        meanwhile().await;
        resume.send(verdict).unwrap();
    };
    let table = backend.watched(&store, name);
    tokio::join!(Write::Apply.run(&backend.sandbox, table), others).0
}

async fn put_in_place(backend: &Backend, from: &str, name: &str) {
    backend.remove(name).await;
    for (file, bytes) in backend.contents(from).await {
        backend.put(&format!("{name}/{file}"), bytes).await;
    }
}

on_each_backend!(a_paused_writer_does_not_win_a_cleared_version);
async fn a_paused_writer_does_not_win_a_cleared_version(backend: Backend) {
    writes::prepare(&backend);
    let mut expected = None;
    let clear = async || {
        for write in [Write::LateSnapshot, Write::Erase] {
            backend.sandbox.ok(&write.arguments(&backend.url(BASE)));
        }
        expected = Some(backend.contents(BASE).await);
    };
    let result = load_paused(&backend, BASE, is_commit, Verdict::Proceeds, clear).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(Some(backend.contents(BASE).await), expected);
}

on_each_backend!(a_load_does_not_land_in_a_replaced_or_restored_table);
async fn a_load_does_not_land_in_a_replaced_or_restored_table(backend: Backend) {
    writes::prepare(&backend);
    // The very same table, and others that are behind it, level with it and ahead of it.
    let mut others = vec![BASE.to_owned()];
    for number in 0..5 {
        let other = backend.url("other");
        let load = format!("apply {other} rival.csv --key id --at {}", day(number));
        backend.sandbox.ok(&load);
        others.extend((number >= 2).then_some(backend.copy("other").await));
    }
    let is_second_file: fn(DiskCall, &str) -> bool =
        |call, name| call == DiskCall::Write && name.contains("state-");
    for other in &others {
        for moment in [is_second_file, is_commit] {
            let name = backend.copy(BASE).await;
            let replace = async || put_in_place(&backend, other, &name).await;
            let result = load_paused(&backend, &name, moment, Verdict::Proceeds, replace).await;
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Conflict);
            assert_eq!(look(&backend, &name).await, look(&backend, other).await);
        }
    }
}

on_each_backend!(a_writer_that_dies_in_a_restored_table_loses_nothing);
async fn a_writer_that_dies_in_a_restored_table_loses_nothing(backend: Backend) {
    writes::prepare(&backend);
    let name = backend.copy(BASE).await;
    let restore = async || put_in_place(&backend, BASE, &name).await;
    let result = load_paused(&backend, &name, is_commit, Verdict::GoesDown, restore).await;
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Failed);
    // Only in an object store does its entry appear.
    let recovery = Table::recover(backend.plain(&name), Mode::Write).await;
    assert_eq!(recovery.unwrap().rebuilt, backend.is_bucket());
    assert_eq!(look(&backend, &name).await, look(&backend, BASE).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sweep_spares_a_folder_that_was_restored_under_it() {
    let backend = Backend::local();
    writes::prepare(&backend);
    let name = backend.copy(BASE).await;
    let restore = async || put_in_place(&backend, BASE, &name).await;
    let is_delete = |call, _: &str| call == DiskCall::Delete;
    load_paused(&backend, &name, is_delete, Verdict::Proceeds, restore)
        .await
        .unwrap();
    assert_eq!(look(&backend, &name).await, look(&backend, BASE).await);
}

on_each_backend!(a_dry_run_changes_nothing);
async fn a_dry_run_changes_nothing(backend: Backend) {
    writes::prepare(&backend);
    let store = Watched::new(backend.store.clone());
    let file = |name| Input::files([backend.sandbox.path(name)], ReadOptions::default());
    let table = Table::open(backend.watched(&store, BASE)).await.unwrap();
    let mut tried = table.with_resources(rows::files_of(8));
    let mut options = LoadOptions::at(day(1));
    options.evolve = true;
    for write in [Write::Evolve, Write::Expire, Write::Undo, Write::Erase] {
        let mut real = Table::open(backend.plain(&backend.copy(BASE).await))
            .await
            .unwrap();
        let mut run = async |table: &mut Table, mode| {
            options.dry_run = mode == Mode::DryRun;
            match write {
                Write::Evolve => format!(
                    "{:?}",
                    table.apply(file("wider.csv"), &options).await.unwrap()
                ),
                Write::Expire => format!("{:?}", table.expire(day(2), mode).await.unwrap()),
                Write::Undo => format!("{:?}", table.undo(2, mode).await.unwrap()),
                _ => format!("{:?}", table.erase(file("keys.csv"), mode).await.unwrap()),
            }
        };
        assert_eq!(
            run(&mut tried, Mode::DryRun)
                .await
                .replace(", \"dry run: nothing was changed\"", "")
                .replace("\"dry run: nothing was changed\"", ""),
            run(&mut real, Mode::Write).await
        );
    }
    assert_eq!(
        store
            .record()
            .calls
            .iter()
            .find(|call| changes_files(**call)),
        None
    );
}

#[test]
fn a_first_load_that_does_not_land_leaves_the_folder_as_it_was() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("empty")).unwrap();
    for table in ["empty", "absent"] {
        sandbox.ok(&format!("apply {table} data/orders.csv --key no --dry-run"));
        sandbox.fails(
            &format!("apply {table} data/orders.csv --key nothing"),
            2,
            &["nothing"],
        );
    }
    assert_eq!(fs::read_dir(sandbox.path("empty")).unwrap().count(), 0);
    assert!(!sandbox.path("absent").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_handle_on_an_object_store_moves_on_or_names_the_other_writer() {
    let backend = Backend::local();
    writes::prepare(&backend);
    let store = Arc::clone(&backend.store);
    let stale = Table::open(backend.location(store, BASE)).await.unwrap();
    let planned = stale.versions(None, None).await.unwrap();
    backend
        .sandbox
        .ok(&Write::Apply.arguments(&backend.url(BASE)));
    let error = zipper::Error::from(planned.collect().await.unwrap_err());
    assert!(
        error.kind() == ErrorKind::Conflict && error.to_string().contains("another writer"),
        "{error}"
    );
    assert_eq!(
        rows::history(&stale).await,
        look(&backend, BASE).await.0.unwrap().0
    );
}

on_each_backend!(an_export_replaces_only_an_export);
async fn an_export_replaces_only_an_export(backend: Backend) {
    writes::prepare(&backend);
    let sandbox = &backend.sandbox;
    let other = backend.copy(BASE).await;
    let export = |folder: &str| {
        format!(
            "export {} {} --overwrite",
            backend.url(BASE),
            backend.url(folder)
        )
    };
    for folder in ["out", "mixed"] {
        sandbox.ok(&export(folder));
    }
    sandbox.ok(&format!("{} --format csv", export("out")));
    let names = backend
        .contents("out")
        .await
        .into_iter()
        .map(|(name, _)| name);
    assert_eq!(
        names
            .filter(|name| !name.starts_with('.'))
            .collect::<Vec<_>>(),
        ["part-00000.csv"]
    );

    for file in [
        "alike/part-00000.csv",
        "spark/part-00000-c000.snappy.parquet",
        "mixed/.notes",
    ] {
        backend.put(file, "not an export".into()).await;
    }
    let before = backend.contents(&other).await;
    for folder in ["alike", "spark", "mixed"] {
        sandbox.fails(&export(folder), 2, &["replaces only an earlier export"]);
    }
    for inside in [
        "",
        "/zipper_segment=live",
        "/_zipper/journal",
        "/new/deeper",
    ] {
        sandbox.fails(
            &export(&format!("{other}{inside}")),
            2,
            &["lies inside one"],
        );
    }
    if backend.is_local {
        symlink(backend.url(&other), backend.url("link")).unwrap();
        sandbox.fails(&export("link/new"), 2, &["lies inside one"]);
    }
    assert_eq!(backend.contents(&other).await, before);
}

#[test]
fn an_entry_of_an_input_folder_that_cannot_be_read_is_refused() {
    let sandbox = Sandbox::new();
    for (folder, make) in [
        ("dangling", "ln -s missing.csv"),
        ("circular", "ln -s 1.csv"),
        ("pipe", "mkfifo"),
    ] {
        sandbox.write(&format!("{folder}/day/0.csv"), "id,v\n1,a\n");
        let made = Outcome::of(sandbox.shell(&format!("{make} {folder}/day/1.csv")));
        assert_eq!(made.status, Some(0));
        for input in ["", "/*/*.csv", "/**/?.csv"] {
            let load = format!("snapshot t '{folder}{input}' --key id");
            sandbox.fails(&load, 2, &["cannot read", "day/1.csv"]);
        }
        sandbox.ok(&format!("snapshot t '{folder}/*/0.csv' --key id --dry-run"));
    }
    // A link that may have led to a folder of matching files counts, and an editor's lock does not.
    sandbox.write("in/a/0.csv", "id,v\n1,a\n");
    symlink("nobody", sandbox.path("in/a/.#0.csv")).unwrap();
    sandbox.ok("snapshot t in --key id --dry-run");
    symlink("unmounted", sandbox.path("in/b")).unwrap();
    sandbox.fails(
        "snapshot t 'in/*/0.csv' --key id",
        2,
        &["in/b", "unmounted"],
    );
}
