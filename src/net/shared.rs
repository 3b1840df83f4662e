//! A connection that any task can make requests on. A task of its own polls it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::sync::{mpsc, oneshot};

use super::connection::{Connection, Event, Frame, Tag};
use super::peer::Peer;
use super::request::{Failure, Limits};
use super::transport::Encoded;
use crate::error::{Error, ErrorKind, Result};
use crate::util::LogScope;
use crate::wire::Request;

/// How many calls can wait for the connection's task to take them, and how many it takes.
const QUEUE: usize = 4096;

type Outcome<R> = Result<<R as Request>::Response, Failure>;
type Deliver = dyn FnOnce(&mut Connection<Caller>, Result<Frame, Failure>) + Send;

/// Whoever waits for a response, with its type erased.
pub(crate) struct Caller {
    deliver: Box<Deliver>,
    /// Its other end lives as long as the [`Reply`].
    interest: oneshot::Sender<()>,
}

impl Tag for Caller {
    fn is_abandoned(&self) -> bool {
        self.interest.is_closed()
    }
}

struct Call {
    request: Encoded,
    limits: Limits,
    caller: Caller,
}

/// It closes when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct SharedConnection {
    calls: mpsc::Sender<Call>,
    peer: Arc<Peer>,
    closure: Arc<OnceLock<Error>>,
}

impl SharedConnection {
    /// Starts its task on the present runtime, which must be the one that dialled.
    pub(crate) fn start(connection: Connection<Caller>) -> Self {
        let (calls, receiver) = mpsc::channel(QUEUE);
        let shared = Self { calls, peer: connection.peer().clone(), closure: Arc::default() };
        tokio::spawn(LogScope::current().wrap(serve(connection, receiver, shared.closure.clone())));
        shared
    }

    pub(crate) fn peer(&self) -> &Peer {
        &self.peer
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.calls.is_closed()
    }

    /// Queues a request at once, behind those of earlier calls. If the returned future is dropped
    /// before the request's turn, it is not sent.
    pub(crate) fn call<R: Request>(&self, request: &R, limits: impl Into<Limits>) -> Reply<R> {
        let (interest, _interest) = oneshot::channel();
        Reply { outcome: self.enqueue(request, limits.into(), interest), _interest }
    }

    fn enqueue<R: Request>(
        &self,
        request: &R,
        limits: Limits,
        interest: oneshot::Sender<()>,
    ) -> Result<oneshot::Receiver<Outcome<R>>> {
        let request = Encoded::new(request, self.peer.version_of::<R>(limits.max_version)?)?;
        let (sender, receiver) = oneshot::channel();
        let deliver: Box<Deliver> =
            Box::new(|connection, outcome| _ = sender.send(connection.decode::<R>(outcome)));
        let call = Call { request, limits, caller: Caller { deliver, interest } };
        let problem = match self.calls.try_send(call) {
            Ok(()) => return Ok(receiver),
            Err(mpsc::error::TrySendError::Full(_)) => "too many requests are queued",
            Err(mpsc::error::TrySendError::Closed(_)) => "the connection is closed",
        };
        let error = || Error::new(ErrorKind::Network, problem).context(&self.peer);
        Err(self.closure.get().cloned().unwrap_or_else(error))
    }
}

async fn serve(
    mut connection: Connection<Caller>,
    mut calls: mpsc::Receiver<Call>,
    closure: Arc<OnceLock<Error>>,
) {
    loop {
        let event = poll_fn(|cx| {
            while connection.outstanding() < QUEUE
                && let Poll::Ready(call) = calls.poll_recv(cx)
            {
                let Some(Call { request, limits, caller }) = call else {
                    connection.close(None);
                    break;
                };
                connection.send_encoded(request, limits, caller);
            }
            connection.poll_event(cx)
        });
        let event = event.await;
        // Before any caller hears of it, so that its next attempt is on a new connection.
        if connection.is_closed() {
            closure.get_or_init(|| connection.closure());
            calls.close();
        }
        match event {
            Event::Outcome(caller, outcome) => (caller.deliver)(&mut connection, outcome),
            Event::Oversize(size) => connection.admit(size),
            Event::Closed(_) => break,
        }
    }
    while let Some(Call { caller, .. }) = calls.recv().await {
        let failure = connection.closure().into();
        (caller.deliver)(&mut connection, Err(failure));
    }
}

/// The response to a request that has been queued.
pub(crate) struct Reply<R: Request> {
    outcome: Result<oneshot::Receiver<Outcome<R>>>,
    _interest: oneshot::Receiver<()>,
}

impl<R: Request> Future for Reply<R> {
    type Output = Outcome<R>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let receiver = self.outcome.as_mut().map_err(|error| error.clone())?;
        let ended = |_| Err(Failure { error: Error::task_ended(), maybe_received: true });
        Poll::Ready(ready!(Pin::new(receiver).poll(cx)).unwrap_or_else(ended))
    }
}
