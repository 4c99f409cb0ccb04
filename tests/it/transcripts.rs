//! Runs the `console` blocks of the README, the docs and `tests/golden`, a folder for each page.
//!
//! A command starts with `$ ` and goes on in lines that start with `> `. What follows is its output,
//! in which `[..]` matches any part of a line. `ZIPPER_BLESS=1` rewrites the outputs that differ.

use std::fs;
use std::path::Path;

use crate::support::sandbox::{Outcome, PROJECT, Sandbox};

/// The output, with the expected line in place of each that matches it.
fn with_wildcards(got: &str, expected: &str) -> String {
    let pattern = |line| {
        str::split(line, "[..]")
            .map(glob::Pattern::escape)
            .collect::<Vec<_>>()
            .join("*")
    };
    let mut expected = expected.lines();
    let line = |got| {
        expected
            .next()
            .filter(|line| glob::Pattern::new(&pattern(*line)).unwrap().matches(got))
            .unwrap_or(got)
    };
    got.lines()
        .map(line)
        .map(|line| format!("{line}\n"))
        .collect()
}

/// The page with what its commands really print, and a complaint for each that differs.
fn replay(page: &str) -> (String, Vec<String>) {
    let (sandbox, mut lines) = (Sandbox::new(), page.split_inclusive('\n').peekable());
    let (mut replayed, mut complaints, mut is_console) = (String::new(), Vec::new(), false);
    while let Some(line) = lines.next() {
        replayed += line;
        is_console = line == "```console\n" || (is_console && line != "```\n");
        let Some(mut command) = line
            .strip_prefix("$ ")
            .filter(|_| is_console)
            .map(str::to_owned)
        else {
            continue;
        };
        while let Some(more) = lines.next_if(|line| line.starts_with("> ")) {
            replayed += more;
            command += &more[2..];
        }
        let is_output = |line: &&str| !line.starts_with("$ ") && *line != "```\n";
        let expected: String = std::iter::from_fn(|| lines.next_if(is_output)).collect();
        let outcome = Outcome::of(sandbox.shell(&format!("exec 2>&1; {command}")));
        let mut got = with_wildcards(&outcome.stdout, &expected);
        got.extend(
            outcome
                .status
                .or(Some(-1))
                .filter(|status| *status != 0)
                .map(|status| format!("[exit {status}]\n")),
        );
        complaints.extend(
            (got != expected).then(|| format!("$ {command}--- expected\n{expected}--- got\n{got}")),
        );
        replayed += &got;
    }
    (replayed, complaints)
}

fn check(pattern: &str) {
    let (mut commands, mut failures) = (0, String::new());
    for path in glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(PROJECT)))
        .unwrap()
        .map(Result::unwrap)
    {
        let page = fs::read_to_string(&path).unwrap();
        let (replayed, complaints) = replay(&page);
        commands += page.matches("\n$ ").count();
        if !complaints.is_empty() && !bless(&path, &replayed) {
            failures += &format!("{}\n{}\n", path.display(), complaints.join("\n"));
        }
    }
    assert!(commands > 0 && failures.is_empty(), "{failures}");
}

fn bless(path: &Path, text: &str) -> bool {
    std::env::var_os("ZIPPER_BLESS")
        .inspect(|_| fs::write(path, text).unwrap())
        .is_some()
}

#[test]
fn readme() {
    check("README*.md");
    check("ARCHITECTURE.md");
}

#[test]
fn docs() {
    check("docs/*.md");
}

#[test]
fn golden() {
    check("tests/golden/*.md");
}

#[test]
fn the_command_reference_is_current() {
    let (path, made) = (
        Path::new(PROJECT).join("docs/commands.md"),
        Sandbox::new().ok("man --markdown"),
    );
    assert!(
        bless(&path, &made) || fs::read_to_string(&path).unwrap() == made,
        "run the tests with ZIPPER_BLESS=1"
    );
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let sandbox = Sandbox::new();
    let reference = sandbox.ok("man --markdown");
    let commands: Vec<_> = reference
        .lines()
        .filter_map(|line| line.strip_prefix("## zipper "))
        .collect();
    assert!(commands.len() > 20);
    for command in commands {
        assert!(
            sandbox
                .ok(&format!("{command} --help"))
                .contains(&format!("Example:\n  zipper {command}")),
            "{command}"
        );
    }
}
