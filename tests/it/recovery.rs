//! A table whose log is lost is left alone, until `recover` rebuilds it.

use std::fs;

use crate::support::backend::{Backend, on_each_backend};
use crate::support::sandbox::Sandbox;
use crate::support::writes::{self, BASE, Write, look};

on_each_backend!(files_without_a_log_are_refused_and_then_recovered);
async fn files_without_a_log_are_refused_and_then_recovered(backend: Backend) {
    writes::prepare(&backend);
    let sandbox = &backend.sandbox;
    // A table of one commit has the very files that an interrupted first load leaves.
    sandbox.ok(&Write::FirstLoad.arguments(&backend.url("young")));
    let waiting = Write::Publish.start(&backend).await;
    for original in [BASE, "young", &waiting] {
        let name = backend.copy(original).await;
        let table = backend.url(&name);
        backend.remove(&format!("{name}/_delta_log")).await;
        let before = backend.contents(&name).await;
        for write in [Write::Init, Write::FirstLoad, Write::Apply, Write::Compact] {
            sandbox.fails(&write.arguments(&table), 2, &["no log", "zipper recover"]);
        }
        sandbox.ok(&format!("recover {table} --dry-run"));
        assert_eq!(backend.contents(&name).await, before);

        sandbox.ok(&format!("recover {table}"));
        assert_eq!(look(&backend, &name).await, look(&backend, original).await);
        for name in [&name, original] {
            sandbox.ok(&Write::Apply.arguments(&backend.url(name)));
        }
        assert_eq!(look(&backend, &name).await, look(&backend, original).await);
    }
}

fn shops() -> Sandbox {
    let sandbox = Sandbox::new();
    for day in 1..=3 {
        sandbox.ok(&format!(
            "snapshot t data/shops/2017-01-0{day}.csv --dated --key id"
        ));
    }
    sandbox
}

#[test]
fn any_log_entry_may_be_missing_or_garbled() {
    for version in 0..3 {
        for is_garbled in [false, true] {
            let sandbox = shops();
            let history = sandbox.history("t");
            let entry = sandbox.path(&format!("t/_delta_log/{version:020}.json"));
            fs::remove_file(&entry).unwrap();
            if is_garbled {
                fs::write(&entry, "{\"commitInfo\":").unwrap();
            }
            sandbox.fails("verify t", 1, &["zipper recover"]);
            sandbox.ok("recover t");
            sandbox.ok("verify t");
            assert_eq!(sandbox.history("t"), history);
        }
    }
}

#[test]
fn without_a_sound_state_nothing_is_touched() {
    for (lost, status, words) in [("=live", 1, "=live"), ("state-", 2, "no state file")] {
        let sandbox = shops();
        fs::remove_dir_all(sandbox.path("t/_delta_log")).unwrap();
        let lost = sandbox
            .files("t")
            .into_iter()
            .find(|file| file.contains(lost));
        fs::remove_file(sandbox.path(&lost.unwrap())).unwrap();
        let before = sandbox.files("t");
        sandbox.fails("recover t", status, &[words]);
        sandbox.fails("snapshot t data/shops --dated --key id", 2, &["no log"]);
        assert_eq!(sandbox.files("t"), before);
    }
}

#[test]
fn a_newer_state_that_lacks_a_file_is_passed_over_and_named() {
    let sandbox = shops();
    let history = sandbox.history("t");
    let old = sandbox.files("t").into_iter();
    let old = old.filter(|file| !file.contains("_delta_log"));
    let old: Vec<_> = old
        .map(|file| (fs::read(sandbox.path(&file)).unwrap(), file))
        .collect();
    sandbox.ok("undo t 3 --yes");
    // A copy over an older one, which got no further than the state file.
    for folder in ["t/zipper_segment=live", "t/_delta_log"] {
        fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    for (bytes, file) in old {
        sandbox.write(&file, bytes);
    }
    sandbox.fails(
        "recover t",
        0,
        &["cannot use _zipper/state-00000003", "state-00000002"],
    );
    sandbox.ok("verify t");
    assert_eq!(sandbox.history("t"), history);
}
