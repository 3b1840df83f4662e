//! Which partitions need what. No task has to scan the assignment to find its work.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::time::Instant;

use super::flow::EndState;
use super::session::{Changes, Wanted};
use crate::engine::Due;
use crate::types::{NodeId, TopicPartition};

/// What follows from one partition's state. The default is that of one which is not assigned.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Needs {
    pub(super) source: Option<NodeId>,
    pub(super) fetch: FetchNeed,
    pub(super) is_from_follower: bool,
    pub(super) lacks_log_end: bool,
    /// A fetch of it is likely to be answered at once.
    pub(super) is_behind: bool,
    pub(super) is_awaited: bool,
    pub(super) needs_lookup: bool,
    /// It has something to hand out.
    pub(super) is_ready: bool,
    /// It takes room in `fetch.buffer.bytes` for records that nobody will take for now.
    pub(super) is_in_the_way: bool,
    pub(super) end_state: EndState,
    pub(super) timeout: Option<Instant>,
    pub(super) renew_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum FetchNeed {
    Now(Wanted),
    /// Its reader has yet to take what was fetched.
    WhenDrained,
    /// It is likely to want fetching before long.
    Soon,
    #[default]
    Never,
}

impl Needs {
    fn wanted(&self) -> Option<(NodeId, Wanted)> {
        match self.fetch {
            FetchNeed::Now(wanted) => Some((self.source?, wanted)),
            FetchNeed::WhenDrained | FetchNeed::Soon | FetchNeed::Never => None,
        }
    }
}

/// The partitions that are fetched from one broker.
#[derive(Default)]
pub(super) struct Source {
    /// What its fetch session has yet to be told.
    changes: Changes,
    has_new_wants: bool,
    has_urgent_wants: bool,
    partitions: usize,
    wanted: usize,
    expected: usize,
    draining: usize,
    /// Counts the times that a partition has begun to drain.
    drains: u64,
    wanted_from_follower: usize,
    wanted_without_end: usize,
    wanted_behind: usize,
}

impl Source {
    /// How many partitions want fetching now.
    pub(super) fn wanted(&self) -> usize {
        self.wanted
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.wanted > 0
    }

    /// Whether a partition wants something that the last fetch did not ask for.
    pub(super) fn has_new_wants(&self) -> bool {
        self.has_new_wants
    }

    /// Whether the application is waiting for such a partition, after a seek or a resume.
    pub(super) fn has_urgent_wants(&self) -> bool {
        self.has_urgent_wants
    }

    /// Whether the broker is likely to hold a fetch until its wait is over.
    pub(super) fn is_idle(&self) -> bool {
        self.wanted_behind == 0
    }

    pub(super) fn expects_more(&self) -> bool {
        self.expected > 0
    }

    /// The number of the latest drain, while any partition waits for one.
    pub(super) fn latest_drain(&self) -> Option<u64> {
        (self.draining > 0).then_some(self.drains)
    }

    pub(super) fn is_follower(&self) -> bool {
        self.wanted_from_follower > 0
    }

    /// Only a full fetch is sure to tell where a log ends.
    pub(super) fn lacks_a_log_end(&self) -> bool {
        self.wanted_without_end > 0
    }

    fn count(&mut self, needs: &Needs, step: isize) {
        let is_wanted = needs.wanted().is_some();
        let counts = [
            (&mut self.partitions, true),
            (&mut self.wanted, is_wanted),
            (&mut self.expected, needs.fetch == FetchNeed::Soon),
            (&mut self.draining, needs.fetch == FetchNeed::WhenDrained),
            (&mut self.wanted_from_follower, is_wanted && needs.is_from_follower),
            (&mut self.wanted_without_end, is_wanted && needs.lacks_log_end),
            (&mut self.wanted_behind, is_wanted && needs.is_behind),
        ];
        for (count, _) in counts.into_iter().filter(|(_, applies)| *applies) {
            *count = count.wrapping_add_signed(step);
        }
    }
}

#[derive(Default)]
pub(super) struct Index {
    sources: BTreeMap<NodeId, Source>,
    /// Those that have no fetcher yet.
    new_sources: Vec<NodeId>,
    /// In the order of their turns. One may have ceased to be ready while it waited.
    ready: VecDeque<TopicPartition>,
    lookups: BTreeSet<TopicPartition>,
    in_the_way: BTreeSet<TopicPartition>,
    short_of_end: usize,
    timeouts: BTreeSet<(Instant, TopicPartition)>,
    renewals: BTreeSet<(Instant, TopicPartition)>,
}

