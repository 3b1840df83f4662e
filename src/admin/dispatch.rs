//! Carrying out a call on many items: one request for each broker, and retries for each item.

use std::collections::BTreeMap;
use std::fmt::Display;

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::routing::{Access, Peer, Place, Target, Unanswered};
use super::{Admin, Outcomes};
use crate::config::CommonSettings;
use crate::engine::{RetryPolicy, RetryState, api_timeout};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::{NodeId, TopicPartition};

/// Codes that a broker also gives for a change that it has begun and could not see through.
const INCONCLUSIVE: [ErrorCode; 7] = [
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::UNKNOWN_SERVER_ERROR,
    ErrorCode::NOT_COORDINATOR,
    ErrorCode::COORDINATOR_NOT_AVAILABLE,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::CONCURRENT_TRANSACTIONS,
];

/// What a call has one result for.
pub(super) trait Item: Ord + Clone + Display + Send + Sync {
    fn blame(&self, error: Error) -> Error {
        error
    }
}

impl Item for String {}

impl Item for TopicPartition {
    fn blame(&self, error: Error) -> Error {
        error.with_partition(self)
    }
}

/// What one response says of each item.
pub(super) type Answers<K, T = ()> = BTreeMap<K, Result<T>>;

enum Step<K, T> {
    Located(Vec<(K, Result<Place>)>),
    Answered(Place, Vec<K>, Result<Answers<K, T>>),
}

impl Admin {
    /// Has `ask` put each item to its target, together with the others for that broker and in
    /// order. An item without a target fails as it is. Each broker's items go at their own pace.
    pub(super) async fn dispatch<K: Item, T: Send, F>(
        &self,
        access: Access,
        doing: &str,
        items: BTreeMap<K, Result<Target>>,
        ask: impl Fn(Peer, Vec<K>) -> F + Sync,
    ) -> Outcomes<K, T>
    where
        F: Future<Output = Result<Answers<K, T>>> + Send,
    {
        let (deadline, ask) = (Instant::now() + *self.settings.api_timeout, &ask);
        let mut ledger =
            Ledger::new(doing, items, &RetryPolicy::foreground(self.settings.backoff()));
        let mut steps = FuturesUnordered::<BoxFuture<'_, Step<K, T>>>::new();
        let mut due = ledger.targets();
        let mut retry_at = None;
        loop {
            if !due.is_empty() {
                steps.push(self.locate(due, retry_at).map(Step::Located).boxed());
            }
            let results = match timeout_at(deadline, steps.next()).await {
                Ok(Some(Step::Located(places))) => {
                    let (batches, failures) = gather(places);
                    for (place, items) in batches {
                        let unanswered = ledger.begin(&items);
                        steps.push(Box::pin(async move {
                            let answers = match self.peer(&place, access, unanswered).await {
                                Ok(peer) => ask(peer, items.clone()).await,
                                Err(error) => Err(error),
                            };
                            Step::Answered(place, items, answers)
                        }));
                    }
                    failures
                }
                Ok(Some(Step::Answered(place, items, answers))) => {
                    let results = spread(&place, items, answers);
                    ledger.note_doubts(&results, access);
                    results
                }
                Ok(None) | Err(_) => return ledger.finish(&self.settings),
            };
            (due, retry_at) = ledger.record(results);
        }
    }

    /// As [`dispatch`](Self::dispatch), for a call on one item.
    pub(super) async fn dispatch_one<K: Item, T: Send, F>(
        &self,
        access: Access,
        doing: &str,
        item: K,
        target: Result<Target>,
        ask: impl Fn(Peer) -> F + Sync,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send,
    {
        let ask = |peer, items: Vec<K>| {
            ask(peer).map(|answer| Ok(items.into_iter().zip([Ok(answer?)]).collect()))
        };
        self.dispatch(access, doing, [(item, target)].into(), ask).await.into_only()
    }
}

type Results<K, T> = Vec<(K, Result<T>)>;
type Batch<K> = (Place, Vec<K>);

/// The items for each place, and those that have none.
fn gather<K, T>(places: Results<K, Place>) -> (Vec<Batch<K>>, Results<K, T>) {
    let mut batches = BTreeMap::<Option<NodeId>, Batch<K>>::new();
    let mut failures = Vec::new();
    for (item, place) in places {
        match place {
            Ok(place) => batches.entry(place.node()).or_insert((place, Vec::new())).1.push(item),
            Err(error) => failures.push((item, Err(error))),
        }
    }
    (batches.into_values().collect(), failures)
}

/// A result for exactly the items that were asked about.
fn spread<K: Item, T>(
    place: &Place,
    items: Vec<K>,
    mut answers: Result<Answers<K, T>>,
) -> Results<K, T> {
    let name_broker = |error: Error| match place.node() {
        Some(node) => error.context(format_args!("broker {node}")),
        None => error,
    };
    let mut result = |item: &K| match &mut answers {
        Ok(answers) => answers
            .remove(item)
            .unwrap_or_else(|| Err(Error::left_out().not_retriable()))
            .map_err(name_broker),
        Err(error) => Err(error.clone()),
    };
    items.iter().map(|item| (item.clone(), result(item))).collect()
}

/// An item that has no outcome yet.
struct Pending {
    target: Target,
    retry: RetryState,
    /// Whether an attempt that is over may have made the change.
    in_doubt: bool,
    latest_attempt: Unanswered,
}

/// Where each item of a call stands.
struct Ledger<'a, K, T> {
    doing: &'a str,
    open: BTreeMap<K, Pending>,
    done: Answers<K, T>,
}

