//! What a broker's answer to a fetch does to the partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::budget::Charge;
use super::ends::LogEnds;
use super::env::Env;
use super::partition::{Partition, Purpose};
use super::progress::Offset;
use super::session::Session;
use crate::batch::{AbortFilter, BatchReader, scan};
use crate::cluster::LeaderHint;
use crate::cluster::rpc::EARLIEST;
use crate::config::IsolationLevel;
use crate::engine::{Operation, Recovery};
use crate::error::{Error, ErrorCode, Result};
use crate::types::{NodeId, TopicPartition};
use crate::wire::messages::{FetchResponse, FetchedPartition};

/// How long a follower is read from at least. With no time at all, it would never be asked.
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// One response, while it is taken in.
pub(super) struct Fetch<'a> {
    pub(super) node: NodeId,
    pub(super) session: &'a Session,
    pub(super) charge: Arc<Charge>,
    pub(super) now: Instant,
}

impl Fetch<'_> {
    /// Its cost depends on the partitions that have news, not on how many the session has. Returns
    /// any word of new leaders.
    pub(super) fn apply(
        &self,
        response: FetchResponse,
        assignment: &mut Assignment,
        env: &mut Env,
    ) -> Vec<LeaderHint> {
        let (mut hints, mut answered) = (Vec::new(), BTreeSet::new());
        for topic in response.responses {
            let Some(topic_name) = self.session.name_of(&topic.topic, topic.topic_id) else {
                continue;
            };
            for answer in topic.partitions {
                let name = TopicPartition::shared(topic_name.clone(), answer.partition_index);
                let Some(mut partition) = assignment.get_mut(&name) else { continue };
                if answer.error_code != ErrorCode::NONE && self.is_current(&partition) {
                    hints.extend(LeaderHint::new(
                        name.clone(),
                        &answer.current_leader,
                        &response.node_endpoints,
                    ));
                }
                self.apply_to(&mut partition, answer, env);
                answered.insert(name);
            }
        }
        // A session leaves out a partition of which it has nothing new to say.
        for name in self.session.listed().iter().filter(|name| !answered.contains(name)) {
            if let Some(mut partition) = assignment.get_mut(name).filter(|it| self.is_current(it)) {
                partition.recover();
                partition.check_caught_up(env);
            }
        }
        hints
    }

    /// Whether the partition still wants what was asked of it, and from this broker.
    fn is_current(&self, partition: &Partition) -> bool {
        partition.source() == Some(self.node) && self.has_not_moved(partition)
    }

    fn has_not_moved(&self, partition: &Partition) -> bool {
        self.session
            .asked(partition.name())
            .is_some_and(|asked| partition.fetch_position() == Some(asked))
    }

    fn apply_to(&self, partition: &mut Partition, answer: FetchedPartition, env: &mut Env) {
        if answer.error_code != ErrorCode::NONE {
            return self.refused(partition, answer.error_code, env);
        }
        // A session tells each end only once, so it is kept even if the rest is out of date.
        let asked_topic = self.session.asked(partition.name()).map(|asked| asked.topic_id);
        if partition.leader().is_some_and(|leader| Some(leader.topic_id) == asked_topic) {
            partition
                .set_fetched_ends(self.ends_in(&answer), *env.settings.consumer.isolation_level);
        }
        let replica = answer.preferred_read_replica;
        // Records are good from a follower whose time ran out meanwhile.
        if !self.has_not_moved(partition) {
            return;
        }
        if replica != self.node && env.metadata.brokers.contains_key(&replica) {
            // Until the follower has answered, nothing shows that fetching works.
            let lease = SHORTEST_LEASE.max(*env.settings.connection.metadata_max_age);
            return partition.follow(replica, self.now + lease);
        }
        match self.buffer(partition, answer, env) {
            Ok(()) => {
                partition.recover();
                partition.check_caught_up(env);
            }
            Err(error) => {
                partition.fail(error.context(format_args!("broker {}", self.node)), env, self.now)
            }
        }
    }

    fn ends_in(&self, answer: &FetchedPartition) -> LogEnds {
        let high_watermark = answer.high_watermark;
        let last_stable_offset =
            if answer.last_stable_offset >= 0 { answer.last_stable_offset } else { high_watermark };
        LogEnds { high_watermark, last_stable_offset, as_of: self.now }
    }

    fn buffer(&self, partition: &mut Partition, answer: FetchedPartition, env: &Env) -> Result<()> {
        let leader_epoch = partition.leader().map_or(-1, |leader| leader.epoch);
        let Some(buffer) = partition.buffer_mut() else { return Ok(()) };
        buffer.validated(leader_epoch);
        let bytes = answer.records.unwrap_or_default().into_bytes();
        let (scan, from) = (scan(&bytes), buffer.fetch_from().next);
        let end =
            scan.end.filter(|(next, _)| *next > from).map(|(next, epoch)| Offset { next, epoch });
        if end.is_none() && !scan.is_broken {
            let replica = answer.preferred_read_replica;
            let problem = if !bytes.is_empty() {
                format!("it sent no whole batch from offset {from} on")
            } else if replica >= 0 && !env.metadata.brokers.contains_key(&replica) {
                "it named a replica to read from that is not known".into()
            } else {
                return Ok(());
            };
            return Err(Error::protocol(problem).retriable());
        }
        let aborted = answer.aborted_transactions.into_iter().flatten();
        let is_read_committed =
            *env.settings.consumer.isolation_level == IsolationLevel::ReadCommitted;
        let filter = is_read_committed.then(|| {
            AbortFilter::new(aborted.map(|it| (it.first_offset, it.producer_id)).collect())
        });
        buffer.push(BatchReader::new(bytes, from, filter), &self.charge, end, scan.is_broken);
        partition.note_fetched(self.now);
        Ok(())
    }

    fn refused(&self, partition: &mut Partition, code: ErrorCode, env: &mut Env) {
        if !self.is_current(partition) {
            return;
        }
        // Only the leader's word counts, and only once the records before the gap are handed out.
        if code == ErrorCode::OFFSET_OUT_OF_RANGE
            && !partition.has_follower()
            && let Some(buffer) = partition.buffer_mut()
        {
            let position = buffer.position().next;
            if buffer.has_records() || buffer.undecoded_bytes() > 0 {
                return buffer.wait_until_drained();
            }
            return partition.look_up(EARLIEST, Purpose::OutOfRange(position));
        }
        let error = Error::broker(code, None).context(format_args!("broker {}", self.node));
        partition.fail(Recovery::of(Operation::Fetch, &error).mark(error), env, self.now);
    }
}
