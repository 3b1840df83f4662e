//! If work is waiting and has not advanced for a while, say so, with the cause, until it advances.
//!
//! A machine only [lists](Survey::note) what is waiting and how far each piece has got. The watchdog
//! keeps the time and gives the verdict, and asks for a cause afterwards. So a stall whose cause
//! nobody has thought of is still reported.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::deferred::log;
use super::lifecycle::Lifecycle;
use crate::health::{Cause, Health, Problem, Reason, Status, Work};

/// How often a stall that goes on is warned of again.
const REMINDER: Duration = Duration::from_secs(300);

const BLOCKED: &str = "its runtime has not run its tasks; move blocking work to spawn_blocking";

/// One piece of work that is waiting.
pub(crate) struct Waiting {
    work: Work,
    progress: Option<i64>,
    grace: Duration,
    excuse: Excuse,
    at_least: Status,
    /// What it may have waited as before, and when it began at the earliest.
    earlier: Option<(Work, Instant)>,
}

/// Why work that does not advance is no worse than degraded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Excuse {
    None,
    Until(Instant),
    /// It takes turns with other partitions, for as long as one of those advances.
    TakesTurns,
    Always,
}

impl Waiting {
    /// The work has advanced whenever `progress` has changed. `None` is no change.
    pub(crate) fn new(work: Work, progress: Option<i64>) -> Self {
        let (grace, excuse) = (Duration::ZERO, Excuse::None);
        Self { work, progress, grace, excuse, at_least: Status::Healthy, earlier: None }
    }

    /// For work that a setting tells to wait this long between its steps.
    pub(crate) fn paced(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// For work that began at `began` and may have been listed as part of `earlier`. A change of name
    /// is no advance.
    pub(crate) fn continuing(self, earlier: Work, began: Option<Instant>) -> Self {
        Self { earlier: began.map(|began| (earlier, began)), ..self }
    }

    pub(crate) fn excused(self, excuse: Excuse) -> Self {
        Self { excuse, ..self }
    }

    /// For work that is known to be in trouble, however short its wait.
    pub(crate) fn at_least(self, status: Status, applies: bool) -> Self {
        Self { at_least: if applies { status } else { self.at_least }, ..self }
    }
}

#[derive(Clone, Copy)]
struct Watched {
    progress: Option<i64>,
    since: Instant,
    /// When it last had an excuse. If it was waiting for its turn, that may take as long as any work.
    excused_at: Instant,
    /// Only an advance improves it.
    status: Status,
    /// The number of the last survey that listed it.
    listed_in: u64,
}

pub(super) struct ProgressWatchdog {
    owner: Arc<str>,
    /// `stall.timeout.ms`.
    limit: Duration,
    watched: HashMap<Work, Watched>,
    surveys: u64,
    surveyed_at: Instant,
    /// When any partition's reading last advanced.
    read_at: Instant,
    health: Health,
    /// The causes that have been warned of, and when the last warning was.
    warned: Option<(BTreeSet<Cause>, Instant)>,
}

/// One look at all of a machine's work.
pub(crate) struct Survey<'a> {
    watchdog: &'a mut ProgressWatchdog,
    problems: Vec<Problem>,
    keeps_unlisted: bool,
    now: Instant,
}

impl Survey<'_> {
    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    /// Whether work that failed at `time` still counts as waiting. The application may be about to
    /// try again, and a run of failures is a stall although nothing waits between them. One failure
    /// alone must not become one.
    pub(crate) fn is_recent(&self, time: Instant) -> bool {
        self.now < time + self.watchdog.limit / 2
    }

    /// For a rebalance. Work that is not listed this time keeps its verdict, and if it comes back as it
    /// was, it has not advanced.
    pub(crate) fn keep_unlisted(&mut self) {
        self.keeps_unlisted = true;
    }

    pub(crate) fn note(&mut self, waiting: Waiting, explain: impl FnOnce() -> Reason) {
        let (watchdog, now, progress) = (&mut *self.watchdog, self.now, waiting.progress);
        let limit = watchdog.limit;
        let fresh = Watched {
            progress,
            since: now,
            excused_at: now,
            status: Status::Healthy,
            listed_in: 0,
        };
        let earlier = waiting.earlier.as_ref();
        let since = earlier
            .and_then(|(work, began)| Some(watchdog.watched.get(work)?.since.max(*began)))
            .unwrap_or(now);
        let first = Watched { since, excused_at: since, ..fresh };
        let watched = watchdog.watched.entry(waiting.work.clone()).or_insert(first);
        if progress.is_some() && progress != watched.progress {
            *watched = fresh;
            if matches!(waiting.work, Work::Reading(_)) {
                watchdog.read_at = now;
            }
        }
        watched.listed_in = watchdog.surveys;
        let is_excused = match waiting.excuse {
            Excuse::None => now < watched.excused_at + limit,
            Excuse::Until(time) => now < time,
            Excuse::TakesTurns => now < watchdog.read_at + limit,
            Excuse::Always => true,
        };
        if waiting.excuse != Excuse::None {
            watched.excused_at = now;
        }
        let by_time = match (now - watched.since).saturating_sub(waiting.grace) {
            waited if waited >= limit && !is_excused => Status::Stuck,
            waited if waited >= limit / 3 => Status::Degraded,
            _ => Status::Healthy,
        };
        watched.status = watched.status.max(by_time);
        let status = watched.status.max(waiting.at_least);
        if status != Status::Healthy {
            let (owner, since) = (watchdog.owner.clone(), watched.since);
            let problem = Problem { status, owner, work: waiting.work, since, reason: explain() };
            self.problems.push(problem);
        }
    }
}

