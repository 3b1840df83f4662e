//! Consume, transform, produce: each input's output is committed once.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use crate::consumer::{
    Consumer, ConsumerBuilder, Event, RENEWAL_INTERVAL, RecordRef, Records, Revocation, TurnSize,
};
use crate::error::{Error, Result};
use crate::health::Health;
use crate::producer::{Delivery, ProducerBuilder, Record, Transaction, TransactionalProducer};
use crate::types::TopicPartition;
use crate::util::{emit, sleep_until};

/// The most runs in a step, of up to about a batch each.
const MOST_RUNS: usize = 32;

/// How long after an assignment its offsets are first renewed. Their lookup takes a moment.
const FIRST_RENEWAL: Duration = Duration::from_secs(1);

/// Reads records in a group, and writes what you make of them in transactions that also commit the
/// offsets. Whatever fails, `read_committed` consumers see the output of each input exactly once.
///
/// It owns both ends, so that it can rewind the consumer after every abort, and finish or abort
/// the open transaction before partitions go to another member.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// use klamm::{ExactlyOnce, Record};
///
/// let (consumer, producer) = (client.consumer().group_id("shout"), client.producer().transactional_id("shout-1"));
/// let mut pipeline = ExactlyOnce::start(consumer, ["quiet"], producer).await?;
/// loop {
///     let outcome = async {
///         let step = pipeline.next_step().await?;
///         for record in step.records() {
///             let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///             step.send(Record::new("loud", &loud)).await?.detach();
///         }
///         step.commit().await
///     };
///     match outcome.await {
///         // The next step has the same records again, if their commit did not go through.
///         Err(error) if error.is_retriable() || (error.is_outcome_unknown() && !error.is_fatal()) => {}
///         other => other?,
///     }
/// }
/// # }
/// ```
///
/// Effects outside Kafka are not covered: they happen again when a step is repeated.
#[derive(Debug)]
pub struct ExactlyOnce {
    consumer: Consumer,
    producer: TransactionalProducer,
    /// The records of the last step until its outcome is known, or those gathered for the next.
    input: Vec<Records>,
    /// The partitions that have been read to their ends since the last commit.
    caught_up: BTreeSet<TopicPartition>,
    /// When the input went into a transaction, until the outcome of that is known.
    step_began: Option<Instant>,
    /// Falls after any abort, in case the step's size was the cause.
    most_records: usize,
    step_size: TurnSize,
    /// `None` in a group whose offsets do not expire by their age.
    renew_at: Option<Instant>,
    /// Whether the offsets of every assigned partition have been renewed at least once.
    has_renewed: bool,
    /// What the consumer said while input was being gathered, and must wait until that is settled.
    revocation: Option<Revocation>,
    error: Option<Error>,
}

impl ExactlyOnce {
    /// Fences any earlier instance with the producer's `transactional.id`, and subscribes to
    /// `topics`.
    ///
    /// Each running instance needs its own `transactional.id`. The consumer's commits are made
    /// manual and it reads committed records only. Unless `auto.offset.reset` is set, a new group
    /// starts at the beginning.
    ///
    /// # Errors
    ///
    /// As for [`ConsumerBuilder::subscribe`] and [`ProducerBuilder::build_transactional`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, an earlier instance may or may not have been fenced.
    pub async fn start(
        consumer: ConsumerBuilder,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        producer: ProducerBuilder,
    ) -> Result<Self> {
        // First, so that a mistake in its settings does not fence an instance that works.
        let consumer = consumer.for_transactions().subscribe(topics)?;
        let producer = producer.build_transactional().await?;
        Ok(Self {
            step_size: consumer.turn_size(producer.time_limit()),
            renew_at: consumer.commits_can_expire().then(|| Instant::now() + RENEWAL_INTERVAL),
            has_renewed: false,
            consumer,
            producer,
            input: Vec::new(),
            caught_up: BTreeSet::new(),
            step_began: None,
            most_records: usize::MAX,
            revocation: None,
            error: None,
        })
    }

