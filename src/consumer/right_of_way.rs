//! Letting heartbeats and commits through on one thread, for records that are handled in other tasks
//! than the one that receives. The runtime looks at its timers and sockets only every so many turns.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::state::{LONG_TURN, Shared, State};
use crate::util::lock;

pub(crate) struct RightOfWay {
    shared: Arc<Shared>,
    last_given: Mutex<Instant>,
}

impl RightOfWay {
    /// `None` if the coordinator's task does not depend on it.
    pub(super) fn new(shared: &Arc<Shared>) -> Option<Arc<Self>> {
        let last_given = Mutex::new(Instant::now());
        shared
            .peek()
            .coordination()
            .shares_thread()
            .then(|| Arc::new(Self { shared: shared.clone(), last_given }))
    }

    /// What to wait for before a record's turn. Ask again after the wait.
    pub(crate) fn give(&self) -> Option<BoxFuture<'static, ()>> {
        let (now, mut last_given) = (Instant::now(), lock(&self.last_given));
        let elapsed = now - *last_given;
        if elapsed >= LONG_TURN {
            *last_given = now;
            drop(last_given);
            self.shared.lock().coordination().note_long_turn(elapsed, now);
        }
        if self.shared.peek().records_due().has_come(now) {
            return None;
        }
        let shared = self.shared.clone();
        Some(Box::pin(async move { shared.waiter(State::records_due).until_due().await }))
    }
}
