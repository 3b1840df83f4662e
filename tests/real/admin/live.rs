//! A live transaction is not taken for one that hangs, whatever hides it from the client.

use klamm::admin::{Acl, AclOperation, AclResource};
use klamm::{Admin, ErrorCode, OwnedTransaction, Record, TopicPartition, TransactionalProducer};
use support::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    WriteTxnMarkersRequest,
};
use support::{Proxy, RealKafka, unique};

use super::{app, assert_refused, assert_shows, only};

/// A transaction that is open at offset 0.
struct Live {
    id: String,
    partition: TopicPartition,
    admin: Admin,
    transaction: OwnedTransaction,
    _producer: TransactionalProducer,
}

impl Live {
    async fn begin(kafka: &RealKafka) -> Self {
        let (topic, id) = (kafka.topic(1).await, unique("transactor"));
        let client = kafka.client().build().unwrap();
        let producer = client.producer().transactional_id(&id);
        let mut producer = producer.build_transactional().await.unwrap();
        let transaction = producer.begin_owned().await.unwrap();
        transaction.send(Record::new(&topic, "v")).await.unwrap().await.unwrap();
        let partition = TopicPartition::new(&topic, 0);
        Self { id, partition, admin: client.admin(), transaction, _producer: producer }
    }

    async fn assert_untouched(self) {
        let producers = only(self.admin.describe_producers([self.partition]).await).unwrap();
        assert_eq!(producers[0].transaction_start_offset, Some(0));
        self.transaction.commit().await.unwrap();
    }
}

#[tokio::test]
async fn a_transaction_that_an_acl_hides_is_not_aborted() {
    let kafka = RealKafka::shared().await;
    let (live, app) = (Live::begin(&kafka).await, app(&kafka));
    let deny = |resource| Acl::deny("User:app", AclOperation::Describe, resource);
    let ids = |name: &str| deny(AclResource::TransactionalId(name.into()));
    // No other test uses these as this user.
    for (acl, code) in [
        (ids(&live.id), ErrorCode::INVALID_TXN_STATE),
        (ids("klamm-probe").prefixed(), ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
        (
            deny(AclResource::Topic("__transaction_state".into())),
            ErrorCode::TOPIC_AUTHORIZATION_FAILED,
        ),
    ] {
        live.admin.create_acls([acl.clone()]).await.into_result().unwrap();
        let outcome = app.abort_hanging_transaction(&live.partition, 0).await;
        live.admin.delete_acls([acl]).await.into_result().unwrap();
        assert_refused(outcome, code);
    }
    live.assert_untouched().await;
}

/// The old coordinator has resigned, and the new one has yet to hear that it is elected.
#[tokio::test]
async fn a_transaction_whose_coordinator_moves_is_not_aborted() {
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let live = Live::begin(&kafka).await;
    let listing = proxy.on::<ListTransactionsRequest>();
    let missed = (listing.when_reply(|it| !it.transaction_states.is_empty()).once())
        .rewrite_reply(|it| it.transaction_states.clear());
    let progress = missed.clone();
    let descriptions = proxy.on::<DescribeTransactionsRequest>();
    descriptions.when_reply(move |_| progress.count() == 0).rewrite_reply(|reply| {
        let not_coordinator = kafka_protocol::ResponseError::NotCoordinator.code();
        reply.transaction_states.iter_mut().for_each(|it| it.error_code = not_coordinator);
    });

    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let outcome = admin.abort_hanging_transaction(&live.partition, 0).await;
    assert_shows(&assert_refused(outcome, ErrorCode::INVALID_TXN_STATE).to_string(), &live.id);
    assert_eq!(missed.count(), 1);
    live.assert_untouched().await;
}

#[tokio::test]
async fn a_transaction_that_commits_during_the_call_is_not_reported_as_aborted() {
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let live = Live::begin(&kafka).await;
    let held = proxy.on::<ListTransactionsRequest>().hold_request();
    let failed = proxy.on::<DescribeProducersRequest>().skip(1).once().rewrite_reply(|reply| {
        let not_leader = kafka_protocol::ResponseError::NotLeaderOrFollower.code();
        reply.topics[0].partitions[0].error_code = not_leader;
    });

    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let commit = async {
        held.fired().await;
        live.transaction.commit().await.unwrap();
        // This waits for the commit's markers, and leaves the producer no way to write more.
        live.admin.fence_producer(&live.id).await.unwrap();
        held.release();
    };
    let (outcome, ()) = tokio::join!(admin.abort_hanging_transaction(&live.partition, 0), commit);
    assert_refused(outcome, ErrorCode::RESOURCE_NOT_FOUND);
    assert_eq!((failed.count(), proxy.requests::<WriteTxnMarkersRequest>().len()), (1, 0));
}
