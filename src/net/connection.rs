//! A pipelined connection as a value. It writes requests in order and matches responses to them,
//! for as long as its owner polls it. No future of it holds state, so each is safe to drop.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use tokio::time::{Instant, Sleep};

use super::frames::Incoming;
use super::login::Session;
use super::peer::Peer;
use super::request::{Failure, Limits};
use super::traffic::Meter;
use super::transport::{Encoded, Transport, decode_response, split_header, unexpected_response};
use super::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::util::{emit, from_millis};
use crate::wire::Request;

/// A broker that asks for a longer pause is taken to be broken, and tried after this long.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// What the owner keeps with a request, and gets back with its outcome.
pub(crate) trait Tag {
    /// Whether nobody wants the request any more. If it has yet to be sent, it is not.
    fn is_abandoned(&self) -> bool {
        false
    }
}

impl Tag for () {}

pub(crate) enum Event<T> {
    /// Each request gets one. Pass it to [`Connection::decode`] before polling again.
    Outcome(T, Result<Frame, Failure>),
    /// A response of this size is larger than was [admitted](Connection::admit), and waits for that.
    Oversize(usize),
    /// It follows the last outcome, and repeats. The error is `None` if the connection was idle.
    Closed(Option<Error>),
}

/// A response that has yet to be decoded.
pub(crate) struct Frame {
    /// `None` for a request that wants no response.
    bytes: Option<Bytes>,
    version: i16,
}

struct Held<T> {
    request: Encoded,
    limits: Limits,
    tag: T,
}

/// A request that has been given to the transport.
struct Sent<T> {
    correlation_id: i32,
    api_name: &'static str,
    version: i16,
    limits: Limits,
    tag: T,
    sent_at: Instant,
    size: usize,
    /// When the broker should stop holding it. Its timeout counts from here.
    answer_due: Instant,
    /// Where its frame ends, among all bytes that the connection writes.
    frame_end: u64,
}

impl<T> Sent<T> {
    fn deadline(&self) -> Instant {
        self.answer_due + self.limits.timeout
    }

    fn timed_out(&self) -> Error {
        let what = if self.limits.expects_response { "got no response" } else { "was not read" };
        let time = self.limits.wait + self.limits.timeout;
        Error::timeout(format!("{} {what} in {time:.1?}", self.api_name), None)
    }
}

enum Socket {
    Open(Box<Transport>),
    /// The login is being renewed, with nothing in flight.
    Renewing(BoxFuture<'static, Result<(Box<Transport>, Option<Session>)>>),
    Closed(Option<Error>),
}

pub(crate) struct Connection<T = ()> {
    peer: Arc<Peer>,
    socket: Socket,
    max_decoded: usize,
    /// The login, if the broker has given it an end.
    session: Option<Session>,
    /// Requests that wait for a quota, or that the broker might not read before the session ends.
    held: VecDeque<Held<T>>,
    sent: VecDeque<Sent<T>>,
    outcomes: VecDeque<(T, Result<Frame, Failure>)>,
    /// The broker does not read the socket until then (KIP-219).
    throttled_until: Instant,
    last_active: Instant,
    max_idle: Duration,
    /// The largest response that is read without asking the owner.
    admitted: usize,
    watchdog: Watchdog,
    meter: Meter,
    timer: Pin<Box<Sleep>>,
}

impl<T: Tag> Connection<T> {
    pub(super) fn new(
        peer: Peer,
        transport: Transport,
        session: Option<Session>,
        max_idle: Duration,
        watchdog: Watchdog,
        mut meter: Meter,
    ) -> Self {
        meter.opened(peer.round_trip(), Instant::now());
        let (now, max_idle) = (Instant::now(), if max_idle.is_zero() { NEVER } else { max_idle });
        Self {
            peer: Arc::new(peer),
            max_decoded: transport.max_decoded,
            socket: Socket::Open(Box::new(transport)),
            session,
            held: VecDeque::new(),
            sent: VecDeque::new(),
            outcomes: VecDeque::new(),
            throttled_until: now,
            last_active: now,
            max_idle,
            admitted: usize::MAX,
            watchdog,
            meter,
            timer: Box::pin(tokio::time::sleep(max_idle)),
        }
    }

