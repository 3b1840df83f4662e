//! Listing, describing and deleting groups of every type.

mod describe;
mod offsets;
mod share;

use std::collections::BTreeMap;

pub use offsets::PartitionLag;

use bytes::Bytes;

use super::dispatch::aim;
use super::routing::{Access, Peer, Target};
use super::{Admin, Outcomes, owned};
use crate::error::{Error, ErrorCode, Result};
use crate::types::TopicPartition;
use crate::wire::messages::{DeleteGroupsRequest, ListGroupsRequest};

/// The protocol by which a group's members work together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupType {
    /// A type that klamm does not know.
    Unknown,
    /// One member assigns the work. Also a group that has only ever had offsets.
    Classic,
    /// The broker assigns partitions to consumers (KIP-848).
    Consumer,
    /// Members share partitions, and acknowledge single records (KIP-932).
    Share,
    /// The broker assigns the tasks of a Kafka Streams application (KIP-1071).
    Streams,
}

/// What a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupState {
    /// The broker did not say, or named a state that klamm does not know.
    Unknown,
    /// It has no members.
    Empty,
    /// Every member has its assignment.
    Stable,
    /// A classic group waits for its members to join again.
    PreparingRebalance,
    /// A classic group waits for its leader's assignment.
    CompletingRebalance,
    /// The broker has yet to compute an assignment.
    Assigning,
    /// Members are moving to a new assignment.
    Reconciling,
    /// A streams group lacks some of its topics.
    NotReady,
    /// It is being removed.
    Dead,
}

impl GroupType {
    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            // Brokers that name no type have only one.
            "" | "classic" => Self::Classic,
            "consumer" => Self::Consumer,
            "share" => Self::Share,
            "streams" => Self::Streams,
            _ => Self::Unknown,
        }
    }
}

impl GroupState {
    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "empty" => Self::Empty,
            "stable" => Self::Stable,
            "preparingrebalance" => Self::PreparingRebalance,
            "completingrebalance" => Self::CompletingRebalance,
            "assigning" => Self::Assigning,
            "reconciling" => Self::Reconciling,
            "notready" => Self::NotReady,
            "dead" => Self::Dead,
            _ => Self::Unknown,
        }
    }
}

/// A group, as [`Admin::list_groups`] finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its `group.id`.
    pub id: String,
    /// Its type.
    pub group_type: GroupType,
    /// Its state, which is [`Unknown`](GroupState::Unknown) before Kafka 2.6.
    pub state: GroupState,
    /// What its members are, such as `consumer` or `connect`. Empty if it has never had any.
    pub protocol_type: String,
}

/// A group with its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its type.
    pub group_type: GroupType,
    /// Its state.
    pub state: GroupState,
    /// The name of what divides its work, if the broker tells it.
    pub assignor: Option<String>,
    /// Its members, sorted by id.
    pub members: Vec<MemberDescription>,
}

/// One member of a [`GroupDescription`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// Its id in the group.
    pub id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub group_instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it connects from, as the broker writes it.
    pub client_host: String,
    /// Its partitions, sorted. In a streams group, the inputs of its active tasks. Empty while a
    /// classic group rebalances, and for members that are not consumers.
    pub assignment: Vec<TopicPartition>,
    /// In a classic group, what it joined with, in the format of the group's protocol.
    pub protocol_metadata: Bytes,
    /// In a classic group, what the leader gave it, in that format.
    pub protocol_assignment: Bytes,
}

impl Admin {
    /// All groups that this client may describe, sorted by id.
    ///
    /// # Errors
    ///
    /// Every running broker must answer, because each knows only its own groups.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let ask = |peer: Peer| async move {
            let response = peer.read(&ListGroupsRequest::default()).await?;
            Ok(response.error_code.check().map(|()| response.groups))
        };
        let groups = self.ask_every_broker("listing groups", ask).await?;
        // While a group moves, two brokers may list it.
        let groups = groups.into_iter().map(|it| (it.group_id.clone(), it));
        let listings = BTreeMap::from_iter(groups).into_iter().map(|(id, it)| GroupListing {
            id,
            group_type: GroupType::named(&it.group_type),
            state: GroupState::named(&it.group_state),
            protocol_type: it.protocol_type,
        });
        Ok(listings.collect())
    }

    /// The type, state and members of groups of any type.
    ///
    /// # Errors
    ///
    /// For each group: [`ErrorCode::GROUP_ID_NOT_FOUND`] if it does not exist.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, GroupDescription> {
        let items = aim(owned(groups), |id: &String| coordinator(id));
        self.dispatch(Access::Read, "describing group", items, describe::of_any_type).await
    }

    /// Deletes groups of any type, with their offsets. If an answer is lost or the coordinator
    /// moves, and the retry finds the group gone, that is a success.
    ///
    /// # Errors
    ///
    /// For each group: [`ErrorCode::NON_EMPTY_GROUP`] while it has members, or
    /// [`ErrorCode::GROUP_ID_NOT_FOUND`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each group may or may not be deleted.
    pub async fn delete_groups(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let ask = |peer: Peer, groups_names| async move {
            let results = peer.change(&DeleteGroupsRequest { groups_names }).await?.results;
            let results = results.into_iter();
            Ok(results.map(|it| (it.group_id, verdict(it.error_code, it.error_message))).collect())
        };
        let items = aim(owned(groups), |id: &String| coordinator(id));
        let outcomes = self.dispatch(Access::Change, "deleting group", items, ask).await;
        outcomes.confirmed_by(ErrorCode::GROUP_ID_NOT_FOUND)
    }
}

fn coordinator(group: &str) -> Result<Target> {
    match group {
        "" => Err(Error::config("a group's id cannot be empty")),
        _ => Ok(Target::GroupCoordinator(group.into())),
    }
}

/// A coordinator's answer to a change. It has several ways to say that members are in the way.
fn verdict(code: ErrorCode, message: Option<String>) -> Result<()> {
    code.check_with(message.as_deref()).map_err(|error| match code {
        ErrorCode::NON_EMPTY_GROUP
        | ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
        | ErrorCode::UNKNOWN_MEMBER_ID
        | ErrorCode::REBALANCE_IN_PROGRESS => error.hint("stop the group's members first"),
        _ => error,
    })
}
