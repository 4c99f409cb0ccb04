//! Switches that turn a hand-tuned path off, so that a benchmark can measure what it gains.

use std::sync::LazyLock;

/// None of them changes an answer.
#[derive(Clone, Copy)]
pub(crate) enum Shortcut {
    Sieve,
    TextPages,
}

impl Shortcut {
    /// Whether `ZIPPER_WITHOUT` names it.
    pub(crate) fn is_off(self) -> bool {
        static WITHOUT: LazyLock<String> =
            LazyLock::new(|| std::env::var("ZIPPER_WITHOUT").unwrap_or_default());
        let name = match self {
            Self::Sieve => "sieve",
            Self::TextPages => "text-pages",
        };
        WITHOUT.split(',').any(|off| off == name)
    }
}