    /// Waits for records, and begins a transaction for those that have arrived: up to 500 at first,
    /// and more while steps are quick. If the last step was not committed, its records come again,
    /// in smaller steps.
    ///
    /// With `enable.partition.eof`, a step also begins when a partition has been read to its end,
    /// and may then have no records. Committing it moves the offset past any last markers.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::recv`] and [`TransactionalProducer::begin`]. Unless the error is fatal,
    /// you can call this again.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub async fn next_step(&mut self) -> Result<Step<'_>> {
        self.settle().await?;
        loop {
            if self.input.is_empty() && self.renew_at.is_some_and(|at| at <= Instant::now()) {
                self.renew_offsets().await?;
            }
            self.gather().await?;
            if self.has_work() {
                break;
            }
        }
        let transaction = self.producer.begin().await?;
        self.step_began = Some(Instant::now());
        Ok(Step {
            transaction,
            consumer: &self.consumer,
            input: &self.input,
            caught_up: &self.caught_up,
        })
    }

    /// The problems of both its consumer and its producer.
    pub fn health(&self) -> Health {
        self.consumer.health().and(&self.producer.health())
    }

    /// The consumer, to ask for its assignment, positions or metrics.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The producer, to ask for its metrics.
    pub fn producer(&self) -> &TransactionalProducer {
        &self.producer
    }

    /// Lets the last transaction end, and then leaves the group. Each one's
    /// `close.timeout.ms` counts from this call, so the two limits do not add up.
    ///
    /// # Errors
    ///
    /// As for [`TransactionalProducer::close`] and [`Consumer::close`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(mut self) -> Result<()> {
        let began = Instant::now();
        // A job that keeps coming back to find nothing new may never run long enough for a renewal.
        if self.renew_at.is_some() && !self.has_renewed && self.input.is_empty() {
            _ = tokio::time::timeout(self.consumer.close_timeout() / 6, self.renew_offsets()).await;
        }
        let produced = self.producer.close_as_of(began).await;
        produced.and(self.consumer.close_as_of(began).await)
    }

    /// Learns how the last step ended, and rewinds unless it was committed.
    async fn settle(&mut self) -> Result<()> {
        if let Some(began) = self.step_began {
            let (records, elapsed) = (self.input_records(), began.elapsed());
            let is_committed = self.producer.last_committed().await?;
            self.consumer.note_abort(self.producer.abort_cause());
            if is_committed {
                self.caught_up.clear();
                self.step_size.finished(records, elapsed);
                self.most_records = self.most_records.saturating_mul(2);
            } else {
                // Backwards, so that each partition ends up at its first run.
                for records in self.input.iter().rev() {
                    self.consumer.rewind(records);
                    self.caught_up.remove(records.topic_partition());
                }
                self.most_records = (records / 2).max(1);
                // The call that ran into the limit may have begun a little before it.
                if elapsed >= self.step_size.time_limit() * 3 / 4 {
                    self.step_size.overran(records, elapsed);
                }
            }
            self.input.clear();
            (self.step_began, self.revocation) = (None, None);
        }
        self.error.take().map_or(Ok(()), Err)
    }

    /// Commits the present positions without any output, so that they do not expire. All that was
    /// handed out must be committed or rewound.
    async fn renew_offsets(&mut self) -> Result<()> {
        let renewal = async {
            let transaction = self.producer.begin().await;
            // From here on it goes through even if this future is dropped.
            (self.renew_at, self.has_renewed) = (Some(Instant::now() + RENEWAL_INTERVAL), true);
            let assignment = self.consumer.assignment().into_iter().collect();
            transaction?.renew(self.consumer.group_offsets_with([], &assignment)?).await
        };
        match renewal.await {
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => {
                self.consumer.log_scope().run(|| emit!(debug, %error, "renewing commits failed"))
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn has_work(&self) -> bool {
        !self.input.is_empty() || !self.caught_up.is_empty()
    }

    fn input_records(&self) -> usize {
        self.input.iter().map(Records::len).sum()
    }

    /// Waits for something to do or for a renewal, and then takes what else is there at once.
    async fn gather(&mut self) -> Result<()> {
        while self.input.len() < MOST_RUNS && self.revocation.is_none() && self.error.is_none() {
            let size = self.step_size.records().min(self.most_records);
            let room = size.saturating_sub(self.input_records());
            let event = if room == 0 {
                None
            } else if self.has_work() {
                // A first poll may only have been the consumer giving way to other tasks.
                (0..2).find_map(|_| self.consumer.next_event_at_most(room).now_or_never())
            } else {
                tokio::select! {
                    biased;
                    event = self.consumer.next_event_at_most(room) => Some(event),
                    () = sleep_until(self.renew_at) => None,
                }
            };
            match event {
                None => break,
                Some(Ok(Event::Assigned(_))) => {
                    self.renew_at = self.renew_at.map(|at| at.min(Instant::now() + FIRST_RENEWAL));
                    self.has_renewed = false;
                }
                Some(Ok(Event::Records(records))) => self.input.push(records),
                Some(Ok(Event::CaughtUp(partition))) => drop(self.caught_up.insert(partition)),
                Some(Ok(Event::CaughtUpAt(end))) => drop(self.caught_up.insert(end.partition)),
                Some(Ok(Event::Revoking(revocation))) if !self.input.is_empty() => {
                    self.revocation = Some(revocation)
                }
                Some(Ok(Event::Lost(lost))) => {
                    self.input.retain(|records| !lost.contains(records.topic_partition()))
                }
                Some(Ok(_)) => {}
                Some(Err(error)) if self.input.is_empty() => return Err(error),
                Some(Err(error)) => self.error = Some(error),
            }
        }
        Ok(())
    }
}

/// Some input records, and the transaction for their output. Dropping it aborts.
#[derive(Debug)]
#[must_use = "dropping a step aborts its transaction"]
pub struct Step<'a> {
    transaction: Transaction<'a>,
    consumer: &'a Consumer,
    input: &'a [Records],
    caught_up: &'a BTreeSet<TopicPartition>,
}

impl<'a> Step<'a> {
    /// The input, in order within each partition.
    pub fn records(&self) -> impl Iterator<Item = RecordRef<'a>> + Send + use<'a> {
        self.input.iter().flatten()
    }

    /// As [`Transaction::send`].
    ///
    /// # Errors
    ///
    /// Any error aborts the step.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the record is no part of the output.
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.transaction.send(record).await
    }

    /// Commits the output together with the offsets of all the input.
    ///
    /// # Errors
    ///
    /// As for [`Transaction::commit`]. It aborts if a partition of the input has been lost.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the step is either committed or aborted, and the next one follows
    /// on.
    pub async fn commit(self) -> Result<()> {
        match self
            .consumer
            .group_offsets_with(self.input.iter().map(Records::position), self.caught_up)
        {
            // A failure aborts the transaction, and the commit then reports it.
            Ok(offsets) => _ = self.transaction.send_offsets(offsets).await,
            Err(error) => self.transaction.fail(&error),
        }
        self.transaction.commit().await
    }

    /// Discards the output. The input comes again.
    ///
    /// # Errors
    ///
    /// As for [`Transaction::abort`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the abort goes on without it.
    pub async fn abort(self) -> Result<()> {
        self.transaction.abort().await
    }
}
