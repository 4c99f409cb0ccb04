//! A table whose columns were converted goes on as one that had their types from the start.

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::support::sandbox::Sandbox;

const LOADS: usize = 6;

#[test]
fn a_converted_table_equals_one_that_was_typed_from_the_start() {
    for (seed, mut random) in crate::rounds(4) {
        let sandbox = Sandbox::new();
        let both = |command: &str, rest: &str| {
            for table in ["typed", "text"] {
                sandbox.ok(&format!("{command} {table} {rest}"));
            }
        };
        let role = ["", "--ignore w", "--latest w"][seed as usize % 3];
        for (table, kind) in [("typed", "int"), ("text", "string")] {
            let columns = format!("id {kind}, v {kind}, w {kind}");
            sandbox.ok(&format!(
                "init {table} --key id --columns '{columns}' {role}"
            ));
        }
        let mut days: Vec<_> = (1..=LOADS).collect();
        let converted_after = random.random_range(2..LOADS);
        for number in 1..=LOADS {
            let day = days.swap_remove(random.random_range(0..days.len()));
            let kinds = [
                ("snapshot", ""),
                ("apply", ""),
                ("apply", "--partial=nulls"),
            ];
            let (command, flags) = kinds.choose(&mut random).unwrap();
            let mut rows = format!("id,v,w\n{},1,1\n", 100 + number);
            for key in [9, 10, 11] {
                let [v, w] =
                    [(); 2].map(|()| ["7", "07", "+7", "8", ""].choose(&mut random).unwrap());
                rows.extend(random.random_bool(0.8).then(|| format!("{key},{v},{w}\n")));
            }
            sandbox.write("rows.csv", rows);
            let defer = if random.random() { "--defer" } else { "" };
            both(
                command,
                &format!("rows.csv --at 2024-01-0{day} {flags} {defer}"),
            );
            if number == converted_after {
                sandbox.ok("alter text --type 'id int, v int, w int' --yes");
            }
        }
        for undone in [None, Some(converted_after)] {
            if let Some(load) = undone {
                both("undo", &format!("{load} --yes"));
            }
            sandbox.ok("verify text");
            assert_eq!(
                sandbox.history("text"),
                sandbox.history("typed"),
                "seed {seed}"
            );
        }
    }
}
