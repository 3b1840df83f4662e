//! A denial is an error, never an empty list or a success.

use klamm::admin::{
    Acl, AclOperation, AclResource, Election, QuotaChange, QuotaEntity, ScramMechanism,
};
use klamm::{ErrorCode, TopicPartition};
use support::RealKafka;

use super::{app, assert_refused, only};

/// Needs a cluster of its own, because any ACL on the cluster shuts out the other users.
pub(super) async fn calls_on_the_cluster_are_denied(kafka: &RealKafka) {
    let deny = Acl::deny("User:app", AclOperation::All, AclResource::Cluster);
    kafka.client().build().unwrap().admin().create_acls([deny]).await.into_result().unwrap();
    let (app, topic, user) = (app(kafka), kafka.topic(1).await, QuotaEntity::user("app"));
    let one = || TopicPartition::new(&topic, 0);
    let quota = QuotaChange::new(user.clone()).set("producer_byte_rate", 1);
    for outcome in [
        only(app.reassign_partitions([(one(), [1])]).await),
        only(app.cancel_reassignments([one()]).await),
        app.list_reassignments().await.map(drop),
        only(app.elect_leaders(Election::Preferred, [one()]).await),
        only(app.describe_log_dirs([1]).await).map(drop),
        only(app.move_replicas(1, [(one(), "/nowhere")]).await),
        app.list_quotas().await.map(drop),
        app.describe_quotas(&user).await.map(drop),
        only(app.alter_quotas([quota]).await),
        app.list_scram_users().await.map(drop),
        only(app.describe_scram_users(["app"]).await).map(drop),
        app.delete_scram_credential("app", ScramMechanism::Sha256).await,
    ] {
        let error = assert_refused(outcome, ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
        assert!(!error.is_outcome_unknown(), "{error}");
    }
}
