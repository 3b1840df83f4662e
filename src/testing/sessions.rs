//! Fetch sessions (KIP-227), in which a request and its response list only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::settings::{MAX_FETCH_SESSIONS, MAX_PARTITIONS};
use crate::error::ErrorCode;
use crate::types::{NodeId, TopicId};
use crate::wire::messages::{FetchPartition, FetchRequest, FetchedPartition};

const NO_SESSION: i32 = 0;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

/// A partition as a request names it: with the topic's name or with its id.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) topic: Arc<str>,
    pub(super) topic_id: TopicId,
    partition: i32,
}

impl Key {
    /// Makes the keys of one topic, which share its name.
    fn maker(topic: &str, topic_id: TopicId) -> impl Fn(i32) -> Self {
        let topic: Arc<str> = topic.into();
        move |partition| Self { topic: topic.clone(), topic_id, partition }
    }
}

/// What a fetch asks for, once its session has filled in what the request left out.
pub(super) struct Plan {
    pub(super) session_id: i32,
    is_incremental: bool,
    /// In the order in which they share the byte limit.
    pub(super) partitions: Vec<(Key, FetchPartition)>,
}

struct Entry {
    wanted: FetchPartition,
    /// The lowest is served first.
    turn: u64,
    /// The start and the end of the log, as the client last heard them.
    reported: Option<(i64, i64)>,
}

struct Session {
    next_epoch: i32,
    uses_topic_ids: bool,
    last_used: Instant,
    entries: BTreeMap<Key, Entry>,
    turns: u64,
}

#[derive(Default)]
pub(super) struct Sessions {
    by_broker: BTreeMap<NodeId, BTreeMap<i32, Session>>,
    last_id: i32,
}

impl Sessions {
    pub(super) fn forget(&mut self, broker: NodeId) {
        self.by_broker.remove(&broker);
    }

    /// Opens, continues or closes the request's session.
    pub(super) fn plan(
        &mut self,
        broker: NodeId,
        request: &FetchRequest,
        uses_topic_ids: bool,
        now: Instant,
    ) -> Result<Plan, ErrorCode> {
        let sessions = self.by_broker.entry(broker).or_default();
        let is_incremental = ![OPENING_EPOCH, CLOSING_EPOCH].contains(&request.session_epoch);
        let mut session_id = request.session_id;
        if is_incremental {
            let session = sessions.get(&session_id).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
            if session.next_epoch != request.session_epoch {
                return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
            } else if session.uses_topic_ids != uses_topic_ids {
                return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
            }
        }
        let (entries, turns) = match sessions.remove(&session_id) {
            Some(session) if is_incremental => (session.entries, session.turns),
            _ => {
                self.last_id = successor(self.last_id);
                session_id = self.last_id;
                Default::default()
            }
        };
        let next_epoch = successor(request.session_epoch);
        let mut session = Session { next_epoch, uses_topic_ids, last_used: now, entries, turns };
        session.update(request);
        let partitions = session.in_turn();

        let is_kept = (1..=MAX_PARTITIONS).contains(&partitions.len());
        if request.session_epoch == CLOSING_EPOCH || !is_kept {
            return Ok(Plan { session_id: NO_SESSION, is_incremental: false, partitions });
        }
        if sessions.len() >= MAX_FETCH_SESSIONS {
            let idlest = sessions.iter().min_by_key(|(_, it)| it.last_used).map(|(id, _)| *id);
            sessions.retain(|id, _| Some(*id) != idlest);
        }
        sessions.insert(session_id, session);
        Ok(Plan { session_id, is_incremental, partitions })
    }

    /// The partitions that a request goes on fetching without naming them.
    pub(super) fn implied(
        &self,
        broker: NodeId,
        request: &FetchRequest,
    ) -> impl Iterator<Item = &Key> {
        let session = self.by_broker.get(&broker).and_then(|it| it.get(&request.session_id));
        let session = session.filter(|it| it.next_epoch == request.session_epoch);
        let is_forgotten = |key: &Key| {
            request.forgotten_topics_data.iter().any(|it| {
                (&*it.topic, it.topic_id) == (&*key.topic, key.topic_id)
                    && it.partitions.contains(&key.partition)
            })
        };
        session.into_iter().flat_map(|it| it.entries.keys()).filter(move |key| !is_forgotten(key))
    }

    /// Notes what was read for each partition of the plan, and leaves out what is no news.
    pub(super) fn report(
        &mut self,
        broker: NodeId,
        plan: Plan,
        results: Vec<FetchedPartition>,
    ) -> Vec<(Key, FetchedPartition)> {
        let results = plan.partitions.into_iter().map(|(key, _)| key).zip(results);
        let session = self.by_broker.get_mut(&broker).and_then(|it| it.get_mut(&plan.session_id));
        let Some(session) = session else { return results.collect() };
        let is_news = |(key, result): &(Key, FetchedPartition)| {
            let Some(entry) = session.entries.get_mut(key) else { return true };
            let has_records = result.records.as_ref().is_some_and(|records| records.len() > 0);
            if has_records && plan.is_incremental {
                session.turns += 1;
                entry.turn = session.turns;
            }
            let is_served = result.error_code == ErrorCode::NONE;
            let offsets = is_served.then_some((result.log_start_offset, result.high_watermark));
            let has_moved = std::mem::replace(&mut entry.reported, offsets) != offsets;
            has_moved || has_records || !is_served || result.preferred_read_replica >= 0
        };
        results.filter(is_news).collect()
    }
}

impl Session {
    fn update(&mut self, request: &FetchRequest) {
        for topic in &request.topics {
            let key = Key::maker(&topic.topic, topic.topic_id);
            for wanted in &topic.partitions {
                self.turns += 1;
                self.entries
                    .entry(key(wanted.partition))
                    .and_modify(|entry| entry.wanted = wanted.clone())
                    .or_insert(Entry { wanted: wanted.clone(), turn: self.turns, reported: None });
            }
        }
        for topic in &request.forgotten_topics_data {
            let key = Key::maker(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                self.entries.remove(&key(*partition));
            }
        }
    }

    fn in_turn(&self) -> Vec<(Key, FetchPartition)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| entry.turn);
        entries.into_iter().map(|(key, entry)| (key.clone(), entry.wanted.clone())).collect()
    }
}

/// Ids and epochs wrap to one.
fn successor(number: i32) -> i32 {
    number.checked_add(1).unwrap_or(1)
}