impl ProgressWatchdog {
    pub(super) fn new(lifecycle: &Lifecycle, now: Instant) -> Self {
        Self {
            owner: lifecycle.description().into(),
            limit: lifecycle.stall_timeout(),
            watched: HashMap::default(),
            surveys: 0,
            surveyed_at: now,
            read_at: now,
            health: Health::default(),
            warned: None,
        }
    }

    pub(super) fn next_survey(&self) -> Instant {
        self.surveyed_at + (self.limit / 10).min(Duration::from_secs(1))
    }

    pub(super) fn survey(&mut self, list: impl FnOnce(&mut Survey<'_>), now: Instant) {
        self.allow_for_lateness(now);
        (self.surveys, self.surveyed_at) = (self.surveys + 1, now);
        let mut survey =
            Survey { watchdog: self, problems: Vec::new(), keeps_unlisted: false, now };
        list(&mut survey);
        let Survey { mut problems, keeps_unlisted, .. } = survey;
        if keeps_unlisted {
            let is_away = |it: &&Problem| {
                let is_unlisted =
                    self.watched.get(&it.work).is_some_and(|it| it.listed_in < self.surveys);
                is_unlisted && matches!(it.work, Work::Reading(_))
            };
            problems.extend(self.health.problems().iter().filter(is_away).cloned());
        } else {
            let before = self.watched.len();
            self.watched.retain(|_, it| it.listed_in == self.surveys);
            // A partition that was read to its end has advanced too.
            self.read_at = if self.watched.len() < before { now } else { self.read_at };
        }
        if !problems.is_empty() || !self.health.is_healthy() {
            let earlier = std::mem::replace(&mut self.health, Health::new(problems));
            self.log_change(earlier.status(), now);
        }
    }

    /// If the runtime was blocked, no answer could be taken in, and brokers must not get the blame.
    fn allow_for_lateness(&mut self, now: Instant) {
        let lateness = now.saturating_duration_since(self.next_survey());
        if lateness < self.limit / 3 {
            return;
        }
        self.read_at += lateness;
        for watched in self.watched.values_mut().filter(|it| it.status == Status::Healthy) {
            watched.since += lateness;
        }
        self.watched.values_mut().for_each(|watched| watched.excused_at += lateness);
        if lateness >= self.limit {
            let (owner, cause, time) =
                (self.owner.clone(), Cause::BlockedRuntime.name(), lateness.as_secs());
            log!(warn, cause, "{owner} was stuck for {time}s: {BLOCKED}");
        }
    }

    /// One warning for each cause, and one line when nothing is stuck any more.
    fn log_change(&mut self, earlier: Status, now: Instant) {
        let problems = self.health.problems();
        let stuck = problems.iter().filter(|it| it.status == Status::Stuck);
        if self.health.is_stuck() {
            self.warned.take_if(|(_, at)| now >= *at + REMINDER);
            let (causes, _) = self.warned.get_or_insert_with(|| (BTreeSet::new(), now));
            for problem in stuck.clone().filter(|it| causes.insert(it.cause())).cloned() {
                let count = stuck.clone().filter(|it| it.cause() == problem.cause()).count();
                let cause = problem.cause().name();
                log!(warn, topic = problem.work.topic(), cause, count, "stuck: {problem}");
            }
        } else if self.warned.take().is_some() {
            let owner = self.owner.clone();
            log!(info, "{owner} is no longer stuck");
        } else if let (Status::Healthy, Some(problem)) = (earlier, problems.first().cloned()) {
            let cause = problem.cause().name();
            log!(info, topic = problem.work.topic(), cause, "degraded: {problem}");
        }
    }

    /// The last survey's verdict, and what no survey can see: that there are none any more.
    pub(super) fn health(&self, lifecycle: &Lifecycle, now: Instant) -> Health {
        let of_all = |status, since, reason| {
            let owner = self.owner.clone();
            Health::new(vec![Problem { status, owner, work: Work::All, since, reason }])
        };
        let stopped_at = lifecycle.stopped_at().unwrap_or(now);
        if let Some(error) = lifecycle.fatal() {
            return of_all(Status::Stuck, stopped_at, Reason::error(Cause::Ended, error));
        } else if lifecycle.has_ended() {
            return of_all(Status::Stuck, stopped_at, Reason::new(Cause::Ended, "it was closed"));
        }
        let status = match now.saturating_duration_since(self.surveyed_at) {
            silence if silence >= self.limit => Status::Stuck,
            silence if silence >= self.limit / 3 => Status::Degraded,
            _ => return self.health.clone(),
        };
        of_all(status, self.surveyed_at, Reason::new(Cause::BlockedRuntime, BLOCKED))
            .and(&self.health)
    }
}

#[cfg(test)]
mod tests {
    use super::Status::*;
    use super::*;
    use crate::types::TopicPartition;

