//! The task that fetches from one broker. It owns the connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::time::Instant;

use super::budget::Charge;
use super::fetch::Fetch;
use super::index::{FetchNeed, Source};
use super::session::Session;
use super::spare::Spare;
use super::state::{Shared, State};
use crate::batch::first_batch_size;
use crate::cluster::Link;
use crate::config::IsolationLevel;
use crate::engine::Due;
use crate::error::{Error, Result};
use crate::group::GroupMachine;
use crate::metrics::ConsumerMetrics;
use crate::net::{Connection, Destination, Event, Gauge, Limits};
use crate::types::NodeId;
use crate::util::{KIB, MIB, from_millis, millis};
use crate::wire::Segments;
use crate::wire::messages::{FetchRequest, FetchResponse};

/// A partition that becomes ready must wait for the fetch in flight. If one is expected to, that
/// fetch waits no longer than this, unless the user has chosen the wait.
const SHORT_WAIT: Duration = Duration::from_millis(100);

/// A fetch that could keep such a partition waiting for longer than this is given up for it.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// The wait of a fetch that cannot be given up for a seek.
const BRIEF_WAIT: Duration = Duration::from_millis(20);

/// A fetch that has taken this long is not just about to be answered.
const SURELY_HELD: Duration = Duration::from_millis(5);

/// For how long leaders are read from after a follower could not be reached. A leader that can
/// reach it would otherwise send the consumer straight back, for ever.
const WITHOUT_FOLLOWERS: Duration = Duration::from_secs(30);

/// Kafka 2.4 ignores the leader epochs of a fetch session, so a deposed leader would go on serving
/// it, even across a truncation. This is the first version of Fetch that rules such a broker out.
const SESSIONS_FROM: i16 = 12;

/// A broker cuts a partition's last batch short, and that part is downloaded in vain. With room for
/// this many batches, it is a sixteenth on average.
const BATCHES_PER_FETCH: usize = 8;

/// From a broker that is nearby. Larger responses are out of the caches by the time that
/// they are read, and cost half as much CPU again. With its headers, it fills a buffer of 2 MiB.
const USUAL_FETCH: usize = 2 * MIB - 32 * KIB;

/// A broker looks at every partition for each fetch, which takes it as long as sending 10 KB.
const WORTH_A_PARTITION: usize = 128 * KIB;

pub(super) struct Fetcher<'a> {
    shared: &'a Shared,
    node: NodeId,
    link: Link,
    spare: Spare,
    session: Session,
    gauge: Gauge,
    last_response: Contents,
    /// Whether the application has last read a backlog's response within a round trip.
    is_read_at_once: bool,
    /// The number of the latest drain, and when it was first seen.
    drain: Option<(u64, Instant)>,
}

/// How much a fetch asks for.
#[derive(Clone, Copy)]
struct Allowance {
    in_all: usize,
    per_partition: usize,
    /// What to expect, with a margin.
    batch_size: usize,
    /// `fetch.min.bytes`. With room for less, the broker would wait in vain.
    least: usize,
}

impl Allowance {
    /// Where `room` holds only a few batches, that for a whole number of them.
    fn fit(&self, room: usize) -> usize {
        match room.checked_div(self.batch_size) {
            Some(batches @ 1..BATCHES_PER_FETCH) => {
                (batches * self.batch_size).max(self.least.min(room))
            }
            _ => room,
        }
    }
}

/// How the broker's partitions stood when a fetch became due.
struct Demand {
    partitions: usize,
    /// How many brokers share the budget.
    sources: usize,
    is_follower: bool,
    is_idle: bool,
}

fn is_at(state: &State, node: NodeId, holds: fn(&Source) -> bool) -> bool {
    state.assignment().index().source(node).is_some_and(holds)
}