impl Index {
    pub(super) fn update(&mut self, name: &TopicPartition, old: &Needs, new: &Needs) {
        for (needs, step) in [(old, -1), (new, 1)] {
            if let Some(node) = needs.source {
                self.source_mut(node).count(needs, step);
            }
        }
        if old.wanted() != new.wanted() {
            if let Some((node, _)) =
                old.wanted().filter(|_| old.source != new.wanted().map(|it| it.0))
            {
                self.source_mut(node).changes.insert(name.clone(), None);
            }
            if let Some((node, wanted)) = new.wanted() {
                let source = self.source_mut(node);
                source.changes.insert(name.clone(), Some(wanted));
                source.has_new_wants = true;
                source.has_urgent_wants |= new.is_awaited;
            }
        }
        if let (Some(node), FetchNeed::WhenDrained) = (new.source, new.fetch) {
            self.source_mut(node).drains += u64::from(old.fetch != new.fetch);
        }
        set_member(&mut self.lookups, name, old.needs_lookup, new.needs_lookup);
        set_member(&mut self.in_the_way, name, old.is_in_the_way, new.is_in_the_way);
        self.short_of_end += usize::from(new.end_state == EndState::Short);
        self.short_of_end -= usize::from(old.end_state == EndState::Short);
        set_time(&mut self.timeouts, name, old.timeout, new.timeout);
        set_time(&mut self.renewals, name, old.renew_at, new.renew_at);
    }

    fn source_mut(&mut self, node: NodeId) -> &mut Source {
        self.sources.entry(node).or_insert_with(|| {
            self.new_sources.push(node);
            Source::default()
        })
    }

    pub(super) fn source(&self, node: NodeId) -> Option<&Source> {
        self.sources.get(&node)
    }

    /// How many brokers are fetched from.
    pub(super) fn source_count(&self) -> usize {
        self.sources.values().filter(|source| source.partitions > 0).count()
    }

    pub(super) fn take_changes(&mut self, node: NodeId) -> Changes {
        let source = self.source_mut(node);
        (source.has_new_wants, source.has_urgent_wants) = (false, false);
        std::mem::take(&mut source.changes)
    }

    pub(super) fn take_new_source(&mut self) -> Option<NodeId> {
        self.new_sources.pop()
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = &TopicPartition> {
        self.ready.iter()
    }

    pub(super) fn push_ready(&mut self, name: &TopicPartition) {
        self.ready.push_back(name.clone());
    }

    pub(super) fn take_ready(&mut self, place: usize) -> Option<TopicPartition> {
        self.ready.remove(place)
    }

    pub(super) fn lookups(&self) -> &BTreeSet<TopicPartition> {
        &self.lookups
    }

    pub(super) fn in_the_way(&self) -> &BTreeSet<TopicPartition> {
        &self.in_the_way
    }

    pub(super) fn is_any_short_of_end(&self) -> bool {
        self.short_of_end > 0
    }

    /// When the driver has a timeout to handle, or a task to start.
    pub(super) fn due(&self) -> Due {
        let has_tasks = !self.new_sources.is_empty() || !self.lookups.is_empty();
        Due::now_if(has_tasks).min(self.timeouts.first().map(|(at, _)| *at).into())
    }

    pub(super) fn timed_out(&self, now: Instant) -> Vec<TopicPartition> {
        self.timeouts
            .iter()
            .take_while(|(at, _)| *at <= now)
            .map(|(_, name)| name.clone())
            .collect()
    }

    /// Soonest first.
    pub(super) fn renewals(&self) -> impl Iterator<Item = &(Instant, TopicPartition)> {
        self.renewals.iter()
    }
}

fn set_member(set: &mut BTreeSet<TopicPartition>, name: &TopicPartition, was: bool, is: bool) {
    if is && !was {
        set.insert(name.clone());
    } else if was && !is {
        set.remove(name);
    }
}

fn set_time(
    set: &mut BTreeSet<(Instant, TopicPartition)>,
    name: &TopicPartition,
    old: Option<Instant>,
    new: Option<Instant>,
) {
    if old != new {
        if let Some(old) = old {
            set.remove(&(old, name.clone()));
        }
        set.extend(new.map(|new| (new, name.clone())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::session::FetchPosition;
    use crate::types::TopicId;

    #[test]
    fn a_partition_that_moves_is_forgotten_at_one_broker_and_listed_at_the_next() {
        let position =
            FetchPosition { topic_id: TopicId(1), offset: 0, leader_epoch: 0, version: 0 };
        let wanted = Wanted { position, max_bytes: 1 };
        let at =
            |node| Needs { source: Some(node), fetch: FetchNeed::Now(wanted), ..Needs::default() };
        let (mut index, name) = (Index::default(), TopicPartition::new("t", 0));
        index.update(&name, &Needs::default(), &at(1));
        index.take_changes(1);
        index.update(&name, &at(1), &at(2));

        assert_eq!([1, 2].map(|node| index.source(node).unwrap().is_wanted()), [false, true]);
        assert_eq!([1, 2].map(|node| index.take_changes(node)[&name]), [None, Some(wanted)]);
        assert!(index.take_changes(2).is_empty() && index.source_count() == 1);
    }
}