    pub(crate) fn peer(&self) -> &Arc<Peer> {
        &self.peer
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.socket, Socket::Closed(_))
    }

    /// How many requests have yet to get their [`Event::Outcome`].
    pub(crate) fn outstanding(&self) -> usize {
        self.held.len() + self.sent.len() + self.outcomes.len()
    }

    /// Queues a request behind the earlier ones. The next poll writes it.
    pub(crate) fn send<R: Request>(&mut self, request: &R, limits: Limits, tag: T) {
        let version = self.peer.version_of::<R>(limits.max_version);
        match version.and_then(|version| Encoded::new(request, version)) {
            Ok(request) => self.send_encoded(request, limits, tag),
            Err(error) => self.outcomes.push_back((tag, Err(error.into()))),
        }
    }

    pub(super) fn send_encoded(&mut self, request: Encoded, limits: Limits, tag: T) {
        if self.is_closed() {
            self.outcomes.push_back((tag, Err(self.closure().into())));
        } else {
            self.held.push_back(Held { request, limits, tag });
        }
    }

    /// Lets responses of up to `size` bytes in. The wait for this does not count against a request.
    pub(crate) fn admit(&mut self, size: usize) {
        let now = Instant::now();
        self.admitted = size;
        self.sent.iter_mut().for_each(|sent| sent.answer_due = sent.answer_due.max(now));
    }

    /// The response to `R`. A malformed one closes the connection.
    pub(crate) fn decode<R: Request>(
        &mut self,
        outcome: Result<Frame, Failure>,
    ) -> Result<R::Response, Failure> {
        let Frame { bytes: Some(bytes), version } = outcome? else { return Ok(Default::default()) };
        let response = decode_response::<R>(&bytes, version, self.max_decoded)
            .map_err(|error| self.close_as_malformed(error))?;
        self.throttle(R::throttle_time_ms(&response));
        Ok(response)
    }

    fn close_as_malformed(&mut self, error: Error) -> Failure {
        self.close(Some(error.clone()));
        Failure { error: error.context(&self.peer), maybe_received: true }
    }

    fn throttle(&mut self, millis: i32) {
        let throttle = from_millis(millis).min(LONGEST_THROTTLE);
        if !throttle.is_zero() {
            emit!(debug, ?throttle, peer = %self.peer, "throttled by a quota");
            self.throttled_until = Instant::now() + throttle;
            self.meter.throttled(throttle, Instant::now());
            self.sent.iter_mut().for_each(|sent| sent.answer_due += throttle);
        }
    }

    pub(crate) async fn next_event(&mut self) -> Event<T> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    pub(super) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event<T>> {
        loop {
            if let Some((tag, outcome)) = self.outcomes.pop_front() {
                return Poll::Ready(Event::Outcome(tag, outcome));
            }
            if let Socket::Closed(failure) = &self.socket {
                return Poll::Ready(Event::Closed(failure.clone()));
            }
            match ready!(self.poll_socket(cx)) {
                Ok(None) => {}
                Ok(Some(size)) => return Poll::Ready(Event::Oversize(size)),
                Err(error) => self.close(Some(error)),
            }
        }
    }

