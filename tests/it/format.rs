//! Tables of released formats keep opening. Those in `tests/formats` are never regenerated.

use crate::support::sandbox::{Outcome, PROJECT, Sandbox};

fn with_table_of_format(format: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    assert_eq!(
        Outcome::of(sandbox.shell(&format!("cp -R '{PROJECT}/tests/formats/{format}' t"))).status,
        Some(0)
    );
    sandbox
}

#[test]
fn format_1_opens_answers_and_takes_late_loads() {
    let sandbox = with_table_of_format(1);
    let cities = || {
        sandbox.ok("sql --table t 'SELECT id, city, start_time FROM t ORDER BY id, start_time' --format csv")
    };
    sandbox.ok("verify t");
    assert_eq!(
        cities(),
        "id,city,start_time\n1,北京,2024-01-01\n2,上海,2024-01-01\n2,南京,2024-01-10\n"
    );

    // The same rows again: the digest and the hash of every type have not changed.
    let row = sandbox.ok("show t --at 2024-01-12 --where 'id = 1' --format jsonl");
    sandbox.write("same.jsonl", &row);
    assert!(
        sandbox
            .ok("apply t same.jsonl --at 2024-01-15 --format csv")
            .ends_with("\n2,0,0,0,0,0\n")
    );
    assert!(
        sandbox
            .ok("apply t same.jsonl --at 2024-01-20 --format csv")
            .ends_with(",0,0,0,1,0\n")
    );

    // Only the journal knows that key 1 was sent again on the 15th, and only a digest that key 3 is erased.
    let late = row.replace("北京", "天津");
    sandbox.write("late.jsonl", late.replace("\"id\":1", "\"id\":3") + &late);
    sandbox.ok("apply t late.jsonl --at 2024-01-12");
    sandbox.ok("undo t 3 --yes");
    assert_eq!(
        cities(),
        "id,city,start_time\n1,北京,2024-01-01\n1,天津,2024-01-12\n1,北京,2024-01-15\n2,上海,2024-01-01\n"
    );
    sandbox.ok("verify t");
}

#[test]
fn format_1_is_migrated_by_its_first_write_and_by_no_read() {
    let sandbox = with_table_of_format(1);
    let format = || {
        let files = sandbox.files("t/_zipper");
        let state = files.iter().find(|file| file.contains("state-")).unwrap();
        let state = std::fs::read(sandbox.path(state)).unwrap();
        serde_json::from_slice::<serde_json::Value>(&state).unwrap()["format"].clone()
    };
    let before = sandbox.files("t");
    for arguments in ["show t", "verify t", "recover t", "undo t 3 --dry-run"] {
        sandbox.ok(arguments);
    }
    assert_eq!((sandbox.files("t"), format()), (before, 1.into()));
    sandbox.ok("undo t 3 --yes");
    assert_eq!(format(), 2);
}

/// It has a page of loads, a checkpoint, an erased key, a spliced file and a load that waits.
#[test]
fn format_2_opens_answers_and_publishes() {
    let sandbox = with_table_of_format(2);
    let cities = || {
        sandbox.ok("sql --table t 'SELECT city, start_time FROM t WHERE id = 2 ORDER BY start_time' --format csv")
    };
    let all = "city,start_time\n上海,2024-01-01\n南京,2024-02-10\n苏州,2024-02-20\n";
    sandbox.ok("verify t");
    assert_eq!(cities(), all);
    assert!(sandbox.ok("status t").contains("1 load since"));
    let log = sandbox.ok("log t --format csv");
    assert!(
        log.contains("\n7,apply,2024-01-07,days/2024-01-07.csv,0,1,0,0,0,"),
        "{log}"
    );

    // A load in the page is known again, and the same values in other spellings are no change.
    let header = "id,city,tag,doc";
    sandbox.write("again.csv", format!("{header}\n1,第7天,,\n"));
    sandbox.fails(
        "apply t again.csv --at 2024-01-07 --defer",
        0,
        &["repeats load 7"],
    );
    let row = r#"2,苏州,0F8FAD5B-D9CB-469F-A165-70867728950E,"{""b"": [1], ""a"": 2}""#;
    sandbox.write("same.csv", format!("{header}\n{row}\n3,erased,,\n"));
    let counts = sandbox.ok("apply t same.csv --at 2024-02-25 --format csv");
    assert!(counts.ends_with(",0,0,0,1,0\n"), "{counts}");
    assert!(!sandbox.ok("status t").contains("waiting"));
    assert_eq!(cities(), all);

    sandbox.ok("undo t 7 --yes");
    assert!(!sandbox.history("t").contains("第7天"));
    sandbox.ok("verify t");
}

#[test]
fn a_newer_format_is_refused() {
    let sandbox = with_table_of_format(1);
    let state = sandbox
        .files("t/_zipper")
        .into_iter()
        .find(|file| file.contains("state-"))
        .unwrap();
    sandbox.write(&state, r#"{"format": 3, "everything else": "may differ"}"#);
    for arguments in [
        "show t",
        "compact t",
        "snapshot t data/shops --dated --key id",
    ] {
        sandbox.fails(arguments, 2, &["format version 3", "upgrade"]);
    }
}
