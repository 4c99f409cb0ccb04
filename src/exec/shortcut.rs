//! A benchmark measures what the hand-tuned paths gain against a build without them.

/// Whether this build has the sieve and our own pages for text. Neither changes an answer.
pub(crate) const HAS_SHORTCUTS: bool = option_env!("ZIPPER_WITHOUT_SHORTCUTS").is_none();
