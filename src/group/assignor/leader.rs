//! What a member offers when it joins, and what it does when it is made leader.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::view::winners;
use super::{Assignment, Assignor, Group, Member, Subscription, encoding};
use crate::config::AssignmentStrategy;
use crate::error::{Error, Result};
use crate::types::{TopicPartition, invalid_topic_name};
use crate::util::emit;
use crate::wire::messages::{
    JoinGroupRequestProtocol, JoinGroupResponseMember, SyncGroupRequestAssignment,
};

/// The assignors that this member offers, best first.
#[derive(Clone)]
pub(crate) struct Assignors(Arc<[Arc<dyn Assignor>]>);

/// What this member tells the leader about itself.
#[derive(Clone, Debug)]
pub(crate) struct MemberSubscription {
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// What it still owns, which is nothing when it rebalances eagerly.
    pub(crate) owned: BTreeSet<TopicPartition>,
    /// The last assignment, even if it has been revoked since.
    pub(crate) previous: BTreeSet<TopicPartition>,
    /// The generation of that assignment, or -1.
    pub(crate) generation: i32,
    pub(crate) rack: Option<String>,
}

impl Assignors {
    pub(crate) fn new(assignors: Vec<Arc<dyn Assignor>>) -> Result<Self> {
        if assignors.is_empty() {
            return Err(Error::config("partition.assignment.strategy needs at least one assignor"));
        }
        let mut names = HashSet::new();
        for name in assignors.iter().map(|assignor| assignor.name()) {
            if name.is_empty() {
                return Err(Error::config("an assignor has an empty name"));
            }
            if !names.insert(name) {
                return Err(Error::config(format!("two assignors are named {name:?}")));
            }
        }
        Ok(Self(assignors.into()))
    }

    /// A member learns the group's choice too late to commit what an eager assignor takes away, so
    /// one eager assignor makes it eager.
    pub(crate) fn is_cooperative(&self) -> bool {
        self.0.iter().all(|assignor| assignor.is_cooperative())
    }

    pub(crate) fn protocols(
        &self,
        claim: &MemberSubscription,
    ) -> Result<Vec<JoinGroupRequestProtocol>> {
        let subscription = Subscription::new(claim.topics.iter().cloned())
            .with_previous(claim.generation, claim.previous.iter().cloned());
        let protocol = |assignor: &Arc<dyn Assignor>| {
            let metadata = encoding::encode_subscription(claim, assignor.user_data(&subscription))
                .map_err(|error| error.context("encoding the subscription"))?;
            Ok(JoinGroupRequestProtocol { name: assignor.name().into(), metadata })
        };
        self.0.iter().map(protocol).collect()
    }

    /// Reads what the coordinator sent to the leader.
    pub(crate) fn lead(
        &self,
        protocol: &str,
        members: &[JoinGroupResponseMember],
    ) -> Result<LeaderAssignment> {
        let assignor = self.0.iter().find(|it| it.name() == protocol).ok_or_else(|| {
            Error::protocol(format!("the group chose assignor {protocol:?}, which was not offered"))
        })?;
        let mut topics = HashSet::new();
        let mut members: Vec<_> =
            members.iter().map(|member| read_member(protocol, member, &mut topics)).collect();
        members.sort_by(Member::order);
        Ok(LeaderAssignment { assignor: assignor.clone(), members, topics })
    }
}

/// Whatever is unreadable harms only its sender. Adds the member's topics to `topics`.
fn read_member(
    protocol: &str,
    joined: &JoinGroupResponseMember,
    topics: &mut HashSet<Arc<str>>,
) -> Member {
    let id = &joined.member_id;
    let subscription = encoding::decode_subscription(&joined.metadata).unwrap_or_else(|cause| {
        emit!(warn, member = id, %cause, "a member's subscription is unreadable: it gets nothing");
        Default::default()
    });
    let names = subscription.topics.iter().filter_map(|name| {
        if let Some(known) = topics.get(name.as_str()) {
            return Some(known.clone());
        }
        // No such topic can exist, and asking the brokers for it would fail the leader's lookup.
        invalid_topic_name(name).is_none().then(|| {
            let name = Arc::<str>::from(name.as_str());
            topics.insert(name.clone());
            name
        })
    });

    let user_data = subscription.user_data.unwrap_or_default();
    let mut generation = subscription.generation_id;
    if generation < 0 && protocol == AssignmentStrategy::CooperativeSticky.name() {
        generation = encoding::decode_cooperative_generation(&user_data).unwrap_or(generation);
    }
    let mut member = Member::new(id, names)
        .with_user_data(user_data)
        .with_owned(generation, encoding::flatten(subscription.owned_partitions));
    member.instance_id = joined.group_instance_id.clone();
    member.rack = subscription.rack_id.filter(|rack| !rack.is_empty());
    member
}

/// One rebalance, from the leader's side.
pub(crate) struct LeaderAssignment {
    assignor: Arc<dyn Assignor>,
    /// In the order of [`Group::members`], with their claims as they made them.
    members: Vec<Member>,
    topics: HashSet<Arc<str>>,
}

impl LeaderAssignment {
    /// The topics of all members.
    pub(crate) fn topics(&self) -> BTreeSet<Arc<str>> {
        self.topics.iter().cloned().collect()
    }

    /// An assignment for every member. A topic without a count, or with zero, does not exist.
    ///
    /// A partition that anyone reports as owned goes to nobody but the winner of the claims to it.
    /// Even a stale claimant may still be reading it. Whoever reported a withheld partition misses
    /// it in its assignment, so it revokes it and rejoins, and that round hands it over.
    pub(crate) fn assign(
        &self,
        partition_counts: &BTreeMap<Arc<str>, usize>,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let counts = partition_counts.iter().map(|(topic, &count)| (topic, count));
        let group = Group::new(self.members.iter().cloned(), counts);
        let assignment = self.assignor.assign(&group);
        self.check(&group, &assignment)?;

        let owners: HashMap<_, _> = winners(self.members.iter().map(Member::claim)).collect();
        let encode = |(position, member): (usize, &Member)| {
            let mut partitions = Vec::from_iter(assignment.partitions(member.id()));
            partitions.retain(|it| owners.get(it).is_none_or(|&owner| owner == Some(position)));
            partitions.sort_unstable();
            let assignment = encoding::encode_assignment(&partitions)?;
            Ok(SyncGroupRequestAssignment { member_id: member.id().into(), assignment })
        };
        self.members.iter().enumerate().map(encode).collect()
    }

    fn check(&self, group: &Group, assignment: &Assignment) -> Result<()> {
        let assignor = self.assignor.name();
        let members: HashMap<_, _> = group.members().iter().map(|it| (it.id(), it)).collect();
        let mut given = HashSet::new();
        for (id, partitions) in &assignment.by_member {
            let member = members.get(&**id);
            for partition in partitions {
                let fault = match member {
                    None => "that member is not in the group",
                    Some(member) if !member.subscribes_to(partition.topic()) => {
                        "that member does not subscribe to the topic"
                    }
                    _ if !group.contains(partition) => "that partition does not exist",
                    _ if !given.insert(partition) => "that partition is given twice",
                    _ => continue,
                };
                let message =
                    format!("assignor {assignor:?} gave {partition} to {id}, but {fault}");
                return Err(Error::config(message).with_partition(partition));
            }
        }
        let total: usize = group.topics.values().map(|topic| topic.partition_count).sum();
        if given.len() < total {
            emit!(warn, assignor, count = total - given.len(), "partitions were given to nobody");
        }
        Ok(())
    }
}