/// Only a session or a quota lets a broker say nothing of the partitions that it was asked for.
fn check_response(request: &FetchRequest, response: &FetchResponse) -> Result<()> {
    response.error_code.check()?;
    let is_full = request.session_epoch <= 0 && !request.topics.is_empty();
    if !is_full || !response.responses.is_empty() || response.throttle_time_ms > 0 {
        return Ok(());
    }
    let error = Error::left_out();
    Err(match request.max_wait_ms {
        0 => error.hint("this broker may need a fetch.max.wait.ms above 0"),
        _ => error,
    })
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(shared: &'a Shared, node: NodeId) -> Self {
        let link = shared.cluster.link(&shared.settings.common, shared.pool.clone());
        let gauge = Gauge::new(*shared.settings.common.request_timeout, 1);
        let (session, last_response) = Default::default();
        Self {
            shared,
            node,
            link,
            spare: Spare::default(),
            session,
            gauge,
            last_response,
            is_read_at_once: false,
            drain: None,
        }
    }

    pub(super) async fn run(mut self) {
        let (node, mut connection) = (self.node, None::<Connection>);
        let mut is_wanted =
            self.shared.waiter(move |state| Due::now_if(is_at(state, node, Source::is_wanted)));
        loop {
            let peer = connection.as_ref().map(|it| it.peer().clone());
            let survey = |state: &mut State, _| {
                let (index, metadata) = (state.assignment().index(), state.metadata());
                let partitions = index.source(node).map_or(0, Source::wanted);
                let is_follower = is_at(state, node, Source::is_follower);
                let must_connect =
                    peer.as_ref().is_none_or(|it| metadata.has_moved(it.destination()));
                let (sources, is_idle) =
                    (index.source_count(), is_at(state, node, Source::is_idle));
                let demand = Demand { partitions, sources, is_follower, is_idle };
                (demand, must_connect.then(|| metadata.destination(node)))
            };
            let due = tokio::select! {
                biased;
                Some(_) = OptionFuture::from(connection.as_mut().map(Connection::closed)) => None,
                due = is_wanted.when_due(survey) => Some(due),
            };
            let outcome = match (&due, connection.take()) {
                (None, _) | (Some((_, None)), None) => continue,
                (Some((demand, None)), Some(open)) => self.fetch(open, demand).await,
                (Some((_, Some(destination))), _) => {
                    self.connect(destination.clone()).await.map(Some)
                }
            };
            connection = outcome.unwrap_or_else(|error| {
                self.fail(&error, due.is_some_and(|(demand, _)| demand.is_follower));
                None
            });
        }
    }

    async fn connect(&mut self, destination: Result<Destination>) -> Result<Connection> {
        self.session.restart();
        let connection = self.link.connect(&destination?).await?;
        self.gauge.reset(connection.peer().round_trip());
        Ok(connection)
    }

    /// Backs off all partitions that want this broker.
    fn fail(&mut self, error: &Error, was_follower: bool) {
        let (mut state, now) = (self.shared.lock(), Instant::now());
        let (assignment, env) = state.assignment_mut();
        if was_follower {
            env.avoids_followers_until = Some(now + WITHOUT_FOLLOWERS);
        }
        assignment.change_each(|partition| {
            if partition.source() == Some(self.node)
                && matches!(partition.needs().fetch, FetchNeed::Now(_))
            {
                partition.fail(error.clone(), env, now);
            }
        });
    }

    /// Makes one fetch, and returns the connection if it is fit for another.
    async fn fetch(
        &mut self,
        mut connection: Connection,
        demand: &Demand,
    ) -> Result<Option<Connection>> {
        let shared = self.shared;
        let (allowance, room) = self.plan(demand);
        let reserved = shared.budget.try_reserve(room);
        let is_prompt = reserved.is_some();
        let charge = match reserved {
            Some(charge) => charge,
            None => tokio::select! {
                biased;
                _ = connection.closed() => return Ok(None),
                charge = wait_for_room(shared, room) => charge,
            },
        };
        let can_give_up = self.spare.begin_fetch(Instant::now());
        let Some((request, limits)) = self.request(&connection, allowance, can_give_up)? else {
            return Ok(Some(connection));
        };
        // A broker does not count the headers, which are not worth a wait.
        let admitted = room + room / 64 + demand.partitions * Contents::LARGEST_HEADER;
        let sent_at = Instant::now();
        // A distant broker's response is to announce itself with its first bytes.
        connection.admit(if self.gauge.is_nearby() { admitted } else { 0 });
        connection.send(&request, limits, ());
        // Another connection may have to be dialled, and log in.
        let detour = SURELY_HELD + connection.peer().round_trip() * 8;
        let is_long_poll = can_give_up && demand.is_idle && limits.wait > detour;
        let mut event = tokio::select! {
            biased;
            event = connection.next_event() => event,
            () = self.seek_is_waiting(sent_at), if is_long_poll => {
                self.session.restart();
                return Ok(self.spare.swap(connection));
            }
            // The request would block the connection.
            () = self.other_work_is_waiting(), if limits.wait > LONGEST_DELAY => return Ok(None),
        };
        if matches!(event, Event::Oversize(_)) {
            self.is_read_at_once = is_prompt && self.has_drained_a_backlog(demand);
            connection.admit(admitted);
            event = connection.next_event().await;
        }
        let (response, charge) = receive(shared, &mut connection, event, charge).await?;
        if !self.session.answered(&response) {
            return Ok(Some(connection));
        }
        if let Err(error) = check_response(&request, &response) {
            self.fail(&error.context(connection.peer()), demand.is_follower);
            return Ok(Some(connection));
        }
        self.take_in(response, charge, sent_at);
        Ok(Some(connection))
    }

    fn take_in(&mut self, response: FetchResponse, mut charge: Charge, sent_at: Instant) {
        let now = Instant::now();
        self.last_response = Contents::of(&response);
        self.gauge.note(self.last_response.records, sent_at, now);
        charge.shrink_to(self.last_response.records + self.last_response.headers);
        let hints = {
            let mut state = self.shared.lock();
            let (assignment, env) = state.assignment_mut();
            env.metrics.throttled += from_millis(response.throttle_time_ms);
            // A fetch that is throttled is answered at once, and says nothing.
            if response.throttle_time_ms == 0 {
                env.ends.note_fetch(self.node, now);
            }
            self.last_response.add_to(&mut env.metrics, now - sent_at);
            Fetch { node: self.node, session: &self.session, charge: Arc::new(charge), now }
                .apply(response, assignment, env)
        };
        self.shared.cluster.apply_hints(&hints);
    }

    fn has_drained_a_backlog(&self, demand: &Demand) -> bool {
        self.last_response.records > self.shared.budget.share(demand.sources) / 2
            && !self.shared.peek().assignment().index().has_ready()
    }

    /// What to ask for, and how much room to reserve beforehand.
    fn plan(&self, demand: &Demand) -> (Allowance, usize) {
        let budget = &self.shared.budget;
        let share = budget.share(demand.sources);
        let whole = budget.whole_share(demand.sources).min(self.gauge.useful_size());
        let usual = self.allowance(demand.partitions, share);
        if !self.is_read_at_once || self.gauge.is_nearby() || whole <= share {
            return (usual, usual.in_all);
        }
        // The round trip is the limit, and in that time the application will have freed the rest.
        (self.allowance(demand.partitions, whole), usual.in_all / 16)
    }

    fn allowance(&self, partitions: usize, share: usize) -> Allowance {
        let settings = &self.shared.settings.consumer;
        // The other half is for the partitions' headers, which a broker does not count.
        let receivable = *self.shared.settings.connection.max_response_bytes / 2;
        let most =
            share.min(receivable).max(*settings.fetch_min_bytes).min(*settings.fetch_max_bytes);
        let batch_size = self.last_response.batch_size + self.last_response.batch_size / 32;
        let mut per_partition = *settings.max_partition_fetch_bytes;
        let mut in_all = partitions.saturating_mul(per_partition);
        if settings.max_partition_fetch_bytes.given().is_none() {
            let enough = if self.gauge.is_nearby() {
                USUAL_FETCH.max(partitions * WORTH_A_PARTITION).min(most)
            } else {
                most
            };
            let useful = self.gauge.useful_size().min(enough);
            per_partition = per_partition.max(useful / self.last_response.partitions.max(1));
            in_all = partitions.saturating_mul(per_partition).min(enough);
            // For this, partitions take turns, and the response grows no larger than one's part.
            let batches = batch_size.saturating_mul(BATCHES_PER_FETCH);
            per_partition = per_partition.max(batches.min(most));
        }
        let in_all = in_all.max(per_partition).max(*settings.fetch_min_bytes).min(most);
        Allowance { in_all, per_partition, batch_size, least: *settings.fetch_min_bytes }
    }

    /// `None` if meanwhile there is nothing to fetch on this connection.
    fn request(
        &mut self,
        connection: &Connection,
        allowance: Allowance,
        can_give_up: bool,
    ) -> Result<Option<(FetchRequest, Limits)>> {
        let (common, settings) = (&self.shared.settings.common, &self.shared.settings.consumer);
        let has_sessions = connection.peer().version_of::<FetchRequest>(i16::MAX)? >= SESSIONS_FROM;
        let mut state = self.shared.lock();
        if !is_at(&state, self.node, Source::is_wanted)
            || state.metadata().has_moved(connection.peer().destination())
        {
            return Ok(None);
        }
        let lacks_a_log_end = is_at(&state, self.node, Source::lacks_a_log_end);
        if lacks_a_log_end {
            self.session.restart();
        }
        // Without a log's end, nothing tells a fetch that is held from one that is being answered.
        let is_brief = !can_give_up || (lacks_a_log_end && *settings.fetch_min_bytes <= 1);
        let wait = self.max_wait(&state).min(if is_brief { BRIEF_WAIT } else { Duration::MAX });
        let (assignment, env) = state.assignment_mut();
        // Without the rack, a leader serves the records itself.
        let hides_rack = env.avoids_followers_until.is_some_and(|until| Instant::now() < until);
        let changes = assignment.take_changes(self.node);
        drop(state);
        let mut request = FetchRequest {
            max_wait_ms: millis(wait),
            min_bytes: *settings.fetch_min_bytes as i32,
            max_bytes: allowance.fit(allowance.in_all) as i32,
            isolation_level: (*settings.isolation_level == IsolationLevel::ReadCommitted).into(),
            rack_id: if hides_rack { String::new() } else { common.client_rack.to_string() },
            ..Default::default()
        };
        let max_version = self.session.prepare(&mut request, changes, |credit| {
            allowance.fit(credit.min(allowance.per_partition))
        });
        if !has_sessions {
            request.session_epoch = -1;
        }
        Ok(Some((request, Limits { wait, max_version, ..(*common.request_timeout).into() })))
    }

    /// For how long the broker may hold the next fetch, which blocks the connection meanwhile.
    fn max_wait(&mut self, state: &State) -> Duration {
        let setting = &self.shared.settings.consumer.fetch_max_wait;
        let is_hurried = is_at(state, self.node, Source::expects_more) && setting.given().is_none();
        let wait = if is_hurried { SHORT_WAIT } else { **setting };
        let source = state.assignment().index().source(self.node);
        let Some(latest) = source.and_then(Source::latest_drain) else { return wait };
        // A queue wants more while it still has about as much as it has drained. So a poll of idle
        // partitions that is half as long as that has taken never lets a busy one run dry.
        self.drain.take_if(|(number, _)| *number != latest);
        let (_, since) = self.drain.get_or_insert_with(|| (latest, Instant::now()));
        wait.min(since.elapsed() / 2 + Duration::from_millis(1))
    }

    /// Returns once the application waits for a partition that the fetch in flight does not serve.
    async fn seek_is_waiting(&self, sent_at: Instant) {
        let node = self.node;
        self.shared
            .wait_for(move |state| is_at(state, node, Source::has_urgent_wants).then_some(()))
            .await;
        tokio::time::sleep_until(sent_at + SURELY_HELD).await;
    }

    /// Returns once a partition that the fetch in flight does not serve has waited long enough.
    async fn other_work_is_waiting(&self) {
        let node = self.node;
        self.shared
            .wait_for(move |state| is_at(state, node, Source::has_new_wants).then_some(()))
            .await;
        tokio::time::sleep(LONGEST_DELAY).await;
    }
}

