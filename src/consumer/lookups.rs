//! Asking brokers for offsets, for the resolver and for the application.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::time::Instant;

use super::baseline::{InitialPartitions, skips_records};
use super::ends::LogEnds;
use super::partition::Partition;
use super::progress::Offset;
use super::resolver::{GroupStart, Lookup, OffsetResolver, Query};
use super::state::Shared;
use crate::cluster::rpc::{self, ByPartition, CommittedOffset, Direct, LogQuery};
use crate::cluster::{CoordinatorKey, Leader, Urgency};
use crate::config::IsolationLevel;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::{NodeId, TopicPartition};

type Commits = ByPartition<Option<CommittedOffset>>;

pub(super) async fn perform(shared: &Shared, Lookup { number, query }: Lookup) {
    let (names, found): (Vec<_>, _) = match query {
        Query::OffsetFetch(names) => {
            let starts = group_starts(shared, &names).await;
            return answer(shared, number, &names, |resolver, partition| {
                let start =
                    starts.as_ref().map_err(Error::clone).and_then(|it| it.of(partition.name()));
                resolver.handle_group_start(partition, start);
            });
        }
        Query::ListOffsets(node, queries) => {
            let found = list_offsets(shared, node, &queries).await;
            (queries.into_iter().map(|it| it.partition).collect(), found)
        }
        Query::OffsetForLeaderEpoch(node, queries) => {
            let ask = async {
                rpc::offsets_for_leader_epochs(&mut broker(shared, node).await?, &queries).await
            };
            let found = ask.await;
            (queries.into_iter().map(|it| it.partition).collect(), found)
        }
    };
    answer(shared, number, &names, |resolver, partition| {
        let offset =
            found.as_ref().map_err(Error::clone).and_then(|it| it.get(partition.name()).copied());
        resolver.handle_log_offset(partition, offset);
    });
}

/// A failure is left to the watchdog, which finds the ends in doubt.
pub(super) async fn refresh_ends(shared: &Shared, node: NodeId, queries: Vec<LogQuery<i64>>) {
    let as_of = Instant::now();
    let ask = async {
        let mut leader = broker(shared, node).await?;
        // In this order, so that the first cannot be beyond the second.
        let stable =
            rpc::list_offsets(&mut leader, IsolationLevel::ReadCommitted, &queries).await?;
        let all = rpc::list_offsets(&mut leader, IsolationLevel::ReadUncommitted, &queries).await?;
        Ok::<_, Error>((stable, all))
    };
    let (stable, all) = ask.await.unwrap_or_default();
    let mut state = shared.lock();
    let (assignment, env) = state.assignment_mut();
    env.ends.end(node);
    for LogQuery { partition: name, .. } in &queries {
        if let (Ok(&Some(last_stable_offset)), Ok(&Some(high_watermark))) =
            (stable.get(name), all.get(name))
        {
            let ends = LogEnds { high_watermark, last_stable_offset, as_of };
            assignment.change(name, |partition| partition.set_listed_ends(ends));
        } else {
            // Without a fetch, nothing else would notice that its leader has changed.
            env.cluster.request_refresh(Urgency::Soon);
        }
    }
}

