//! `cargo bench [-- SUITE...]`: installs the peers into a Python environment of their own, and runs
//! `benches/run.py` against the release binary.

use std::path::Path;
use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let (benches, work) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("benches"),
        Path::new(env!("CARGO_TARGET_TMPDIR")),
    );
    let python = work.join("venv/bin/python");
    let mut create = Command::new("python3");
    create.args(["-m", "venv"]).arg(work.join("venv"));
    let mut install = Command::new(&python);
    install
        .args(["-m", "pip", "install", "--quiet", "--requirement"])
        .arg(benches.join("requirements.txt"));
    let mut run = Command::new(&python);
    run.arg(benches.join("run.py"))
        .args(["--zipper", env!("CARGO_BIN_EXE_zipper"), "--work"])
        .arg(work.join("bench"));
    run.args(
        std::env::args()
            .skip(1)
            .filter(|argument| argument != "--bench"),
    );
    for mut step in [create, install, run] {
        if !step.status()?.success() {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}
