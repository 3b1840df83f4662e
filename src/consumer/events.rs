//! What the application has yet to hear of, besides records.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::event::{Event, Gap};
use crate::checkpoint::Checkpoint;
use crate::engine::log;
use crate::error::{Error, ErrorKind, Result};
use crate::types::TopicPartition;

#[derive(Default)]
pub(super) struct Events {
    lost: BTreeMap<TopicPartition, Error>,
    unannounced: BTreeSet<TopicPartition>,
    /// At most one error of each sort, and one event of each sort for each partition.
    notices: VecDeque<Result<Event>>,
    /// An error that stops the consumer, until that is under way.
    fatal: Option<Error>,
    is_closing: bool,
    /// The first failed commit that only `close` can report.
    closing_failure: Option<Error>,
}

impl Events {
    pub(super) fn is_empty(&self) -> bool {
        self.lost.is_empty() && self.unannounced.is_empty() && self.notices.is_empty()
    }

    /// It comes before anything else.
    pub(super) fn take_lost(&mut self) -> Option<Event> {
        (!self.lost.is_empty())
            .then(|| Event::Lost(std::mem::take(&mut self.lost).into_keys().collect()))
    }

    /// Assignments come before notices, which can be about them.
    pub(super) fn take_next(&mut self) -> Option<Result<Event>> {
        if self.unannounced.is_empty() {
            return self.notices.pop_front();
        }
        Some(Ok(Event::Assigned(std::mem::take(&mut self.unannounced).into_iter().collect())))
    }

    pub(super) fn assigned(&mut self, name: TopicPartition) {
        self.unannounced.insert(name);
    }

    pub(super) fn is_announced(&self, name: &TopicPartition) -> bool {
        !self.unannounced.contains(name)
    }

    /// Nobody needs telling of the loss of a partition that was never heard of.
    pub(super) fn gone(&mut self, name: &TopicPartition, loss: Option<&Error>) {
        if !self.unannounced.remove(name) {
            self.lost.extend(loss.map(|loss| (name.clone(), loss.clone())));
        }
        self.forget_position(name);
    }

    /// The losses that the application has yet to hear of.
    pub(super) fn lost(&self) -> &BTreeMap<TopicPartition, Error> {
        &self.lost
    }

    /// Until it has heard of a loss, the application is speaking of the time before, even if the
    /// partition has come back.
    pub(super) fn check_not_lost(&self, name: &TopicPartition) -> Result<()> {
        self.lost.get(name).cloned().map_or(Ok(()), Err)
    }

    pub(super) fn caught_up(&mut self, at: Checkpoint, tells_offset: bool) {
        let event =
            if tells_offset { Event::CaughtUpAt(at) } else { Event::CaughtUp(at.partition) };
        self.notices.push_back(Ok(event));
    }

    /// Two gaps with nothing handed out between them are one.
    pub(super) fn gap(&mut self, gap: Gap) {
        for notice in &mut self.notices {
            if let Ok(Event::Gap(earlier)) = notice
                && earlier.partition == gap.partition
            {
                earlier.next_offset = gap.next_offset;
                return;
            }
        }
        self.notices.push_back(Ok(Event::Gap(gap)));
    }

    /// Has the next receive return `error`, unless a like one is already waiting.
    pub(super) fn raise(&mut self, error: Error) {
        if error.is_fatal() {
            self.fatal.get_or_insert(error);
        } else if !self.notices.iter().any(|it| it.as_ref().is_err_and(|it| it.is_like(&error))) {
            self.notices.push_back(Err(error));
        }
    }

    /// For a partition that has stopped, each of which is reported.
    pub(super) fn stalled(&mut self, error: Error) {
        let subject = (error.kind(), error.topic_partition());
        self.notices.retain(|it| {
            !it.as_ref().is_err_and(|it| (it.kind(), it.topic_partition()) == subject)
        });
        self.notices.push_back(Err(error));
    }

    pub(super) fn take_fatal(&mut self) -> Option<Error> {
        self.fatal.take()
    }

    /// For a commit that nobody awaits.
    pub(super) fn commit_failed(&mut self, error: Error) {
        if self.is_closing {
            self.closing_failure.get_or_insert(error.clone());
        }
        if !self.failed_commits().any(|other| other.kind() == error.kind()) {
            self.notices.push_back(Ok(Event::CommitFailed(error.clone())));
            log!(warn, topic = error.topic(), %error, "a commit failed");
        }
    }

    /// A failure that the next `recv` would have returned is for `close` to return, and else
    /// `held_back`.
    pub(super) fn begin_closing(&mut self, held_back: Option<Error>) {
        let unheard =
            self.failed_commits().find(|error| error.kind() != ErrorKind::NotAssigned).cloned();
        (self.is_closing, self.closing_failure) = (true, unheard.or(held_back));
    }

    pub(super) fn closing_failure(&self) -> Option<&Error> {
        self.closing_failure.as_ref()
    }

    fn failed_commits(&self) -> impl Iterator<Item = &Error> {
        self.notices.iter().filter_map(|notice| match notice {
            Ok(Event::CommitFailed(error)) => Some(error),
            _ => None,
        })
    }

    /// After a seek or a revocation, what was to be said of the old position would mislead. A gap
    /// stays true whatever happens next.
    pub(super) fn forget_position(&mut self, name: &TopicPartition) {
        self.notices.retain(|notice| match notice {
            Ok(Event::CaughtUp(subject)) => subject != name,
            Ok(Event::CaughtUpAt(at)) => at.topic_partition() != name,
            Ok(_) => true,
            Err(error) => error.topic_partition() != Some(name),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_that_was_never_announced_is_not_lost_either() {
        let (mut events, [heard, unheard]) =
            (Events::default(), [0, 1].map(|it| TopicPartition::new("t", it)));
        events.assigned(heard.clone());
        events.take_next();
        events.assigned(unheard.clone());
        events.caught_up(Checkpoint::new(heard.clone(), 0), true);
        [&heard, &unheard].into_iter().for_each(|it| events.gone(it, Some(&Error::config("lost"))));
        assert!(matches!(events.take_lost(), Some(Event::Lost(lost)) if lost == [heard]));
        assert!(events.is_empty());
    }

    #[test]
    fn like_errors_wait_once() {
        let mut events = Events::default();
        [Error::config("a"), Error::config("b"), Error::timeout("c", None)]
            .into_iter()
            .for_each(|it| events.raise(it));
        assert_eq!(std::iter::from_fn(|| events.take_next()).count(), 2);
    }
}
