//! Tables of released formats keep opening. `tests/formats/1` is never regenerated.

use crate::support::sandbox::{Outcome, PROJECT, Sandbox};

fn with_table_of_format_1() -> Sandbox {
    let sandbox = Sandbox::new();
    assert_eq!(
        Outcome::of(sandbox.shell(&format!("cp -R '{PROJECT}/tests/formats/1' t"))).status,
        Some(0)
    );
    sandbox
}

#[test]
fn format_1_opens_answers_and_takes_late_loads() {
    let sandbox = with_table_of_format_1();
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
    let sandbox = with_table_of_format_1();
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

#[test]
fn a_newer_format_is_refused() {
    let sandbox = with_table_of_format_1();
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