/// Calls `handle` for each partition that still waits for the lookup with this number.
fn answer(
    shared: &Shared,
    number: u64,
    names: &[TopicPartition],
    handle: impl Fn(&mut OffsetResolver<'_>, &mut Partition),
) {
    let mut state = shared.lock();
    let (assignment, mut resolver) = state.resolver(Instant::now());
    for name in names {
        assignment.change(name, |partition| {
            if partition.end_lookup(number) {
                handle(&mut resolver, partition);
            }
        });
    }
}

/// What a group has committed, as far as it bears on where some partitions start.
#[derive(Default)]
struct GroupStarts {
    /// `None` without a group.
    asked: Option<Commits>,
    /// By topic, the least that any commit says.
    initial_partitions: HashMap<Arc<str>, InitialPartitions>,
}

impl GroupStarts {
    fn of(&self, partition: &TopicPartition) -> Result<GroupStart> {
        let commit = self.asked.as_ref().map_or(Ok(&None), |asked| asked.get(partition))?;
        let initial_partitions = self.initial_partitions.get(partition.topic()).copied();
        Ok(GroupStart { commit: commit.as_ref().map(Offset::from), initial_partitions })
    }

    fn learn_from(&mut self, commits: &Commits) {
        for (name, commit) in &commits.0 {
            if let Ok(Some(commit)) = commit
                && let Some(initial) = InitialPartitions::from_metadata(&commit.metadata)
            {
                let least = self.initial_partitions.entry(name.shared_topic().clone());
                least.and_modify(|least| *least = initial.min(*least)).or_insert(initial);
            }
        }
    }
}

/// `names` must be sorted.
async fn group_starts(shared: &Shared, names: &[TopicPartition]) -> Result<GroupStarts> {
    let mut starts = GroupStarts::default();
    if shared.settings.consumer.group_id.non_empty().is_none() {
        return Ok(starts);
    }
    // A new owner must not start from an offset that an open transaction is about to replace.
    let asked = committed(shared, names, true).await?;
    starts.learn_from(&asked);
    if skips_records(&shared.settings.consumer) {
        let uncommitted = names.iter().filter(|name| matches!(asked.get(name), Ok(None)));
        let topics: BTreeSet<_> = uncommitted.map(TopicPartition::shared_topic).collect();
        let snapshot = shared.cluster.snapshot();
        let mut siblings = Vec::new();
        for topic in topics {
            let indices = 0..snapshot.partition_count(topic).unwrap_or(0) as i32;
            siblings.extend(indices.map(|index| TopicPartition::shared(topic.clone(), index)));
        }
        siblings.retain(|sibling| names.binary_search(sibling).is_err());
        if !siblings.is_empty() {
            starts.learn_from(&committed(shared, &siblings, false).await?);
        }
    }
    Ok(GroupStarts { asked: Some(asked), ..starts })
}

pub(super) async fn committed(
    shared: &Shared,
    partitions: &[TopicPartition],
    require_stable: bool,
) -> Result<Commits> {
    let (group, timeout) =
        (&*shared.settings.consumer.group_id, *shared.settings.common.request_timeout);
    let known = shared.lock().coordination().known.clone();
    let coordinator = match known {
        Some(known) => known,
        None => CoordinatorKey::Group(group.into()).locate(&shared.cluster, timeout).await?,
    };
    let call = async {
        let mut endpoint = Direct(shared.cluster.general(&coordinator).await?, timeout);
        rpc::fetch_offsets(&mut endpoint, group, Some(partitions), require_stable).await
    };
    let outcome = call.await.map_err(|error| error.context(format_args!("group {group}")));
    if outcome
        .as_ref()
        .is_err_and(|error| error.code() != Some(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS))
    {
        // The membership may have found the next one by now.
        shared.lock().coordination().known.take_if(|known| *known == coordinator);
    }
    outcome
}

/// Asks `leader`, or without one, whoever fresh metadata names.
pub(super) async fn list_offset(
    shared: &Shared,
    partition: &TopicPartition,
    leader: Option<Leader>,
    target: i64,
    isolation: IsolationLevel,
) -> Result<Option<i64>> {
    let leader = match leader {
        Some(leader) => leader,
        None => shared.cluster.look_up(partition.topic(), |it| it.leader(partition)).await?,
    };
    let query = [LogQuery { partition: partition.clone(), leader_epoch: leader.epoch, target }];
    let mut leader = broker(shared, leader.node).await?;
    rpc::list_offsets(&mut leader, isolation, &query).await?.get(partition).copied()
}

pub(super) async fn subscribed_partitions(shared: &Shared) -> Result<Vec<TopicPartition>> {
    if let Some(assigned) = shared.peek().subscription().assigned() {
        return Ok(assigned.iter().cloned().collect());
    }
    let has_pattern = shared.peek().subscription().pattern().is_some();
    let topics = if has_pattern {
        let snapshot = shared.cluster.refresh(Urgency::Now).await?;
        let incomplete = || Error::new(ErrorKind::MetadataPending, "not all topics are known yet");
        shared.peek().subscription().matches_in(&snapshot)?.ok_or_else(incomplete)?
    } else {
        shared.peek().subscription().topics().clone()
    };
    let list = |topic: Arc<str>| async move {
        let count = shared.cluster.look_up(&topic, |it| Ok(it.topic(&topic)?.partition_count()));
        let indices = 0..count.await? as i32;
        Ok::<_, Error>(indices.map(move |index| TopicPartition::shared(topic.clone(), index)))
    };
    Ok(try_join_all(topics.into_iter().map(list)).await?.into_iter().flatten().collect())
}

async fn list_offsets(
    shared: &Shared,
    node: NodeId,
    queries: &[LogQuery<i64>],
) -> Result<ByPartition<Option<i64>>> {
    rpc::list_offsets(
        &mut broker(shared, node).await?,
        *shared.settings.consumer.isolation_level,
        queries,
    )
    .await
}

async fn broker(shared: &Shared, node: NodeId) -> Result<Direct> {
    let destination = shared.cluster.snapshot().destination(node)?;
    Ok(Direct(shared.cluster.general(&destination).await?, *shared.settings.common.request_timeout))
}