    /// Ready when something may have changed, or with the size of a response that is not admitted.
    fn poll_socket(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<usize>>> {
        let now = Instant::now();
        let wake_at = match &mut self.socket {
            Socket::Closed(_) => return Poll::Ready(Ok(None)),
            Socket::Renewing(renewal) => match renewal.poll_unpin(cx)? {
                Poll::Ready((transport, session)) => {
                    (self.socket, self.session) = (Socket::Open(transport), session);
                    // However short the new session is, it serves one request.
                    self.send_next(now);
                    return Poll::Ready(Ok(None));
                }
                Poll::Pending => Some(self.watchdog.check(self.last_active, now)?),
            },
            // Reading comes first, so that nothing is written to a socket that is known to be closed.
            Socket::Open(transport) => match transport.poll_frame(cx, self.admitted)? {
                Poll::Ready(Incoming::Oversize(size)) => return Poll::Ready(Ok(Some(size))),
                Poll::Ready(Incoming::Frame(frame)) => {
                    return Poll::Ready(self.receive(frame, now).map(|()| None));
                }
                Poll::Pending => {
                    self.write(cx, now)?;
                    self.handle_time(now)?
                }
            },
        };
        let Some(wake_at) = wake_at.filter(|_| self.outcomes.is_empty()) else {
            return Poll::Ready(Ok(None));
        };
        // A timer that fires early costs one more poll, which is cheaper than moving it for every
        // request.
        if wake_at < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(wake_at);
        }
        self.timer.as_mut().poll(cx).map(|()| Ok(None))
    }

    /// Does what the time calls for. Returns when it next may, or `None` after a change.
    fn handle_time(&mut self, now: Instant) -> Result<Option<Instant>> {
        if now < self.throttled_until {
            return Ok(Some(self.throttled_until));
        }
        if let Some(first) = self.sent.iter().min_by_key(|sent| sent.deadline()) {
            if now >= first.deadline() {
                return Err(first.timed_out());
            }
            let silent_since = self.sent[0].answer_due;
            return Ok(Some(self.watchdog.check(silent_since, now)?.min(first.deadline())));
        }
        if !self.held.is_empty() {
            let renew_at = self.session.as_ref().filter(|it| it.is_due(now));
            let renew_at = renew_at.map(Session::earliest_renewal);
            if renew_at.is_some_and(|at| at <= now) {
                self.renew(now);
            }
            return Ok(renew_at.filter(|at| now < *at));
        }
        let idle_at = self.last_active + self.max_idle;
        if now >= idle_at {
            self.close(None);
            return Ok(None);
        }
        Ok(Some(idle_at))
    }

    fn renew(&mut self, now: Instant) {
        let socket = std::mem::replace(&mut self.socket, Socket::Closed(None));
        if let (Socket::Open(mut transport), Some(session)) = (socket, self.session.take()) {
            self.last_active = now;
            self.socket = Socket::Renewing(Box::pin(async move {
                let session = session.renew(&mut transport).await?;
                Ok((transport, session))
            }));
        }
    }

    /// A broker reads a request only once it has answered the earlier ones, and hangs up if the
    /// session has ended by then. So nothing is sent behind a request that may outlast it.
    fn may_send(&self, now: Instant) -> bool {
        let is_covered = |session: &Session| {
            !session.is_due(now) && self.sent.iter().all(|sent| sent.deadline() < session.ends_at)
        };
        now >= self.throttled_until && self.session.as_ref().is_none_or(is_covered)
    }

    fn send_next(&mut self, now: Instant) {
        let Socket::Open(transport) = &mut self.socket else { return };
        let wanted = self.held.pop_front().filter(|held| !held.tag.is_abandoned());
        let Some(Held { request, limits, tag }) = wanted else { return };
        transport.tolerates_strays |= !limits.expects_response;
        let (api_name, version) = (request.api.name, request.version);
        let frame_start = transport.write_progress().queued;
        let correlation_id = transport.queue(request);
        let frame_end = transport.write_progress().queued;
        self.sent.push_back(Sent {
            api_name,
            version,
            correlation_id,
            limits,
            tag,
            sent_at: now,
            size: (frame_end - frame_start) as usize,
            answer_due: now + limits.wait,
            frame_end,
        });
        self.last_active = now;
    }

