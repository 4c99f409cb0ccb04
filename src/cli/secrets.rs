//! Keeps the secrets of a URL out of what is said of a mistyped command.

use crate::storage::location::before_secrets;

/// The message, with each line cut where a URL may start to hold a secret.
pub(super) fn hide(message: &str) -> String {
    let hide = |line: &str| match before_secrets(line) {
        Some(shown) => format!("{shown}...' (the rest of the URL is not shown)\n"),
        None => line.to_owned(),
    };
    message.split_inclusive('\n').map(hide).collect()
}

/// Ends the process as clap would.
pub(super) fn exit(error: clap::Error) -> ! {
    let message = error.to_string();
    let hidden = hide(&message);
    // The help has URLs of its own.
    if hidden == message || !error.use_stderr() {
        error.exit()
    }
    eprint!("{hidden}");
    std::process::exit(error.exit_code())
}
