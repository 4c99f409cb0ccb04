//! Huge pages speed up a load, but clearing a few of them takes longer than all of a small query.
//! So a command gets them only once it has run for a while.

use std::time::Duration;

use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};

use crate::exec::shortcut::Shortcut;

const SHORT_COMMAND: Duration = Duration::from_millis(20);

/// Turns them off now; the future turns them on again. Either may fail, which costs only time.
pub(super) fn postpone() -> impl Future<Output = ()> {
    let were_on = transparent_huge_pages_are_disabled() == Ok(false);
    let is_postponed = were_on
        && !Shortcut::HugePageTimer.is_off()
        && disable_transparent_huge_pages(true).is_ok();
    async move {
        if is_postponed {
            tokio::time::sleep(SHORT_COMMAND).await;
            let _ = disable_transparent_huge_pages(false);
        }
    }
}
