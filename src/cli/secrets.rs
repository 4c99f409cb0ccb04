//! Keeps a database's password out of what clap says of a mistyped command.

use crate::input::database::DatabaseUrl;

/// The message, with each line cut where a database's URL starts. A password may hold any character, so
/// nothing tells where the URL ends.
pub(super) fn hide(message: &str) -> String {
    let hide = |line: &str| {
        let mut starts = line.char_indices().map(|(start, _)| start);
        match starts.find(|start| DatabaseUrl::is_one(&line[*start..])) {
            Some(start) => format!("{}...' (a database's URL, not shown)\n", &line[..start]),
            None => line.to_owned(),
        }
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
