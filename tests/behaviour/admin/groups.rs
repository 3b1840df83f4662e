//! Groups of consumers, and their offsets.

use klamm::admin::{GroupState, GroupType};
use klamm::{ErrorCode, ErrorKind, SeekTo, TopicPartition};
use support::messages::ApiVersionsRequest;
use support::{ApiKey, Kafka, Proxy, Rebalancing, Team, eventually_some, unique};

use super::{refusal, values, write};
use crate::producer::assert_mentions;

under!(both_protocols: a_group_is_described_and_safe_from_changes_until_it_is_empty);
async fn a_group_is_described_and_safe_from_changes_until_it_is_empty(rebalancing: Rebalancing) {
    let kafka = Kafka::get().await;
    let team = Team::new(&kafka, rebalancing, 2).await;
    let (admin, group) = (kafka.client().build().unwrap().admin(), &team.group);
    let mut worker = team.join(team.member().set("client.id", "described"));
    worker.owns(2).await;
    let stable = eventually_some("a stable group", async || {
        values(admin.describe_groups([group]).await)
            .pop()
            .filter(|it| it.state == GroupState::Stable)
    });
    let stable = stable.await;
    let (group_type, assignor) = match rebalancing {
        Rebalancing::Kip848 => (GroupType::Consumer, "uniform"),
        _ => (GroupType::Classic, "range"),
    };
    assert_eq!((stable.group_type, stable.assignor.as_deref()), (group_type, Some(assignor)));
    let [member] = &stable.members[..] else { panic!("{stable:?}") };
    assert_eq!((&*member.client_id, &*member.client_host), ("described", "/127.0.0.1"));
    assert_eq!(member.assignment, [team.partition(0), team.partition(1)]);
    let has_bytes =
        [&member.protocol_metadata, &member.protocol_assignment].map(|it| !it.is_empty());
    assert_eq!(has_bytes, [group_type == GroupType::Classic; 2]);
    let listed = async || admin.list_groups().await.unwrap().into_iter().find(|it| it.id == *group);
    let listing = listed().await.unwrap();
    assert_eq!((listing.group_type, &*listing.protocol_type), (group_type, "consumer"));

    for error in [
        refusal(admin.delete_groups([group]).await),
        refusal(admin.reset_group_offsets(group, [(team.partition(0), SeekTo::End)]).await),
        refusal(admin.delete_group_offsets(group, [team.partition(0)]).await),
    ] {
        assert_mentions(&error, &[group, "stop the group's members first"]);
        assert!(!error.is_outcome_unknown());
    }

    worker.leave().await;
    assert_eq!(values(admin.describe_groups([group]).await)[0].state, GroupState::Empty);
    values(admin.reset_group_offsets(group, [(team.partition(1), SeekTo::Offset(7))]).await);
    assert_eq!(kafka.committed(group, &team.topic).await[&1], 7);
    values(admin.delete_groups([group]).await);
    assert_eq!((listed().await, kafka.committed(group, &team.topic).await), (None, [].into()));
}

#[tokio::test]
async fn offsets_are_read_reset_and_deleted_and_give_the_lag() {
    let kafka = Kafka::get().await;
    let (topic, group) = (kafka.topic(3).await, unique("group"));
    let client = kafka.client().build().unwrap();
    let (admin, partition) = (client.admin(), |index| TopicPartition::new(&topic, index));
    write(&client, &topic, 0, &[1000, 2000, 3000]).await;
    kafka.commit(&group, &topic, 0, 1).await;
    kafka.commit(&group, &topic, 1, 5).await;
    assert_eq!(values(admin.list_group_offsets(&group).await.unwrap()), [1, 5]);
    let lags = values(admin.group_lag(&group).await.unwrap());
    assert_eq!(
        Vec::from_iter(lags.iter().map(|it| (it.committed, it.end, it.lag))),
        [(1, 3, 2), (5, 0, 0)]
    );

    let positions = [(partition(0), SeekTo::Time(2500)), (partition(1), SeekTo::Start)];
    assert_eq!(values(admin.reset_group_offsets(&group, positions).await), [2, 0]);
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 2), (1, 0)].into());

    values(admin.delete_group_offsets(&group, [partition(1), partition(2)]).await);
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 2)].into());
}

#[tokio::test]
async fn a_missing_group_fails_only_its_item() {
    let kafka = Kafka::get().await;
    let (topic, group, missing) = (kafka.topic(1).await, unique("group"), unique("missing"));
    kafka.commit(&group, &topic, 0, 0).await;
    let admin = kafka.client().build().unwrap().admin();
    let not_found = Some(ErrorCode::GROUP_ID_NOT_FOUND);

    let described = admin.describe_groups([&group, &missing, ""]).await;
    assert_eq!(described.get(&group).unwrap().as_ref().unwrap().group_type, GroupType::Classic);
    assert_eq!(described.get(&missing).unwrap().as_ref().unwrap_err().code(), not_found);
    assert_eq!(described.get("").unwrap().as_ref().unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(values(admin.group_lag(&missing).await.unwrap()), []);
    let forgotten = admin.delete_group_offsets(&missing, [TopicPartition::new(&topic, 0)]).await;
    assert_eq!(refusal(forgotten).code(), not_found);

    let deleted = admin.delete_groups([&group, &missing]).await;
    assert!(deleted.get(&group).unwrap().is_ok());
    assert_eq!(refusal(deleted).code(), not_found);
}

#[tokio::test]
async fn groups_are_managed_with_the_requests_of_kafka_2_4() {
    use ApiKey::*;
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    proxy.on::<ApiVersionsRequest>().rewrite_reply(|reply| {
        let newest = [(FindCoordinator, 3), (ListGroups, 3), (OffsetFetch, 6), (DeleteGroups, 2)];
        reply.api_keys.retain(|offer| offer.api_key <= OffsetDelete as i16);
        for offer in &mut reply.api_keys {
            let limit = newest.iter().find(|(api, _)| *api as i16 == offer.api_key);
            offer.max_version = limit.map_or(offer.max_version, |(_, version)| *version);
        }
    });
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let position = (TopicPartition::new(&topic, 0), SeekTo::Offset(2));
    values(admin.reset_group_offsets(&group, [position]).await);
    assert_eq!(values(admin.list_group_offsets(&group).await.unwrap()), [2]);
    let listed = admin.list_groups().await.unwrap().into_iter().find(|it| it.id == group).unwrap();
    assert_eq!((listed.group_type, listed.state), (GroupType::Classic, GroupState::Unknown));
    values(admin.delete_groups([&group]).await);
    let error = refusal(admin.describe_groups([&group]).await);
    assert_eq!(error.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}
