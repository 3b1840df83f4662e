//! The futures of transactions and of exactly-once processing, each dropped at each of its await
//! points, under both protocols.

use klamm::{CommitMode, ExactlyOnce, ProducerBuilder, Step, Transaction, TransactionalProducer};

use super::*;

async fn under_both(round: impl AsyncFn(&Cut, &Scene)) {
    at_every_point_under(1, &round).await;
    at_every_point_under(2, &round).await;
}

fn builder(scene: &Scene) -> ProducerBuilder {
    scene.client.producer().transactional_id("id")
}

async fn producer(scene: &Scene) -> TransactionalProducer {
    builder(scene).build_transactional().await.unwrap()
}

async fn begin_with<'a>(producer: &'a mut TransactionalProducer, value: &str) -> Transaction<'a> {
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(OUTPUT, value)).await.unwrap().detach();
    transaction
}

/// Commits "next", after which the output must have that, and before it "first" if `has_first`.
async fn assert_goes_on(scene: &Scene, producer: &mut TransactionalProducer, has_first: bool) {
    begin_with(producer, "next").await.commit().await.unwrap();
    assert_eq!(scene.output(), ["first", "next"][usize::from(!has_first)..]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_start_does_not_fence_the_producer_that_comes_after_it() {
    under_both(async |cut, scene| {
        cut.run(builder(scene).build_transactional()).await.transpose().unwrap();
        assert_goes_on(scene, &mut producer(scene).await, false).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_wait_for_the_last_transaction_changes_nothing() {
    for begins in [false, true] {
        under_both(async |cut, scene| {
            let mut producer = producer(scene).await;
            let commit = begin_with(&mut producer, "first").await.commit();
            assert!(futures::FutureExt::now_or_never(commit).is_none());
            match begins {
                true => drop(cut.run(producer.begin()).await),
                false => drop(cut.run(producer.last_committed()).await),
            }
            assert_goes_on(scene, &mut producer, true).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_send_is_no_part_of_the_transaction_and_does_not_abort_it() {
    under_both(async |cut, scene| {
        let mut producer = producer(scene).await;
        let transaction = producer.begin().await.unwrap();
        let was_sent = cut.run(transaction.send(Record::new(OUTPUT, "first"))).await.is_some();
        transaction.commit().await.unwrap();
        assert_goes_on(scene, &mut producer, was_sent).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn dropped_offsets_are_part_of_the_transaction_once_they_have_been_polled() {
    under_both(async |cut, scene| {
        scene.feed(&["a"]).await;
        let consumer = scene.member(GroupProtocol::Classic).commit_mode(CommitMode::Manual);
        let mut consumer = consumer.subscribe([INPUT]).unwrap();
        let position = consumer.recv().await.unwrap().position();
        let mut producer = producer(scene).await;
        let transaction = begin_with(&mut producer, "first").await;
        cut.run(transaction.send_offsets(consumer.group_offsets([position]).unwrap())).await;
        transaction.commit().await.unwrap();
        assert_eq!(scene.committed() == Some(1), cut.polls());
        assert_goes_on(scene, &mut producer, true).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_commit_commits_once_it_has_been_polled_and_aborts_before() {
    under_both(async |cut, scene| {
        let mut producer = producer(scene).await;
        cut.run(begin_with(&mut producer, "first").await.commit()).await.transpose().unwrap();
        assert_eq!(producer.last_committed().await.unwrap(), cut.polls());
        assert_goes_on(scene, &mut producer, cut.polls()).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_abort_aborts() {
    under_both(async |cut, scene| {
        let mut producer = producer(scene).await;
        let transaction = begin_with(&mut producer, "first").await;
        transaction.send(Record::new(OUTPUT, "in the log")).await.unwrap().await.unwrap();
        cut.run(transaction.abort()).await.transpose().unwrap();
        assert_goes_on(scene, &mut producer, false).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_close_lets_the_commit_finish() {
    under_both(async |cut, scene| {
        let mut producer = producer(scene).await;
        let commit = begin_with(&mut producer, "first").await.commit();
        assert!(futures::FutureExt::now_or_never(commit).is_none());
        cut.run(producer.close()).await.transpose().unwrap();
        eventually("the commit", async || scene.output() == ["first"]).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_prepare_aborts() {
    under_both(async |cut, scene| {
        let mut producer = producer(scene).await;
        let token = cut.run(begin_with(&mut producer, "first").await.prepare()).await;
        if let Some(token) = &token {
            producer.commit_prepared(token.as_ref().unwrap()).await.unwrap();
        }
        assert_goes_on(scene, &mut producer, token.is_some()).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dropped_end_of_a_prepared_transaction_can_be_repeated() {
    for (commits, is_own) in [(true, true), (true, false), (false, true), (false, false)] {
        under_both(async |cut, scene| {
            let (builder, mut producer) = (builder(scene), producer(scene).await);
            let token = begin_with(&mut producer, "first").await.prepare().await.unwrap();
            let mut end = async |is_own| match (commits, is_own) {
                (true, true) => producer.commit_prepared(&token).await,
                (true, false) => builder.commit_prepared(&token).await,
                (false, true) => producer.abort_prepared(&token).await,
                (false, false) => builder.abort_prepared(&token).await,
            };
            cut.run(end(is_own)).await.transpose().unwrap();
            end(true).await.unwrap();
            assert_goes_on(scene, &mut producer, commits).await;
        })
        .await;
    }
}

async fn start(scene: &Scene) -> klamm::Result<ExactlyOnce> {
    ExactlyOnce::start(scene.member(GroupProtocol::Classic), [INPUT], builder(scene)).await
}

async fn copy(step: &Step<'_>) -> klamm::Result<()> {
    for record in step.records() {
        step.send(Record::new(OUTPUT, record.value().unwrap())).await?.detach();
    }
    Ok(())
}

/// Copies what is left of the input, which has to end up in the output once.
async fn assert_copies_the_rest(scene: &Scene, pipeline: &mut ExactlyOnce) {
    scene.feed(&["last"]).await;
    while scene.committed() != Some(3) {
        let step = pipeline.next_step().await.unwrap();
        copy(&step).await.unwrap();
        step.commit().await.unwrap();
    }
    assert_eq!(scene.output(), ["a", "b", "last"]);
}

#[tokio::test(start_paused = true)]
async fn each_input_is_copied_once_wherever_a_step_is_dropped() {
    for commits in [false, true] {
        under_both(async |cut, scene| {
            scene.feed(&["a", "b"]).await;
            let mut pipeline = start(scene).await.unwrap();
            let whole_step = async {
                let step = pipeline.next_step().await?;
                copy(&step).await?;
                step.send(Record::new("elsewhere", "in the log")).await?.await?;
                if commits { step.commit().await } else { step.abort().await }
            };
            cut.run(whole_step).await.transpose().unwrap();
            assert_copies_the_rest(scene, &mut pipeline).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_input_is_copied_once_wherever_the_step_after_an_abort_is_dropped() {
    under_both(async |cut, scene| {
        scene.feed(&["a", "b"]).await;
        let mut pipeline = start(scene).await.unwrap();
        let step = pipeline.next_step().await.unwrap();
        step.send(Record::new(OUTPUT, "aborted")).await.unwrap().await.unwrap();
        drop(step);
        drop(cut.run(pipeline.next_step()).await);
        assert_copies_the_rest(scene, &mut pipeline).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_successor_copies_each_input_once_wherever_a_pipelines_life_is_cut_short() {
    under_both(async |cut, scene| {
        scene.feed(&["a", "b"]).await;
        let life = async {
            let mut pipeline = start(scene).await?;
            let step = pipeline.next_step().await?;
            copy(&step).await?;
            step.commit().await?;
            pipeline.close().await
        };
        cut.run(life).await.transpose().unwrap();
        assert_copies_the_rest(scene, &mut start(scene).await.unwrap()).await;
    })
    .await;
}
