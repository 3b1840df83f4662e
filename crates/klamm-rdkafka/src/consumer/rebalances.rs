//! Changes of a member's partitions, until the application has agreed to each.

use std::collections::VecDeque;

use klamm::{Revocation, TopicPartition};

use super::queues::{Callback, Queues};

pub(super) enum Change {
    Assigned(Vec<TopicPartition>),
    /// The partitions go when this is dropped.
    Revoking(Revocation),
    Lost(Vec<TopicPartition>),
    /// The consumer closes, with whatever it has by then.
    Leaving,
}

/// The context hears of one at a time. It is over when the callback has returned and the application
/// has assigned or unassigned, which it may do later.
#[derive(Default)]
pub(super) struct Rebalances {
    pending: VecDeque<Change>,
    first: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Posted,
    InCallback {
        is_answered: bool,
    },
    Unanswered,
}

impl Rebalances {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether the application knows of one, so that its next assignment is the answer.
    pub(super) fn awaits_answer(&self) -> bool {
        self.first != Stage::Posted
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.first == Stage::Unanswered
    }

    /// Whether the application has yet to unassign partitions that are gone.
    pub(super) fn has_loss(&self) -> bool {
        let answered = usize::from(self.first == Stage::InCallback { is_answered: true });
        self.pending.iter().skip(answered).any(|it| matches!(it, Change::Lost(_)))
    }

    pub(super) fn push(&mut self, change: Change, queues: &Queues) {
        self.pending.push_back(change);
        if self.pending.len() == 1 {
            self.post(queues);
        }
    }

    /// Lets the partitions go without waiting for the application, which will hear that they are lost.
    pub(super) fn let_go(&mut self) {
        for change in &mut self.pending {
            if let Change::Revoking(revocation) = change {
                *change = Change::Lost(revocation.partitions().into());
            }
        }
    }

    pub(super) fn enter_callback(&mut self) {
        if !self.is_empty() {
            self.first = Stage::InCallback { is_answered: false };
        }
    }

    pub(super) fn leave_callback(&mut self, queues: &Queues) {
        match self.first {
            Stage::InCallback { is_answered: true } => self.finish(queues),
            Stage::InCallback { is_answered: false } => self.first = Stage::Unanswered,
            Stage::Posted | Stage::Unanswered => {}
        }
    }

    pub(super) fn answer(&mut self, queues: &Queues) {
        match &mut self.first {
            Stage::InCallback { is_answered } => *is_answered = true,
            Stage::Unanswered => self.finish(queues),
            Stage::Posted => {}
        }
    }

    fn finish(&mut self, queues: &Queues) {
        self.pending.pop_front();
        self.post(queues);
    }

    fn post(&mut self, queues: &Queues) {
        self.first = Stage::Posted;
        queues.push_callback(match self.pending.front() {
            Some(Change::Assigned(partitions)) => Callback::Assign(partitions.clone()),
            Some(Change::Revoking(revocation)) => Callback::Revoke(revocation.partitions().into()),
            Some(Change::Lost(partitions)) => Callback::Revoke(partitions.clone()),
            Some(Change::Leaving) => match Vec::from_iter(queues.assigned().into_keys()) {
                none if none.is_empty() => return self.finish(queues),
                partitions => Callback::Revoke(partitions),
            },
            None => return,
        });
    }
}
