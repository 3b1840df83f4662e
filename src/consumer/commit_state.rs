//! What one owned partition's commits have said, and may say.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use tokio::time::Instant;

use super::baseline::InitialPartitions;
use super::progress::{Offset, Unfinished};
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::CommittedOffset;
use crate::error::Error;

#[derive(Default)]
pub(super) struct CommitState {
    /// What the group is known to have.
    stored: Option<Offset>,
    /// What it was last known to have, even if that is now in doubt.
    committed: Option<i64>,
    /// That of the last commit, if it failed.
    failure: Option<Error>,
    /// The first record that was handed out and that no transaction has committed, and where such
    /// records end.
    uncommitted: Option<Box<(Unfinished, i64)>>,
    /// What was last handed to a transaction, which may still commit it.
    offered: Option<i64>,
    /// The furthest that was asked for since the last seek.
    floor: Option<Offset>,
    /// When the commit is next renewed, if it needs that.
    renew_at: Option<Instant>,
    /// For the commits' metadata.
    initial_partitions: Option<InitialPartitions>,
    own_metadata: Option<Box<OwnMetadata>>,
}

/// What the application has last given with an offset.
struct OwnMetadata {
    /// Those whose commits have it.
    offsets: RangeInclusive<i64>,
    text: String,
    /// Whether it needs a commit even if the offset stays.
    is_news: bool,
}

impl CommitState {
    pub(super) fn stored(&self) -> Option<Offset> {
        self.stored
    }

    pub(super) fn committed(&self) -> Option<i64> {
        self.committed
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub(super) fn furthest_request(&self) -> Option<i64> {
        self.floor.map(|floor| floor.next)
    }

    pub(super) fn first_uncommitted(&self) -> Option<Unfinished> {
        self.uncommitted.as_ref().map(|it| it.0)
    }

    /// `call` has the number and the time of the call to receive.
    pub(super) fn note_handed_out(&mut self, offsets: Range<i64>, (call, now): (u64, Instant)) {
        let first = Unfinished { offset: offsets.start, call, handed_out_at: now };
        self.uncommitted.get_or_insert_with(|| Box::new((first, 0))).1 = offsets.end;
    }

    pub(super) fn confirm_by_transaction(&mut self, offset: i64) {
        self.committed = Some(offset);
        self.uncommitted.take_if(|it| it.1 <= offset);
        if let Some((first, _)) = self.uncommitted.as_deref_mut() {
            first.offset = first.offset.max(offset);
        }
    }

    /// What the group should have, if this consumer has any say in that.
    pub(super) fn expected(&self) -> Option<i64> {
        self.offered.or(self.stored.map(|stored| stored.next))
    }

    pub(super) fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }

    pub(super) fn renew_after(&mut self, interval: Option<Duration>, now: Instant) {
        self.renew_at = interval.map(|interval| now + interval);
    }

    /// The least that anyone has seen counts.
    pub(super) fn learn_initial_partitions(&mut self, initial: Option<InitialPartitions>) {
        self.initial_partitions = self.initial_partitions.into_iter().chain(initial).min();
    }

    /// For a commit of `offset`.
    pub(super) fn metadata(&self, offset: Option<i64>) -> String {
        match self.own_metadata.as_deref() {
            Some(OwnMetadata { offsets, text, .. })
                if !text.is_empty() && offset.is_some_and(|it| offsets.contains(&it)) =>
            {
                text.clone()
            }
            _ => self.initial_partitions.map(InitialPartitions::to_metadata).unwrap_or_default(),
        }
    }

    pub(super) fn set_metadata(&mut self, of: &Checkpoint) {
        let (offsets, text) = (of.next_offset..=of.next_offset, of.metadata.clone());
        self.own_metadata = Some(Box::new(OwnMetadata { offsets, text, is_news: false }));
    }

    /// A commit may go further than the mark, as past a transaction's marker, and still has its metadata.
    pub(super) fn mark(&mut self, mark: &Checkpoint) {
        self.floor = Some(self.at_least(mark.into()));
        let none = || OwnMetadata { offsets: 0..=0, text: String::new(), is_news: false };
        let own = self.own_metadata.get_or_insert_with(|| Box::new(none()));
        if *own.offsets.start() <= mark.next_offset {
            own.is_news |= own.text != mark.metadata;
            own.offsets = mark.next_offset..=i64::MAX;
            own.text.clone_from(&mark.metadata);
        }
    }

    pub(super) fn has_new_metadata(&self) -> bool {
        self.own_metadata.as_ref().is_some_and(|own| own.is_news)
    }

    /// For a commit that was not made, since its offset is of another topic.
    pub(super) fn withdraw(&mut self) {
        (self.floor, self.own_metadata) = (None, None);
    }

    /// Later commits go at least as far as `offset`, however far earlier ones went.
    pub(super) fn set_floor(&mut self, offset: Offset) {
        self.floor = Some(offset);
    }

    /// What a request for `offset` comes to. Commits never go back, unless the application seeks.
    pub(super) fn at_least(&self, offset: Offset) -> Offset {
        self.floor.filter(|floor| floor.next > offset.next).unwrap_or(offset)
    }

    pub(super) fn request(&mut self, offset: Offset) -> CommittedOffset {
        let Offset { next, epoch } = *self.floor.insert(self.at_least(offset));
        self.own_metadata.iter_mut().for_each(|own| own.is_news = false);
        CommittedOffset { next, epoch, metadata: self.metadata(Some(next)) }
    }

    pub(super) fn offer_to_transaction(
        &mut self,
        Offset { next, epoch }: Offset,
    ) -> CommittedOffset {
        (self.stored, self.offered) = (None, Some(next));
        CommittedOffset { next, epoch, metadata: self.metadata(Some(next)) }
    }

    pub(super) fn confirm(&mut self, stored: Offset) {
        (self.stored, self.offered) = (Some(stored), None);
        (self.committed, self.failure) = (Some(stored.next), None);
    }

    /// An attempt may have got through, so what the group has is no longer known.
    pub(super) fn doubt(&mut self, failure: &Error) {
        (self.stored, self.failure) = (None, Some(failure.clone()));
    }

    pub(super) fn seek(&mut self, to: i64) {
        self.own_metadata.take_if(|own| to < *own.offsets.start());
        (self.floor, self.offered, self.uncommitted) = (None, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_seek_lets_a_commit_fall() {
        let mut state = CommitState::default();
        assert_eq!([9, 4].map(|it| state.request(Offset::at(it)).next), [9, 9]);
        state.seek(4);
        assert_eq!(state.request(Offset::at(4)).next, 4);
    }
}
