//! librdkafka's calls for transactions. One that times out goes on, and calling it again resumes it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use klamm::{ErrorKind, OwnedTransaction, TransactionalProducer};
use tokio::task::{JoinError, JoinHandle};

use crate::client::Notices;
use crate::consumer::Offsets;
use crate::error::RDKafkaErrorCode::{self, Conflict, NotConfigured, OperationTimedOut, State};
use crate::error::{KafkaError, KafkaResult, RDKafkaError, Remedy, code_of};
use crate::runtime::{lock, runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Init,
    Begin,
    SendOffsets,
    Commit,
    Abort,
}

#[derive(Default)]
enum Stage {
    #[default]
    New,
    Busy(Call, JoinHandle<Step>),
    Ready(TransactionalProducer),
    /// With the offsets that are part of it, which must last as long.
    Open(TransactionalProducer, OwnedTransaction, Vec<Offsets>),
    /// klamm has aborted it, and the application has yet to.
    Failed(TransactionalProducer, RDKafkaError),
    Ended(RDKafkaError),
}

/// Where a call leaves the producer, and its error.
pub(super) struct Step(Stage, Option<RDKafkaError>);

/// Blocks for a step, as long as the call may.
pub(super) trait Wait:
    FnOnce(&mut dyn FnMut(&mut Context<'_>) -> Poll<Step>) -> Option<Step>
{
}

impl<F: FnOnce(&mut dyn FnMut(&mut Context<'_>) -> Poll<Step>) -> Option<Step>> Wait for F {}

pub(super) struct Transactions {
    /// `None` without a `transactional.id`.
    stage: Option<Mutex<Stage>>,
    is_open: AtomicBool,
    notices: Arc<Notices>,
}

impl Transactions {
    pub(super) fn new(is_transactional: bool, notices: Arc<Notices>) -> Self {
        Self { stage: is_transactional.then(Mutex::default), is_open: false.into(), notices }
    }

    /// Whether a record can be sent now.
    #[inline]
    pub(super) fn admit(&self) -> Result<(), RDKafkaErrorCode> {
        match self.stage.is_none() || self.is_open.load(SeqCst) {
            true => Ok(()),
            false if self.notices.fatal().is_some() => Err(RDKafkaErrorCode::Fatal),
            false => Err(State),
        }
    }

    pub(super) fn init(
        &self,
        client: &klamm::Client,
        wait: impl Wait,
        connect: impl FnOnce(&TransactionalProducer),
    ) -> KafkaResult<()> {
        let (builder, notices) = (client.producer(), self.notices.clone());
        let start = async move {
            match builder.build_transactional().await {
                Ok(producer) => Step(Stage::Ready(producer), None),
                Err(error) if error.kind() == ErrorKind::Timeout || error.is_retriable() => {
                    Step(Stage::New, Some(failure(&error, Remedy::Retry)))
                }
                Err(error) => ended(&error.fatal(), &notices),
            }
        };
        self.run(Call::Init, wait, move |stage| {
            if let Stage::New = stage { Ok(start.boxed()) } else { Err(stage) }
        })?;
        if let Some(Stage::Ready(producer)) = self.stage.as_ref().map(lock).as_deref() {
            connect(producer);
        }
        Ok(())
    }

    pub(super) fn begin(&self, wait: impl Wait) -> KafkaResult<()> {
        let notices = self.notices.clone();
        self.run(Call::Begin, wait, move |stage| {
            let Stage::Ready(mut producer) = stage else { return Err(stage) };
            Ok(Box::pin(async move {
                match producer.begin_owned().await {
                    Ok(transaction) => Step(Stage::Open(producer, transaction, Vec::new()), None),
                    Err(error) if error.is_fatal() => ended(&error, &notices),
                    Err(error) => {
                        Step(Stage::Ready(producer), Some(failure(&error, Remedy::Retry)))
                    }
                }
            }))
        })
    }

    pub(super) fn send_offsets(
        &self,
        offsets: impl Future<Output = klamm::Result<Offsets>> + Send + 'static,
        wait: impl Wait,
    ) -> KafkaResult<()> {
        let notices = self.notices.clone();
        self.run(Call::SendOffsets, wait, move |stage| {
            let Stage::Open(producer, transaction, mut kept) = stage else { return Err(stage) };
            Ok(Box::pin(async move {
                let sent = async {
                    let offsets = offsets.await?;
                    transaction
                        .send_offsets(offsets.for_klamm.clone())
                        .await
                        .map(|()| kept.push(offsets))
                };
                match sent.await {
                    Ok(()) => Step(Stage::Open(producer, transaction, kept), None),
                    Err(error) => failed(producer, &error, &notices),
                }
            }))
        })
    }

    pub(super) fn commit(&self, wait: impl Wait) -> KafkaResult<()> {
        let notices = self.notices.clone();
        self.run(Call::Commit, wait, move |stage| {
            let Stage::Open(mut producer, transaction, kept) = stage else { return Err(stage) };
            Ok(Box::pin(async move {
                let (_kept, outcome) = (kept, transaction.commit().await);
                let Err(error) = outcome else { return Step(Stage::Ready(producer), None) };
                if error.is_fatal() || !error.is_outcome_unknown() {
                    return failed(producer, &error, &notices);
                }
                match last_committed(&mut producer).await {
                    Ok(true) => Step(Stage::Ready(producer), None),
                    Ok(false) => failed(producer, &error, &notices),
                    Err(error) => ended(&error.fatal(), &notices),
                }
            }))
        })
    }

    pub(super) fn abort(&self, wait: impl Wait) -> KafkaResult<()> {
        let notices = self.notices.clone();
        self.run(Call::Abort, wait, move |stage| {
            // Dropping a transaction aborts it.
            let (Stage::Open(mut producer, ..) | Stage::Failed(mut producer, _)) = stage else {
                return Err(stage);
            };
            Ok(Box::pin(async move {
                match last_committed(&mut producer).await {
                    Ok(_) => Step(Stage::Ready(producer), None),
                    Err(error) => ended(&error.fatal(), &notices),
                }
            }))
        })
    }

    /// `start` gives the stage back if the call does not suit it.
    fn run(
        &self,
        call: Call,
        wait: impl Wait,
        start: impl FnOnce(Stage) -> Result<BoxFuture<'static, Step>, Stage> + Send + 'static,
    ) -> KafkaResult<()> {
        let unset = || refusal(NotConfigured, "transactions need a transactional.id", Remedy::None);
        let mut stage =
            lock(self.stage.as_ref().ok_or_else(unset).map_err(KafkaError::Transaction)?);
        let task = match std::mem::take(&mut *stage) {
            // The next call may have other offsets, so this one is waited for and never resumed.
            Stage::Busy(Call::SendOffsets, earlier) => Ok(runtime().spawn(async move {
                match start(earlier.await.unwrap_or_else(panicked).0) {
                    Ok(work) => work.await,
                    Err(stage) => out_of_order(call, stage),
                }
            })),
            Stage::Busy(unfinished, task) if unfinished == call => Ok(task),
            other => start(other).map(|work| runtime().spawn(work)),
        };
        let Step(next, error) = match task {
            Ok(mut task) => {
                let step = wait(&mut |context| {
                    task.poll_unpin(context).map(|it| it.unwrap_or_else(panicked))
                });
                let late = || {
                    refusal(
                        OperationTimedOut,
                        "the call has timed out: make it again",
                        Remedy::Retry,
                    )
                };
                step.unwrap_or_else(|| Step(Stage::Busy(call, task), Some(late())))
            }
            Err(stage) => out_of_order(call, stage),
        };
        self.is_open
            .store(matches!(next, Stage::Open(..) | Stage::Busy(Call::SendOffsets, _)), SeqCst);
        *stage = next;
        error.map_or(Ok(()), |error| Err(KafkaError::Transaction(error)))
    }
}

fn refusal(code: RDKafkaErrorCode, text: impl ToString, remedy: Remedy) -> RDKafkaError {
    RDKafkaError { code, text: text.to_string(), remedy }
}

fn out_of_order(call: Call, stage: Stage) -> Step {
    let error = match &stage {
        Stage::Failed(_, error) | Stage::Ended(error) => error.clone(),
        Stage::Busy(unfinished, _) => refusal(
            Conflict,
            format!("{unfinished:?} has timed out: call it again first"),
            Remedy::None,
        ),
        _ => refusal(State, format!("{call:?} is out of order"), Remedy::None),
    };
    Step(stage, Some(error))
}

fn panicked(cause: JoinError) -> Step {
    let error = refusal(RDKafkaErrorCode::Fail, cause, Remedy::Replace);
    Step(Stage::Ended(error.clone()), Some(error))
}

/// However long it takes.
async fn last_committed(producer: &mut TransactionalProducer) -> klamm::Result<bool> {
    loop {
        match producer.last_committed().await {
            Err(error) if error.kind() == ErrorKind::Timeout && !error.is_fatal() => {}
            outcome => return outcome,
        }
    }
}

fn failure(error: &klamm::Error, remedy: Remedy) -> RDKafkaError {
    refusal(code_of(error), error, remedy)
}

fn failed(producer: TransactionalProducer, error: &klamm::Error, notices: &Notices) -> Step {
    if error.is_fatal() {
        return ended(error, notices);
    }
    let error = failure(error, Remedy::Abort);
    Step(Stage::Failed(producer, error.clone()), Some(error))
}

fn ended(error: &klamm::Error, notices: &Notices) -> Step {
    notices.note_if_fatal(error);
    let error = failure(error, Remedy::Replace);
    Step(Stage::Ended(error.clone()), Some(error))
}
