//! What the cluster refuses to administer, and admin calls while brokers fail.

use std::time::Duration;

use klamm::admin::{
    Acl, AclFilter, AclOperation, AclResource, ConfigChange, ConfigResource, Election, QuotaChange,
    QuotaEntity, ScramCredential, ScramMechanism,
};
use klamm::testing::ApiKey;
use klamm::{ErrorCode, ErrorKind, NewTopic, SeekTo, TopicPartition};

use super::{GROUP, Rig, TOPIC};

#[tokio::test(start_paused = true)]
async fn what_is_not_modelled_is_refused_with_the_reason() {
    let rig = Rig::new().await;
    let admin = rig.client.admin();
    let acl = Acl::allow("User:app", AclOperation::Read, AclResource::Cluster);
    let change = ConfigChange::new(ConfigResource::Cluster).set("log.retention.ms", 1);
    for error in [
        admin.list_acls(AclFilter::all()).await.err(),
        admin.create_acls([acl.clone()]).await.into_result().err(),
        admin.delete_acls([acl]).await.into_result().err(),
        admin.describe_configs([ConfigResource::Broker(1)]).await.into_result().err(),
        admin.alter_configs([change]).await.into_result().err(),
        admin.grow_topic_onto(TOPIC, 2, [[1, 2, 3]]).await.err(),
    ] {
        let error = error.unwrap();
        assert!(error.to_string().contains("the test cluster") && !error.is_retriable(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_served_is_named_at_once_also_from_a_spawned_task() {
    let rig = Rig::new().await;
    let (admin, started) = (rig.client.admin(), tokio::time::Instant::now());
    let calls = tokio::spawn(async move {
        let (one, user) = (|| TopicPartition::new(TOPIC, 0), QuotaEntity::user("app"));
        let quota = QuotaChange::new(user.clone()).set("producer_byte_rate", 1);
        [
            (
                "AlterPartitionR",
                admin.reassign_partitions([(one(), [1])]).await.into_result().err(),
            ),
            ("AlterPartitionR", admin.cancel_reassignments([one()]).await.into_result().err()),
            ("ListPartitionR", admin.list_reassignments().await.err()),
            ("Elect", admin.elect_leaders(Election::Preferred, [one()]).await.into_result().err()),
            ("DescribeLogDirs", admin.describe_log_dirs([1]).await.into_result().err()),
            ("ReplicaLogDirs", admin.move_replicas(1, [(one(), "/b")]).await.into_result().err()),
            ("DescribeClientQuotas", admin.list_quotas().await.err()),
            ("DescribeClientQuotas", admin.describe_quotas(&user).await.err()),
            ("AlterClientQuotas", admin.alter_quotas([quota]).await.into_result().err()),
            ("DescribeUserScram", admin.list_scram_users().await.err()),
            ("DescribeUserScram", admin.describe_scram_users(["app"]).await.into_result().err()),
            ("AlterUser", admin.delete_scram_credential("app", ScramMechanism::Sha256).await.err()),
            ("ListTransactions", admin.list_transactions().await.err()),
            ("DescribeProducers", admin.describe_producers([one()]).await.into_result().err()),
            ("DescribeProducers", admin.abort_hanging_transaction(&one(), 0).await.err()),
        ]
    });
    for (request, error) in calls.await.unwrap() {
        let error = error.unwrap();
        assert!(error.kind() == ErrorKind::Unsupported && !error.is_retriable(), "{error}");
        assert!(error.to_string().contains(request) && !error.is_outcome_unknown(), "{error}");
    }
    assert!(started.elapsed() < Duration::from_secs(1), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn bad_arguments_are_refused_before_anything_is_sent() {
    let rig = Rig::new().await;
    let admin = rig.client.admin();
    let calls = tokio::spawn(async move {
        let quota = async |value: f64| {
            let change = QuotaChange::new(QuotaEntity::default_user()).set("a_rate", value);
            admin.alter_quotas([change]).await.into_result().err()
        };
        let user = |password| ScramCredential::new("app", ScramMechanism::Sha512, password);
        assert!(!format!("{:?}", user("marker-41c7")).contains("marker"));
        let nowhere = Vec::<Vec<i32>>::new;
        [
            ("a_rate of the default user", quota(f64::NAN).await),
            ("above zero", quota(0.0).await),
            ("empty", admin.set_scram_credential(user("")).await.err()),
            ("16384", admin.set_scram_credential(user("secret").iterations(u32::MAX)).await.err()),
            ("Unknown", admin.delete_scram_credential("app", ScramMechanism::Unknown).await.err()),
            (
                "no partition",
                admin.create_topic(NewTopic::new("new").replicas(nowhere())).await.err(),
            ),
            ("no partition", admin.grow_topic_onto(TOPIC, 2, nowhere()).await.err()),
            ("empty", admin.fence_producer("").await.err()),
            ("empty", admin.describe_transactions([""]).await.into_result().err()),
        ]
    });
    for (cause, error) in calls.await.unwrap() {
        let error = error.unwrap();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_fails_only_its_own_items() {
    let rig = Rig::new().await;
    rig.cluster.grow_topic(TOPIC, 2).unwrap();
    rig.cluster.move_leader(TOPIC, 0, 1).unwrap();
    rig.cluster.move_leader(TOPIC, 1, 2).unwrap();
    let deletions = || rig.cluster.on(ApiKey::DeleteRecords);
    deletions().broker(2).always().delay_reply(Duration::from_secs(600));
    let moved = deletions().broker(1).fail(ErrorCode::NOT_LEADER_OR_FOLLOWER);

    let partitions = [0, 1].map(|index| TopicPartition::new(TOPIC, index));
    let starts =
        rig.client.admin().delete_records(partitions.clone().map(|it| (it, SeekTo::End))).await;
    assert!(matches!(starts.get(&partitions[0]), Some(Ok(1))) && moved.times_fired() == 1);
    let error = starts.into_result().unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.is_outcome_unknown(), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_call_follows_the_controller_and_the_coordinator_off_a_stopped_broker() {
    for broker in 1..=3 {
        let rig = Rig::new().await;
        let admin = rig.client.admin();
        let end = || [(TopicPartition::new(TOPIC, 0), SeekTo::End)];
        admin.reset_group_offsets(GROUP, end()).await.into_result().unwrap();
        rig.cluster.stop_broker(broker).unwrap();

        admin.grow_topics([(TOPIC, 2)]).await.into_result().unwrap();
        assert_eq!(admin.list_groups().await.unwrap()[0].id, GROUP);
        admin.delete_groups([GROUP]).await.into_result().unwrap();
        assert_eq!(rig.cluster.committed(GROUP, TOPIC, 0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_reached_no_broker_is_known_not_to_be_made() {
    let rig = Rig::new().await;
    (1..=3).for_each(|broker| rig.cluster.stop_broker(broker).unwrap());
    let error = rig.client.admin().delete_topic(TOPIC).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && !error.is_outcome_unknown(), "{error}");
}

#[tokio::test(start_paused = true)]
async fn every_call_can_be_spawned_and_one_on_no_items_does_nothing() {
    let rig = Rig::new().await;
    let admin = rig.client.admin();
    let calls = tokio::spawn(async move {
        admin.create_topic(NewTopic::new("spawned")).await?;
        admin.delete_topic("spawned").await?;
        admin.describe_cluster().await?;
        admin.list_acls(AclFilter::all()).await.unwrap_err();
        let no_names: [&str; 0] = [];
        let counts = [
            admin.list_groups().await?.len(),
            admin.list_topics().await?.len() - 1,
            admin.describe_topics(no_names).await.iter().len(),
            admin.grow_topics(Vec::<(&str, i32)>::new()).await.iter().len(),
            admin.describe_configs([]).await.iter().len(),
            admin.alter_configs([]).await.iter().len(),
            admin.delete_records([]).await.iter().len(),
            admin.describe_groups(no_names).await.iter().len(),
            admin.delete_groups(no_names).await.iter().len(),
            admin.list_group_offsets(GROUP).await?.iter().len(),
            admin.group_lag(GROUP).await?.iter().len(),
            admin.reset_group_offsets(GROUP, []).await.iter().len(),
            admin.delete_group_offsets(GROUP, []).await.iter().len(),
            admin.create_acls([]).await.iter().len(),
            admin.delete_acls([]).await.iter().len(),
        ];
        Ok::<_, klamm::Error>(counts)
    });
    assert_eq!(calls.await.unwrap().unwrap(), [0; 15]);
}
