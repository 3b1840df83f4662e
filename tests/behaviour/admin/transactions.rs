use klamm::admin::TransactionState;
use klamm::{ErrorCode, ErrorKind, Record, SeekTo, TopicPartition};
use support::{Kafka, eventually, unique};

use super::values;

#[tokio::test]
async fn a_described_transaction_is_aborted_by_fencing_its_producer() {
    let kafka = Kafka::get().await;
    let (topic, id) = (kafka.topic(1).await, unique("transactor"));
    let (client, partition) = (kafka.client().build().unwrap(), TopicPartition::new(&topic, 0));
    let admin = client.admin();
    let error = admin.fence_producer(&id).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND), "{error}");

    let mut producer = client.producer().transactional_id(&id).build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&topic, "v")).await.unwrap().await.unwrap();
    let open = values(admin.describe_transactions([&id]).await).remove(0);
    assert_eq!((open.state, open.partitions), (TransactionState::Ongoing, vec![partition.clone()]));

    admin.fence_producer(&id).await.unwrap();
    let ends = async || values(admin.list_offsets([(partition.clone(), SeekTo::End)]).await);
    eventually("a stable end after the marker", async || ends().await == [2]).await;
    assert_eq!(transaction.commit().await.unwrap_err().kind(), ErrorKind::Fenced);
}
