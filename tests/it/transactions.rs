//! Several loads in one commit, and a dry run of them.

use crate::support::sandbox::Sandbox;

/// A folder with a copy for each of `days`, in which key 1 has the day's number.
fn copies(days: std::ops::Range<u32>) -> Sandbox {
    let sandbox = Sandbox::new();
    for day in days {
        let name = format!("in/2024-{:02}-{:02}.csv", 1 + day / 28, 1 + day % 28);
        sandbox.write(&name, format!("id,v\n1,{day}\n2,0\n"));
    }
    sandbox
}

fn commits(sandbox: &Sandbox) -> usize {
    let files = sandbox.files("t/_delta_log").into_iter();
    files.filter(|name| name.ends_with(".json")).count()
}

#[test]
fn all_dates_land_in_one_commit() {
    let sandbox = copies(0..3);
    sandbox.ok("snapshot t in --dated --key id");
    assert_eq!(commits(&sandbox), 1);
    assert_eq!(sandbox.history("t").lines().count(), 1 + 4);
    sandbox.ok("verify t");
}

#[test]
fn the_dates_before_a_refused_one_are_published_without_a_trace_of_it() {
    let sandbox = copies(0..3);
    // It is refused only after its new column has been written into every file.
    sandbox.write("in/2024-01-04.csv", "id,v,w\n1,9,9\n");
    sandbox.write("in/2024-01-05.csv", "id,v\n1,4\n2,0\n");
    let load = "snapshot t in --dated --key id --evolve --max-deletes 0";
    sandbox.fails(load, 2, &["2024-01-04", "would delete"]);
    sandbox.ok("snapshot clean 'in/2024-01-0[123].csv' --dated --key id");
    assert_eq!(sandbox.history("t"), sandbox.history("clean"));
    assert!(!sandbox.ok("status t").contains("waiting"));
    assert_eq!(sandbox.files("t").len(), sandbox.files("clean").len());
    assert_eq!(commits(&sandbox), 1);
    sandbox.ok("verify t");
}

#[test]
fn a_dry_run_of_several_dates_reports_what_the_real_run_does() {
    let sandbox = copies(0..4);
    sandbox.write(
        "all.csv",
        "id,v,dt\n1,7,2024-02-01\n1,7,2024-02-02\n1,8,2024-02-03\n",
    );
    for load in [
        "snapshot t in --dated --key id",
        "snapshot t all.csv --dated-by dt",
    ] {
        let files = || sandbox.path("t").exists().then(|| sandbox.files("t"));
        let before = files();
        let tried = sandbox.ok(&format!("{load} --dry-run"));
        assert_eq!(files(), before);
        assert_eq!(tried, sandbox.ok(load));
    }
}

#[test]
fn more_dates_than_may_wait_give_the_same_history() {
    let sandbox = copies(0..80);
    let load = "apply t in --dated --key id --file-rows 4";
    assert_eq!(sandbox.ok(&format!("{load} --dry-run")), sandbox.ok(load));
    let history = sandbox.history("t");
    let ones = history.lines().filter_map(|line| line.strip_prefix("1,"));
    let values: Vec<u32> = ones
        .map(|line| line.split(',').next().unwrap().parse().unwrap())
        .collect();
    assert_eq!(values, Vec::from_iter(0..80));
    sandbox.ok("verify t");
}
