//! The work of a task in a pool: a call of the handler, and any that follow from its failure.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::policy::Policy;
use super::record::Handled;
use super::retries::Retries;
use crate::consumer::RightOfWay;
use crate::error::{BoxError, Result};
use crate::util::LogScope;

/// How long cancelled handlers get to reach an `await`. One that blocks its thread may never.
pub(crate) const CANCELLATION: Duration = Duration::from_secs(1);

/// It takes records, and the number of their attempt.
type Handler<R> = dyn Fn(&[R], u32) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

pub(crate) struct Worker<R> {
    pub(crate) handler: Box<Handler<R>>,
    pub(crate) policy: Policy,
    pub(crate) right_of_way: Option<Arc<RightOfWay>>,
    pub(crate) scope: LogScope,
}

impl<R: Handled> Worker<R> {
    /// Finishes the records here and not in the driver, so that they count even if that is gone.
    pub(crate) async fn process(&self, records: &[R]) -> Result<()> {
        match self.attempt(records, 1).await {
            Ok(()) => records.iter().for_each(R::succeed),
            // Boxed, so that the task of every other record stays small.
            Err(cause) => Box::pin(self.scope.wrap(self.recover(records, cause))).await?,
        }
        Ok(())
    }

    async fn recover(&self, records: &[R], cause: BoxError) -> Result<()> {
        let mut retries = Retries::new(&self.policy, records.to_vec());
        retries.note(Err(cause)).await?;
        while let Some((records, attempt)) = retries.next() {
            let outcome = self.attempt(records, attempt).await;
            retries.note(outcome).await?;
        }
        Ok(())
    }

    async fn attempt(&self, records: &[R], attempt: u32) -> Result<(), BoxError> {
        while let Some(wait) = self.right_of_way.as_ref().and_then(|it| it.give()) {
            wait.await;
        }
        self.policy.call(async { (self.handler)(records, attempt).await }).await
    }
}
