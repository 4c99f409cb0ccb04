//! A command on a thread of its own, which stops before each storage call until it is told to go on.

use std::sync::mpsc::{Receiver, Sender, channel};

use tokio::runtime::Handle;
use zipper::DiskCall;

use super::commands::Command;
use super::place::Place;
use crate::support::model::Version;
use crate::support::watched::Verdict;

pub(super) enum Position {
    Before(DiskCall, String),
    Finished(zipper::Result<Option<Vec<Version>>>),
}

pub(super) struct Actor {
    pub position: Position,
    positions: Receiver<Position>,
    verdicts: Sender<Verdict>,
}

impl Actor {
    /// Runs the command up to its first call. A paused actor may block every thread of its runtime.
    pub(super) fn start(command: Command, place: &Place, runtime: Handle) -> Self {
        let (report, positions) = channel();
        let (verdicts, awaited) = channel();
        let report_call = report.clone();
        let location = place.gated(move |call, name| {
            let is_heard = report_call
                .send(Position::Before(call, name.to_owned()))
                .is_ok();
            let verdict = is_heard.then(|| awaited.recv().ok()).flatten();
            verdict.unwrap_or(Verdict::IsDown)
        });
        std::thread::spawn(move || {
            let result = runtime.block_on(command.run(location));
            // Nobody listens if the test has failed.
            let _ = report.send(Position::Finished(result));
        });
        Self {
            position: positions.recv().unwrap(),
            positions,
            verdicts,
        }
    }

    /// Settles the call that it stands before, and runs up to the next.
    pub(super) fn advance(&mut self, verdict: Verdict) {
        // A read that was given up may have left its last call behind.
        let _ = self.verdicts.send(verdict);
        self.position = self.positions.recv().expect("the actor panicked");
    }
}