    const SECOND: Duration = Duration::from_secs(1);

    /// The statuses of the first 100 seconds, each with the second in which it began.
    fn verdicts(mut list: impl FnMut(&mut Survey<'_>, u32)) -> Vec<(u32, Status)> {
        let (lifecycle, start) = (Lifecycle::new("it", &Default::default(), None), Instant::now());
        let mut watchdog = ProgressWatchdog::new(&lifecycle, start);
        let mut statuses = Vec::from_iter((0..100).map(|second| {
            watchdog.survey(|survey| list(survey, second), start + SECOND * second);
            (second, watchdog.health(&lifecycle, start + SECOND * second).status())
        }));
        statuses.dedup_by_key(|(_, status)| *status);
        statuses.split_off(1)
    }

    fn reading(partition: i32, progress: Option<i64>) -> Waiting {
        Waiting::new(Work::Reading(TopicPartition::new("t", partition)), progress)
    }

    fn why() -> Reason {
        Reason::new(Cause::NoAnswer, "")
    }

    #[test]
    fn work_is_degraded_and_then_stuck_until_it_advances_or_is_gone() {
        let found = verdicts(|survey, second| match second {
            ..35 => survey.note(reading(0, Some(1)), why),
            35..40 => survey.note(reading(0, None), why),
            40..90 => survey.note(reading(0, Some(2)).paced(SECOND * 5), why),
            _ => {}
        });
        let again = [(55, Degraded), (75, Stuck), (90, Healthy)];
        assert_eq!(found, [[(10, Degraded), (30, Stuck), (40, Healthy)], again].concat());
    }

    #[test]
    fn work_that_waits_its_turn_is_stuck_once_the_rest_is_and_no_excuse_undoes_that() {
        let found = verdicts(|survey, second| {
            let excuse = if second < 90 { Excuse::TakesTurns } else { Excuse::Always };
            survey.note(reading(0, Some(0)).excused(excuse), why);
            survey.note(reading(1, Some(second.min(50).into())).excused(excuse), why);
        });
        assert_eq!(found, [(10, Degraded), (80, Stuck)]);
    }

    #[test]
    fn work_that_comes_back_as_it_was_has_not_advanced() {
        let found = verdicts(|survey, second| match second {
            5..20 | 50..60 => survey.keep_unlisted(),
            _ => survey.note(reading(0, Some(7)), why),
        });
        assert_eq!(found, [(20, Degraded), (30, Stuck)]);
    }

    #[test]
    fn a_watchdog_that_is_not_run_is_not_healthy() {
        let (lifecycle, start) = (Lifecycle::new("it", &Default::default(), None), Instant::now());
        let watchdog = ProgressWatchdog::new(&lifecycle, start);
        let after = |seconds: u32| watchdog.health(&lifecycle, start + SECOND * seconds);
        assert_eq!([9, 10, 30].map(|it| after(it).status()), [Healthy, Degraded, Stuck]);
        assert_eq!(after(30).problems()[0].cause(), Cause::BlockedRuntime);
    }
}
