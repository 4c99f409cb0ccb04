//! Rare schedules that a long run of the simulation reaches, and its share in CI does not.

use std::process::Command;

use zipper::{DiskCall, ErrorKind};

use crate::support::backend::Backend;
use crate::support::watched::{Verdict, Watched, is_commit};
use crate::support::writes::{self, BASE, Write, look};

/// A script that commits as another engine's vacuum does. The base ends at version 3.
fn vacuum(version: u64) -> String {
    let entry = r#"{"commitInfo":{"timestamp":1,"operation":"VACUUM END"}}"#;
    format!("echo '{entry}' > base/_delta_log/{version:020}.json")
}

const RIVAL: &str = "zipper apply base ../rival.csv --at 2024-01-09 --defer";

/// A table, and a script to run in the folder that holds it.
fn prepared(script: &str) -> (Backend, Command) {
    let backend = Backend::local();
    writes::prepare(&backend);
    let script = backend.sandbox.shell(&format!("cd tables && {script}"));
    (backend, script)
}

fn run(script: &mut Command) {
    let output = script.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Loads through an object store that asks `gate` before each call.
async fn load(
    backend: &Backend,
    gate: impl FnMut(DiskCall, &str) -> Verdict + Send + 'static,
) -> Result<(), ErrorKind> {
    let table = backend.location(Watched::gated(backend.store.clone(), gate), BASE);
    let result = Write::Apply.run(&backend.sandbox, table).await;
    result.map_err(|error| error.kind())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_backup_may_give_another_engines_version_to_a_rival() {
    let (backend, script) = prepared(&format!("rm -r base && mv backup base && {RIVAL}"));
    let begin = format!("cd tables && cp -r base backup && {}", vacuum(4));
    run(&mut backend.sandbox.shell(&begin));
    let mut script = Some(script);
    let result = load(&backend, move |call, _| {
        if let Some(mut script) = script.take_if(|_| call == DiskCall::Link) {
            run(&mut script);
        }
        Verdict::Proceeds
    });
    assert_eq!(result.await, Err(ErrorKind::Conflict));
    let (_, _, waiting) = look(&backend, BASE).await.0.unwrap();
    assert_eq!(waiting, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_probe_that_a_rival_swept_does_not_blame_the_store() {
    let (backend, mut script) = prepared(RIVAL);
    let mut probes = 0;
    let result = load(&backend, move |call, _| match call {
        DiskCall::Link => {
            probes += 1;
            if probes == 2 {
                run(&mut script);
            }
            Verdict::Proceeds
        }
        _ if probes == 2 => Verdict::IsDown,
        _ => Verdict::Proceeds,
    });
    assert_eq!(result.await, Err(ErrorKind::Failed));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_file_that_fails_once_and_is_then_swept_is_no_damage() {
    let (backend, mut script) = prepared(RIVAL);
    let mut reads = 0;
    let result = load(&backend, move |_, name| {
        if name.contains("state-") {
            reads += 1;
            match reads {
                1 => return Verdict::FailsBefore,
                2 => run(&mut script),
                _ => {}
            }
        }
        Verdict::Proceeds
    });
    assert_eq!(result.await, Ok(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_winner_knows_that_it_won_though_its_base_was_cleared() {
    let (backend, mut erase) = prepared("zipper erase base --keys ../keys.csv --yes");
    let mut vacuum = Some(
        backend
            .sandbox
            .shell(&format!("cd tables && {}", vacuum(5))),
    );
    let (mut has_committed, mut has_erased) = (false, false);
    let result = load(&backend, move |call, name| {
        if let Some(mut vacuum) = vacuum.take_if(|_| has_committed) {
            run(&mut vacuum);
        }
        if has_committed && !has_erased && name.ends_with("03.json") {
            run(&mut erase);
            has_erased = true;
        }
        has_committed |= is_commit(call, name);
        Verdict::Proceeds
    });
    assert_eq!(result.await, Ok(()));
    let (_, log, _) = look(&backend, BASE).await.0.unwrap();
    assert_eq!(log[log.len() - 2..], ["apply", "erase"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erase_knows_that_it_won_though_a_rival_tidied_up_after_it() {
    let tidy = "zipper publish base && test ! -e base/_delta_log/*03.json";
    let (backend, script) = prepared(&format!("{} && {tidy}", vacuum(5)));
    let (mut script, mut has_committed) = (Some(script), false);
    let store = Watched::gated(backend.store.clone(), move |call, name| {
        if let Some(mut script) = script.take_if(|_| has_committed) {
            run(&mut script);
        }
        has_committed |= is_commit(call, name);
        Verdict::Proceeds
    });
    let result = Write::Erase.run(&backend.sandbox, backend.location(store, BASE));
    assert_eq!(result.await.map_err(|error| error.kind()), Ok(()));
}
