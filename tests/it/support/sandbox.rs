//! A scratch folder in which the real binary runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub(crate) const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub(crate) struct Sandbox {
    folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// It starts with the project's `data` folder in it.
    pub(crate) fn new() -> Self {
        let sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: vec![],
        };
        std::os::unix::fs::symlink(Path::new(PROJECT).join("data"), sandbox.path("data")).unwrap();
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// The files below a folder, named from the sandbox.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.path(folder))
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().is_file());
        files
            .map(|file| {
                file.path()
                    .strip_prefix(self.folder.path())
                    .unwrap()
                    .display()
                    .to_string()
            })
            .collect()
    }

    /// A shell line with `zipper` on its path, and none of the caller's credentials or settings.
    pub(crate) fn shell(&self, line: &str) -> Command {
        // `ZIPPER` names another build to test, such as a release.
        let binary = std::env::var("ZIPPER").unwrap_or(env!("CARGO_BIN_EXE_zipper").into());
        let binaries = Path::new(&binary).parent().unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-c", line])
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env_clear();
        command.env(
            "PATH",
            format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()),
        );
        // A zone that no table has, to show that the machine's does not matter.
        command
            .env("TZ", "Pacific/Kiritimati")
            .envs(self.variables.clone());
        command
    }

    /// The binary itself, so that a signal reaches it.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        self.shell(&format!("exec zipper {arguments}"))
    }

    pub(crate) fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(self.command(arguments))
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, Some(0), "zipper {arguments}: {outcome:?}");
        outcome.stdout
    }

    /// Asserts the exit status, and that the message has each of `words`.
    #[track_caller]
    pub(crate) fn fails(&self, arguments: &str, status: i32, words: &[&str]) {
        let outcome = self.run(arguments);
        let is_named = words.iter().all(|word| outcome.stderr.contains(word));
        assert!(
            outcome.status == Some(status) && is_named,
            "zipper {arguments} should name {words:?}: {outcome:?}"
        );
    }

    #[track_caller]
    pub(crate) fn history(&self, table: &str) -> String {
        self.ok(&format!("history {table} --format csv"))
    }
}

impl Outcome {
    pub(crate) fn of(mut command: Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).into_owned()
        });
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
