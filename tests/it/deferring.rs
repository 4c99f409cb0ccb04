//! Loads that commit without rewriting any data file.

use crate::support::rows::day;
use crate::support::sandbox::Sandbox;

/// Two tables of 200 keys in four files: `t` for deferred writes, and `twin` for the same ones published.
fn tables(options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let file = |name, step, value| {
        let rows: String = (0..200)
            .step_by(step)
            .map(|id| format!("{id},{value}\n"))
            .collect();
        sandbox.write(name, format!("id,v\n{rows}"));
    };
    file("first.csv", 1, "a");
    file("thirds.csv", 3, "b");
    file("fifths.csv", 5, "c");
    file("halves.csv", 2, "d");
    for table in ["t", "twin"] {
        sandbox.ok(&format!(
            "snapshot {table} first.csv --key id --at {} --file-rows 50 {options}",
            day(0)
        ));
    }
    sandbox
}

fn published(sandbox: &Sandbox) -> Vec<String> {
    let files = sandbox.files("t").into_iter();
    files
        .filter(|file| file.contains("zipper_segment="))
        .collect()
}

fn answers(sandbox: &Sandbox, table: &str) -> Vec<String> {
    let questions = [
        "history T",
        "history T 15",
        "show T --at 2024-01-04",
        "changes T 2024-01-01 2024-01-09",
        "sql -t t=T 'SELECT count(*), count(v) FROM t'",
        "verify T",
    ];
    let ask = |question: &str| {
        let answer = sandbox.ok(&format!(
            "{} --format csv",
            question
                .replace(" T", &format!(" {table}"))
                .replace("=T", &format!("={table}"))
        ));
        let mut lines: Vec<_> = answer.lines().collect();
        lines.sort_unstable();
        lines.join("\n")
    };
    questions.map(ask).into()
}

#[test]
fn zipper_sees_what_waits_and_the_data_files_stay() {
    for options in ["", "--grain timestamp --open-end null --end-inclusive"] {
        let sandbox = tables(options);
        let before = published(&sandbox);
        for write in [
            "apply T thirds.csv --at 2024-01-05",
            "apply T fifths.csv --at 2024-01-03",
            "snapshot T halves.csv --at 2024-01-04 --max-deletes 100%",
            "undo T 2 --yes",
            "rollback T --to 2024-01-03 --yes",
        ] {
            let deferred = sandbox.ok(&format!("{} --defer", write.replace('T', "t")));
            assert_eq!(deferred, sandbox.ok(&write.replace('T', "twin")), "{write}");
            assert_eq!(answers(&sandbox, "t"), answers(&sandbox, "twin"), "{write}");
            assert_eq!(published(&sandbox), before, "{write}");
        }
        assert!(sandbox.ok("status t").contains("5 loads since"));
        sandbox.ok("publish t");
        assert_eq!(answers(&sandbox, "t"), answers(&sandbox, "twin"));
        let left = sandbox.files("t/_zipper").join(" ");
        assert!(
            !left.contains("waiting-") && !left.contains("edits-"),
            "{left}"
        );
        assert!(!sandbox.ok("status t").contains("waiting"));
    }
}

#[test]
fn every_write_that_is_not_deferred_publishes() {
    for write in [
        "apply t thirds.csv --at 2024-01-05",
        "erase t 7 --yes",
        "expire t --before 2024-01-02 --yes",
        "compact t",
        "apply t wider.csv --at 2024-01-06 --evolve --defer",
    ] {
        let sandbox = tables("");
        sandbox.write("wider.csv", "id,v,w\n1,a,1\n");
        sandbox.ok("apply t thirds.csv --at 2024-01-05 --defer");
        sandbox.ok(write);
        let plain =
            "sql -t 'p=t/*=*/*.parquet' \"SELECT count(*) AS n FROM p WHERE v = 'b'\" --format csv";
        assert_eq!(sandbox.ok(plain), "n\n67\n", "{write}");
        sandbox.ok("verify t");
    }
}

#[test]
fn a_deferred_load_publishes_when_much_waits() {
    let sandbox = tables("");
    let load = |file, number| {
        sandbox.run(&format!(
            "apply t {file} --at {} --defer --file-rows 50",
            day(number)
        ))
    };
    assert_eq!(load("halves.csv", 1).stderr, "");
    assert_eq!(load("thirds.csv", 2).stderr, "");
    assert!(
        load("fifths.csv", 3)
            .stderr
            .contains("published, and not deferred")
    );
    assert!(!sandbox.ok("status t").contains("waiting"));
}

#[test]
fn a_series_writes_the_files_once_and_publishes_even_if_it_stops_early() {
    let sandbox = tables("");
    for number in 1..=20 {
        sandbox.write(
            &format!("days/{}.csv", day(number)),
            format!("id,v\n1,{number}\n{},x\n", number + 1),
        );
    }
    let plans = sandbox.ok("apply t days --dated --explain=analyze");
    let sinks = |figure| plans.matches(figure).count();
    assert_eq!(
        sinks("files_spliced=") - sinks("files_spliced=0"),
        1,
        "{plans}"
    );
    for number in 1..=20 {
        sandbox.ok(&format!("apply twin days/{}.csv --dated", day(number)));
    }
    assert_eq!(answers(&sandbox, "t"), answers(&sandbox, "twin"));

    sandbox.write("more/2024-02-01.csv", "id,v\n1,good\n");
    sandbox.write("more/2024-02-02.csv", "id,v\n,bad\n");
    sandbox.fails("apply t more --dated", 2, &["NULL"]);
    assert!(sandbox.history("t").contains("good") && !sandbox.ok("status t").contains("waiting"));
}
