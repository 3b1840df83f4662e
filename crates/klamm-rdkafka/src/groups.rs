//! Groups and their members.

use klamm::Admin;
use klamm::admin::{GroupState, MemberDescription};

/// One member.
#[derive(Debug)]
pub struct GroupMemberInfo(MemberDescription);

impl GroupMemberInfo {
    /// Its id in the group.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its `client.id`.
    pub fn client_id(&self) -> &str {
        &self.0.client_id
    }

    /// The address that it connects from.
    pub fn client_host(&self) -> &str {
        &self.0.client_host
    }

    /// What it joined with, in the format of the group's protocol.
    pub fn metadata(&self) -> Option<&[u8]> {
        Some(&*self.0.protocol_metadata).filter(|it| !it.is_empty())
    }

    /// What the group's leader gave it, in that format.
    pub fn assignment(&self) -> Option<&[u8]> {
        Some(&*self.0.protocol_assignment).filter(|it| !it.is_empty())
    }
}

/// One group.
#[derive(Debug)]
pub struct GroupInfo {
    name: String,
    state: String,
    protocol: String,
    protocol_type: String,
    members: Vec<GroupMemberInfo>,
}

impl GroupInfo {
    /// Its id.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its members.
    pub fn members(&self) -> &[GroupMemberInfo] {
        &self.members
    }

    /// Its state, such as `Stable`.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// Its assignor, such as `range`.
    pub fn protocol(&self) -> &str {
        &self.protocol
    }

    /// What its members are, such as `consumer`.
    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }
}

/// What [`Client::fetch_group_list`](crate::client::Client::fetch_group_list) returns.
#[derive(Debug)]
pub struct GroupList(Vec<GroupInfo>);

impl GroupList {
    pub(crate) async fn fetch(admin: Admin, only: Option<String>) -> klamm::Result<Self> {
        let mut listed = admin.list_groups().await?;
        listed.retain(|group| only.as_ref().is_none_or(|id| *id == group.id));
        let described =
            admin.describe_groups(Vec::from_iter(listed.iter().map(|it| it.id.clone()))).await;
        let groups = listed.into_iter().map(|group| {
            // It may have gone since, or be denied.
            let found = described.get(&group.id).and_then(|it| it.clone().ok());
            GroupInfo {
                name: group.id,
                state: format!("{:?}", found.as_ref().map_or(GroupState::Unknown, |it| it.state)),
                protocol: found.as_ref().and_then(|it| it.assignor.clone()).unwrap_or_default(),
                protocol_type: group.protocol_type,
                members: found.into_iter().flat_map(|it| it.members).map(GroupMemberInfo).collect(),
            }
        });
        Ok(Self(groups.collect()))
    }

    /// The group that was asked for, if it exists, or all.
    pub fn groups(&self) -> &[GroupInfo] {
        &self.0
    }
}