    /// Writes what the socket takes, and completes the requests that want no response.
    fn write(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<()> {
        while !self.held.is_empty() && self.may_send(now) {
            self.send_next(now);
        }
        let Socket::Open(transport) = &mut self.socket else { return Ok(()) };
        let written_before = transport.write_progress().written;
        _ = transport.poll_write(cx)?;
        let progress = transport.write_progress();
        if !transport.tolerates_strays {
            return Ok(());
        }
        for mut sent in std::mem::take(&mut self.sent) {
            if sent.limits.expects_response {
                self.sent.push_back(sent);
            } else if sent.frame_end <= progress.flushed {
                self.meter.written(sent.size);
                self.outcomes
                    .push_back((sent.tag, Ok(Frame { bytes: None, version: sent.version })));
            } else {
                // With no response to say so in, a broker enforces a quota by reading slowly. On a
                // new connection, later records would overtake those that it has yet to read.
                if progress.written > written_before {
                    sent.answer_due = now;
                }
                self.sent.push_back(sent);
            }
        }
        Ok(())
    }

    fn receive(&mut self, frame: Bytes, now: Instant) -> Result<()> {
        self.last_active = now;
        let size = size_of::<i32>() + frame.len();
        let (correlation_id, bytes) = split_header(frame)?;
        let is_due = self.sent.front().is_some_and(|sent| sent.correlation_id == correlation_id);
        if is_due && let Some(sent) = self.sent.pop_front() {
            self.meter.answered((sent.size, size), !sent.limits.wait.is_zero(), sent.sent_at, now);
            let Sent { tag, version, .. } = sent;
            self.outcomes.push_back((tag, Ok(Frame { bytes: Some(bytes), version })));
            return Ok(());
        }
        match &self.socket {
            Socket::Open(transport) if transport.tolerates_strays => Ok(()),
            _ => Err(unexpected_response(correlation_id)),
        }
    }

    /// Closes the socket, and fails all requests.
    pub(super) fn close(&mut self, failure: Option<Error>) {
        let written = match &self.socket {
            Socket::Open(transport) => transport.write_progress().written,
            Socket::Renewing(_) => 0,
            Socket::Closed(_) => return,
        };
        self.socket = Socket::Closed(failure.map(|error| error.context(&self.peer)));
        let error = self.closure();
        emit!(debug, %error, "connection ended");
        self.meter.closed();
        if matches!(self.socket, Socket::Closed(Some(_))) && self.outstanding() > 0 {
            self.meter.failed(&error, Instant::now());
        }
        for sent in self.sent.drain(..) {
            // A broker discards a frame that is cut short.
            let failure =
                Failure { error: error.clone(), maybe_received: sent.frame_end <= written };
            self.outcomes.push_back((sent.tag, Err(failure)));
        }
        for held in self.held.drain(..) {
            self.outcomes.push_back((held.tag, Err(error.clone().into())));
        }
    }

    /// What a request gets once the connection is closed.
    pub(super) fn closure(&self) -> Error {
        match &self.socket {
            Socket::Closed(Some(failure)) => failure.clone(),
            _ => Error::new(ErrorKind::Network, "the connection was closed").context(&self.peer),
        }
    }
}

/// For an owner that makes one request at a time.
impl Connection {
    /// If the future is dropped, so must the connection be.
    pub(crate) async fn call<R: Request>(
        &mut self,
        request: &R,
        limits: Limits,
    ) -> Result<R::Response, Failure> {
        self.send(request, limits, ());
        loop {
            match self.next_event().await {
                Event::Outcome((), outcome) => return self.decode::<R>(outcome),
                Event::Oversize(size) => self.admit(size),
                Event::Closed(_) => return Err(self.closure().into()),
            }
        }
    }

    /// Waits, between requests, until the broker hangs up or the connection has been idle for too long.
    pub(crate) async fn closed(&mut self) -> Error {
        self.admit(usize::MAX);
        while !matches!(self.next_event().await, Event::Closed(_)) {}
        self.closure()
    }
}
