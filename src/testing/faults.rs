//! Faults that wait for a request.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::watch;

use super::ApiKey;
use crate::error::ErrorCode;
use crate::types::NodeId;
use crate::util::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Fail(ErrorCode),
    LoseRequest,
    LoseReply,
    DelayReply(Duration),
}

#[derive(Debug)]
struct Trigger {
    request: ApiKey,
    broker: Option<NodeId>,
    topic: Option<String>,
    to_skip: usize,
    remaining: usize,
}

impl Trigger {
    fn suits(&self, request: ApiKey, broker: NodeId, concerns: impl Fn(&str) -> bool) -> bool {
        self.request == request
            && self.broker.is_none_or(|only| only == broker)
            && self.topic.as_deref().is_none_or(concerns)
    }
}

#[derive(Debug)]
struct Rule {
    trigger: Trigger,
    effect: Effect,
    fired: watch::Sender<usize>,
}

impl Rule {
    /// Counts a request that suits it. Returns `false` for one that it lets pass.
    fn fire(&mut self) -> bool {
        if self.trigger.to_skip > 0 {
            self.trigger.to_skip -= 1;
            return false;
        }
        self.trigger.remaining -= 1;
        self.fired.send_modify(|count| *count += 1);
        true
    }
}

/// The faults that have yet to fire, oldest first.
#[derive(Debug, Default)]
pub(super) struct Faults(Arc<Mutex<Vec<Rule>>>);

/// What faults do to one request.
#[derive(Default)]
pub(super) struct Fired {
    pub(super) whole: Option<Effect>,
    /// The topics whose parts of the request fail, while the rest is carried out.
    pub(super) failed_topics: BTreeMap<String, ErrorCode>,
}

impl Faults {
    /// What is to happen to a request that has just arrived, and that `concerns` some topics.
    pub(super) fn fire(
        &self,
        request: ApiKey,
        broker: NodeId,
        concerns: impl Fn(&str) -> bool,
    ) -> Fired {
        let (mut rules, mut fired) = (lock(&self.0), Fired::default());
        rules.retain(|rule| rule.trigger.remaining > 0);
        for rule in rules.iter_mut().filter(|it| it.trigger.suits(request, broker, &concerns)) {
            if let (Effect::Fail(code), Some(topic)) = (rule.effect, rule.trigger.topic.clone()) {
                if !fired.failed_topics.contains_key(&topic) && rule.fire() {
                    fired.failed_topics.insert(topic, code);
                }
            } else if fired.failed_topics.is_empty() && rule.fire() {
                fired.whole = Some(rule.effect);
                break;
            }
        }
        fired
    }
}

/// Says which requests a fault hits, and then what it does to them. Of several faults that suit a
/// request, the oldest fires. If that fails one topic, so do those that fail other topics.
#[derive(Debug)]
#[must_use = "nothing happens until an effect, such as `fail`, is chosen"]
pub struct FaultBuilder<'a> {
    faults: &'a Faults,
    trigger: Trigger,
}

impl<'a> FaultBuilder<'a> {
    pub(super) fn new(faults: &'a Faults, request: ApiKey) -> Self {
        let trigger = Trigger { request, broker: None, topic: None, to_skip: 0, remaining: 1 };
        Self { faults, trigger }
    }

    /// Hits only requests to this broker.
    pub fn broker(mut self, broker: i32) -> Self {
        self.trigger.broker = Some(broker);
        self
    }

    /// Hits only requests about this topic, which need not exist yet. [`fail`](Self::fail) then
    /// spares the request's other topics, while a loss or a delay befalls all of it.
    ///
    /// Requests that only concern a group, a transaction or the cluster, such as `Heartbeat` and
    /// `EndTxn`, are about no topic and are never hit.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.trigger.topic = Some(topic.into());
        self
    }

    /// Lets this many requests pass first.
    pub fn skip(mut self, count: usize) -> Self {
        self.trigger.to_skip = count;
        self
    }

    /// Hits this many requests, in place of one.
    pub fn times(mut self, count: usize) -> Self {
        self.trigger.remaining = count;
        self
    }

    /// Hits every request until [`Fault::clear`].
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Answers with `code` for everything in the request, or for all of its
    /// [`topic`](Self::topic), and carries out none of that.
    pub fn fail(self, code: ErrorCode) -> Fault {
        self.add(Effect::Fail(code))
    }

    /// Closes the connection without carrying out the request.
    pub fn lose_request(self) -> Fault {
        self.add(Effect::LoseRequest)
    }

    /// Carries out the request, and then closes the connection without an answer.
    pub fn lose_reply(self) -> Fault {
        self.add(Effect::LoseReply)
    }

    /// Carries out the request, and answers after `delay`. Later requests on that connection wait.
    pub fn delay_reply(self, delay: Duration) -> Fault {
        self.add(Effect::DelayReply(delay))
    }

    fn add(self, effect: Effect) -> Fault {
        let (fired, count) = watch::channel(0);
        lock(&self.faults.0).push(Rule { trigger: self.trigger, effect, fired });
        Fault { rules: Arc::downgrade(&self.faults.0), count }
    }
}

/// A fault that has been set up. Dropping this leaves it in place.
#[derive(Clone, Debug)]
pub struct Fault {
    rules: Weak<Mutex<Vec<Rule>>>,
    count: watch::Receiver<usize>,
}

impl Fault {
    /// How many requests it has hit so far.
    pub fn times_fired(&self) -> usize {
        *self.count.borrow()
    }

    /// Waits until it has hit a request. Returns `false` if it no longer can, because it was
    /// cleared or the cluster is gone. Dropping the future has no effect.
    pub async fn fired(&self) -> bool {
        self.count.clone().wait_for(|count| *count > 0).await.is_ok()
    }

    /// Spares all later requests.
    pub fn clear(&self) {
        if let Some(rules) = self.rules.upgrade() {
            lock(&rules).retain(|rule| !rule.fired.subscribe().same_channel(&self.count));
        }
    }
}
