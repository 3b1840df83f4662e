//! A producer with many sends in flight.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use futures::FutureExt;
use futures::future::BoxFuture;
use klamm::{
    Client, Compression, ErrorKind, Producer, Receipt, RecordBuf, ReportingProducer, Reports,
    Result,
};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::Phase;
use super::Run;
use super::actor::{Actor, outcome_of};
use super::content::{Content, polled};
use crate::history::{Fault, Key, Outcome, Role, Step};

const BURST: usize = 30;

/// Where a report's result goes, with the record if that came back.
type Reply = oneshot::Sender<(Result<Receipt>, Option<RecordBuf>)>;

/// The two handles that send into one producer.
struct Senders {
    plain: Producer,
    reporting: ReportingProducer<Reply>,
}

pub(super) async fn live(actor: &mut Actor) -> Result<()> {
    let habits = actor.run.plan.habits;
    let acks = if habits.has_no_acks { "0" } else { "all" };
    let mut builder = actor.producer().set("acks", acks);
    if actor.rng.u8(..4) == 0 {
        builder = builder.set("metadata.max.idle.ms", 1000);
    }
    if actor.rng.u8(..4) == 0 {
        let codec = if cfg!(feature = "lz4") && actor.rng.bool() {
            Compression::Lz4
        } else {
            Compression::None
        };
        builder = builder.topic_compression(&actor.run.plan.topics[0], codec);
    }
    let producer = builder.build()?;
    let (reporting, reports) = producer.with_reports();
    let (senders, mut reader) = (Senders { plain: producer.clone(), reporting }, JoinSet::new());
    reader.spawn(pass_on(reports));
    actor.control.has_started.store(true, Relaxed);
    let mut deliveries = JoinSet::new();
    while actor.should_write().await {
        if actor.dares(8) {
            send_and_flush(actor, &producer).await?;
        } else if habits.sends_bursts && actor.dares(12) {
            let key = actor.any_input();
            for _ in 0..BURST {
                send(actor, &senders, key, &mut deliveries).await?;
            }
        } else {
            for _ in 0..actor.rng.u8(1..=4) {
                let key = actor.any_input();
                send(actor, &senders, key, &mut deliveries).await?;
            }
        }
        while deliveries.try_join_next().transpose().unwrap().is_some() {}
        actor.rest().await;
        if actor.run.phase() >= Phase::Draining {
            // The final read must come after the records whose deliveries were dropped, too.
            producer.flush().await.ok();
        }
    }
    if actor.should_close() {
        actor.close(producer.close()).await;
    }
    drop(senders);
    deliveries.join_all().await;
    reader.join_all().await;
    actor.retire().await;
    Ok(())
}

async fn pass_on(mut reports: Reports<Reply>) {
    while let Some(mut report) = reports.recv().await {
        let outcome = (report.result(), report.take_record());
        _ = report.into_context().send(outcome);
    }
}

/// Queues a record in any of the ways there are. `None` if the send was given up.
async fn queue(
    actor: &mut Actor,
    senders: &Senders,
    content: &Content,
) -> Option<Result<BoxFuture<'static, Result<Receipt>>>> {
    let (run, digest) = (actor.run.clone(), content.sent.digest);
    let (record, (reply, report)) = (content.record(&run.plan), oneshot::channel());
    let reported = match actor.rng.u8(..6) {
        0 => senders.reporting.try_send(record, reply),
        1 => actor.impatiently(senders.reporting.send(record, reply)).await?,
        2 => return Some(senders.plain.try_send(record).map(FutureExt::boxed)),
        _ => {
            return Some(
                actor.impatiently(senders.plain.send(record)).await?.map(FutureExt::boxed),
            );
        }
    };
    let delivery = async move {
        let (result, returned) = report.await.expect("each record gets a report");
        assert_eq!(returned.as_ref().map(digest_of), result.is_err().then_some(digest));
        result
    };
    Some(reported.map(|()| delivery.boxed()).map_err(Into::into))
}

fn digest_of(record: &RecordBuf) -> u64 {
    let [key, value] = [record.get_key(), record.get_value()].map(|it| it.map(|it| &it[..]));
    let headers = record.get_headers().map(|header| (header.key(), header.value()));
    polled(0, key, value, headers, record.get_timestamp().unwrap()).digest
}

/// One operation, which lasts until the record's delivery.
async fn send(
    actor: &mut Actor,
    senders: &Senders,
    key: Key,
    deliveries: &mut JoinSet<()>,
) -> Result<()> {
    let run = actor.run.clone();
    let (content, entry) = (actor.content(key), actor.begin(Outcome::Fail));
    entry.push(&Step::Send(content.sent));
    let delivery = match queue(actor, senders, &content).await {
        Some(Ok(delivery)) => delivery,
        Some(Err(error)) if error.kind() == ErrorKind::BufferFull => return Ok(()),
        Some(Err(error)) => return actor.survive(error),
        None => return Ok(()),
    };
    entry.set(Outcome::Info);
    if actor.dares(20) {
        run.journal.fault(Fault::DroppedFuture);
        return Ok(());
    }
    entry.promise(run.plan.timeouts.delivery + run.plan.timeouts.slack);
    deliveries.spawn(async move {
        let receipt = delivery.await;
        entry.set(outcome_of(&receipt));
        match receipt {
            Ok(receipt) => entry.place(content.sent.value, receipt.offset()),
            Err(error) if error.kind() == ErrorKind::RecordTooLarge => {
                entry.push(&Step::TooLarge(content.size()));
            }
            Err(error) => tracing::debug!(value = content.sent.value, %error, "a send failed"),
        }
    });
    Ok(())
}

/// Several detached sends, for which only the flush can vouch.
async fn send_and_flush(actor: &mut Actor, producer: &Producer) -> Result<()> {
    let (run, entry) = (actor.run.clone(), actor.begin(Outcome::Info).into_flush());
    for _ in 0..actor.rng.u8(1..=4) {
        let key = actor.any_input();
        let content = actor.content(key);
        let record = content.record(&run.plan);
        let sent =
            if actor.rng.bool() { producer.try_send(record) } else { producer.send(record).await };
        match sent {
            Ok(delivery) => delivery.detach(),
            Err(error) if error.kind() == ErrorKind::BufferFull => continue,
            Err(error) => return actor.survive(error),
        }
        entry.push(&Step::Send(content.sent));
    }
    entry.promise(run.plan.timeouts.delivery + run.plan.timeouts.slack);
    if let Some(Ok(())) = actor.impatiently(producer.flush()).await {
        entry.set(Outcome::Ok);
    }
    Ok(())
}

/// Writes one record for each of `keys`, before any fault and before any other process begins.
pub(crate) async fn write_backlog(run: &Run, client: &Client, keys: &[Key], rng: &mut Rng) {
    let entry = run.journal.begin(run.journal.process(Role::Writer, false), Outcome::Ok);
    let producer = client.producer().build().unwrap();
    for &key in keys {
        let content = Content::new(&run.plan, key, run.next_value.fetch_add(1, Relaxed), rng);
        producer.send(content.record(&run.plan)).await.unwrap().detach();
        entry.push(&Step::Send(content.sent));
    }
    producer.close().await.unwrap();
}