impl<'a, K: Item, T> Ledger<'a, K, T> {
    fn new(doing: &'a str, items: BTreeMap<K, Result<Target>>, retries: &RetryPolicy) -> Self {
        let mut ledger = Self { doing, open: BTreeMap::new(), done: BTreeMap::new() };
        for (item, target) in items {
            match target {
                Ok(target) => {
                    let open = Pending {
                        target,
                        retry: retries.start(),
                        in_doubt: false,
                        latest_attempt: Unanswered::default(),
                    };
                    ledger.open.insert(item, open);
                }
                Err(error) => ledger.fail(item, error, false),
            }
        }
        ledger
    }

    fn targets(&self) -> Vec<(K, Target)> {
        self.open.iter().map(|(item, open)| (item.clone(), open.target.clone())).collect()
    }

    fn begin(&mut self, items: &[K]) -> Unanswered {
        let attempt = Unanswered::default();
        for item in items {
            if let Some(open) = self.open.get_mut(item) {
                open.latest_attempt = attempt.clone();
            }
        }
        attempt
    }

    fn note_doubts(&mut self, results: &Results<K, T>, access: Access) {
        for (item, result) in results {
            if let (Some(open), Err(error)) = (self.open.get_mut(item), result) {
                let is_inconclusive = error.kind() == ErrorKind::Protocol
                    || error.code().is_some_and(|code| INCONCLUSIVE.contains(&code));
                open.in_doubt |=
                    open.latest_attempt.get() || (access == Access::Change && is_inconclusive);
            }
        }
    }

    /// Returns the items to try again, and when.
    fn record(&mut self, results: Results<K, T>) -> (Vec<(K, Target)>, Option<Instant>) {
        let (mut again, mut retry_at, now) = (Vec::new(), None, Instant::now());
        for (item, result) in results {
            let Some(mut open) = self.open.remove(&item) else { continue };
            let error = match result {
                Ok(value) => {
                    self.done.insert(item, Ok(value));
                    continue;
                }
                Err(error) => open.retry.confirm_unknown(error, now),
            };
            if error.is_retriable() {
                open.retry.failed(&error, now);
                retry_at = retry_at.max(open.retry.retry_at());
                again.push((item.clone(), open.target.clone()));
                self.open.insert(item, open);
            } else {
                let error = error.context(format_args!("{} {item} failed", self.doing));
                self.fail(item, error, open.in_doubt);
            }
        }
        (again, retry_at)
    }

    fn fail(&mut self, item: K, error: Error, in_doubt: bool) {
        let error = match in_doubt {
            true => error.hint("the change may have been made all the same").outcome_unknown(),
            false => error,
        };
        let error = item.blame(error);
        self.done.insert(item, Err(error));
    }

    /// What is still open has run out of time.
    fn finish(mut self, settings: &CommonSettings) -> Outcomes<K, T> {
        for (item, open) in std::mem::take(&mut self.open) {
            let doing = format_args!("{} {item}", self.doing);
            let error = api_timeout(settings, doing, open.retry.last_error().cloned());
            let in_doubt = open.in_doubt || open.latest_attempt.get();
            self.fail(item, error, in_doubt);
        }
        Outcomes(self.done)
    }
}

/// Pairs each item with its target.
pub(super) fn aim<K: Ord + Clone>(
    items: impl IntoIterator<Item = impl std::borrow::Borrow<K>>,
    target: impl Fn(&K) -> Result<Target>,
) -> BTreeMap<K, Result<Target>> {
    items.into_iter().map(|item| (item.borrow().clone(), target(item.borrow()))).collect()
}
