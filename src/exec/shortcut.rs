//! Switches that turn a hand-tuned path off, so that a benchmark can measure what it gains.

use std::sync::LazyLock;

/// None of them changes an answer.
#[derive(Clone, Copy)]
pub(crate) enum Shortcut {
    Sieve,
    TextPages,
    #[cfg(all(feature = "cli", target_os = "linux"))]
    HugePageTimer,
}

impl Shortcut {
    /// Whether `ZIPPER_WITHOUT` names it.
    pub(crate) fn is_off(self) -> bool {
        static WITHOUT: LazyLock<String> =
            LazyLock::new(|| std::env::var("ZIPPER_WITHOUT").unwrap_or_default());
        let name = match self {
            Self::Sieve => "sieve",
            Self::TextPages => "text-pages",
            #[cfg(all(feature = "cli", target_os = "linux"))]
            Self::HugePageTimer => "huge-page-timer",
        };
        WITHOUT.split(',').any(|off| off == name)
    }
}
