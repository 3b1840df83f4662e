//! Writes the history while a run goes on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::history::{
    Fault, History, Operation, Outcome, Process, ProcessId, Request, Role, Step, Stray, Time, Value,
};
use crate::memory::uncounted;

#[derive(Clone)]
pub(crate) struct Journal {
    start: Instant,
    history: Arc<Mutex<History>>,
}

impl Journal {
    pub(super) fn new(history: History) -> Self {
        Self { start: Instant::now(), history: Arc::new(history.into()) }
    }

    pub(crate) fn now(&self) -> Time {
        self.start.elapsed()
    }

    /// The time is read under the lock, so that it agrees with the order of the entries. What the
    /// history grows by is not the clients' memory.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut History, Time) -> T) -> T {
        uncounted(|| work(&mut self.history.lock().unwrap(), self.now()))
    }

    pub(crate) fn fault(&self, fault: Fault) {
        tracing::debug!(?fault);
        self.with(|history, now| history.faults.push((now, fault)));
    }

    pub(crate) fn process(&self, role: Role, must_recover: bool) -> ProcessId {
        self.with(|history, began| {
            let process = Process { role, must_recover, slot: None, is_static: false, began };
            history.processes.push(process);
            history.processes.len() - 1
        })
    }

    /// Notes that a request arrives now, or at any time in the next `within`.
    pub(crate) fn stray(&self, sender: ProcessId, request: Request, within: Duration) {
        tracing::debug!(sender, ?request, "stray");
        self.with(|it, now| it.strays.push(Stray { sender, request, time: now..now + within }));
    }

    /// Notes an operation of one step, which has succeeded.
    pub(crate) fn note(&self, process: ProcessId, step: &Step) {
        self.begin(process, Outcome::Ok).push(step);
    }

    /// `outcome` is what holds if the process vanishes now.
    pub(super) fn begin(&self, process: ProcessId, outcome: Outcome) -> Entry {
        let index = self.with(|history, began| {
            history.operations.push(Operation {
                process,
                began,
                ended: None,
                deadline: None,
                outcome,
                is_transaction: false,
                is_flush: false,
                steps: Vec::new(),
            });
            history.operations.len() - 1
        });
        Entry { journal: self.clone(), index }
    }
}

/// An operation that is under way. It ends when this is dropped.
pub(super) struct Entry {
    journal: Journal,
    index: usize,
}

impl Entry {
    pub(super) fn into_flush(self) -> Self {
        self.edit(|it, _| it.is_flush = true);
        self
    }

    pub(super) fn into_transaction(self) -> Self {
        self.edit(|it, _| it.is_transaction = true);
        self
    }

    pub(super) fn push(&self, step: &Step) {
        self.edit(|it, _| {
            it.steps.reserve_exact(1);
            it.steps.push(step.clone());
        });
    }

    pub(super) fn set(&self, outcome: Outcome) {
        self.edit(|it, _| it.outcome = outcome);
    }

    /// Notes that the client has promised an outcome within `limit`.
    pub(super) fn promise(&self, limit: Duration) {
        self.edit(|it, now| it.deadline = Some(now + limit));
    }

    pub(super) fn place(&self, value: Value, offset: Option<i64>) {
        self.edit(|it, _| {
            for step in &mut it.steps {
                match step {
                    Step::Send(sent) if sent.value == value => sent.offset = offset,
                    _ => {}
                }
            }
        });
    }

    fn edit(&self, change: impl FnOnce(&mut Operation, Time)) {
        self.journal.with(|history, now| change(&mut history.operations[self.index], now));
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.edit(|it, now| it.ended = Some(now));
    }
}