/// The response, and the room for it. One batch always comes whole, however little was asked for. Such
/// a response stays in the socket until there is room for all of it.
async fn receive(
    shared: &Shared,
    connection: &mut Connection,
    mut event: Event<()>,
    mut charge: Charge,
) -> Result<(FetchResponse, Charge)> {
    loop {
        match event {
            Event::Outcome((), outcome) => {
                return Ok((connection.decode::<FetchRequest>(outcome)?, charge));
            }
            Event::Oversize(size) => {
                // Two fetchers that each kept their part could wait for each other.
                drop(charge);
                charge = wait_for_room(shared, size).await;
                connection.admit(size);
                event = connection.next_event().await;
            }
            Event::Closed(_) => return Err(connection.closed().await),
        }
    }
}

async fn wait_for_room(shared: &Shared, bytes: usize) -> Charge {
    let mut reserved = pin!(shared.budget.reserve(bytes));
    let mut can_make_room =
        shared.waiter(|state| Due::now_if(!state.assignment().index().in_the_way().is_empty()));
    loop {
        tokio::select! {
            biased;
            charge = &mut reserved => return charge,
            () = can_make_room.when_due(|state, _| state.assignment_mut().0.make_room(&shared.pool)) => {}
        }
    }
}

/// Frees the broker's slot for the session, which it would otherwise keep until it needs it.
impl Drop for Fetcher<'_> {
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(1);
        let cluster = self.shared.cluster.clone();
        let Some((request, broker)) =
            self.session.farewell().zip(cluster.snapshot().destination(self.node).ok())
        else {
            return;
        };
        let farewell = async move {
            cluster.general(&broker).await.ok()?.call(&request, PATIENCE * 30).await.ok()
        };
        self.shared
            .cluster
            .runtime()
            .spawn(async move { tokio::time::timeout(PATIENCE, farewell).await.is_ok() });
    }
}

/// What a response held.
#[derive(Default)]
struct Contents {
    /// The size of its records.
    records: usize,
    /// Roughly that of the rest of its frame.
    headers: usize,
    /// How many partitions had records.
    partitions: usize,
    /// The largest of their first batches.
    batch_size: usize,
}

impl Contents {
    /// Of a partition that has its topic's name to itself.
    const LARGEST_HEADER: usize = 320;

    fn of(response: &FetchResponse) -> Self {
        const PARTITION_HEADER: usize = 40;
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        // What was read from a frame is one piece, or none if it is empty.
        let records = partitions.clone().flat_map(|it| &it.records).flat_map(Segments::iter);
        Self {
            records: records.clone().map(|it| it.len()).sum(),
            headers: partitions.count() * PARTITION_HEADER,
            partitions: records.clone().count(),
            batch_size: records.filter_map(|it| first_batch_size(it)).max().unwrap_or(0),
        }
    }

    fn add_to(&self, metrics: &mut ConsumerMetrics, latency: Duration) {
        if self.records == 0 {
            metrics.empty_fetches += 1;
        } else {
            metrics.fetches += 1;
            metrics.bytes += self.records as u64;
            metrics.fetch_latency.add(latency);
        }
    }
}
