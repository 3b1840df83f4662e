//! The rules for a consumer.

use std::time::Duration;

use super::{Finding, FindingKind, SHORTEST_PERIOD, stuck, throttling};
use crate::health::{Cause, Problem};
use crate::metrics::ConsumerMetrics;
use crate::metrics::figure::per_second;
use crate::util::KIB;

impl ConsumerMetrics {
    /// What limited the consumer in this period, the most pressing first. It is empty for a healthy
    /// one, and for a period of under a second.
    pub fn advice(&self) -> Vec<Finding> {
        if self.elapsed < SHORTEST_PERIOD {
            return Vec::new();
        }
        let findings = [
            stuck(&self.health, is_hang),
            throttling(self.throttled, self.elapsed, "consumer_byte_rate"),
            self.idle_member(),
            self.hung_handler()
                .or_else(|| self.slow_handlers())
                .or_else(|| self.slow_handler())
                .or_else(|| self.capped_fetches())
                .or_else(|| self.eager_fetches()),
        ];
        findings.into_iter().flatten().collect()
    }

    /// Whether over a second of records is waiting, at the present rate.
    fn is_behind(&self) -> bool {
        self.total_lag() as f64 > self.records_per_second()
    }

    fn idle_member(&self) -> Option<Finding> {
        // A new member rightly has nothing until the others have given some up.
        const SETTLED: Duration = Duration::from_secs(30);
        if self.setup.unassigned_for < SETTLED {
            return None;
        }
        FindingKind::IdleMember.with(format!(
            "This member has had no partition for {:.0?}: its group has more members than the {} \
             partitions of its topics, or its partition.assignment.strategy spreads them unevenly. \
             It is only a standby. To go faster, add partitions or use Consumer::concurrently.",
            self.setup.unassigned_for, self.setup.subscribed_partitions
        ))
    }

    fn hung_handler(&self) -> Option<Finding> {
        let problem = self.health.problems().iter().find(|it| is_hang(it))?;
        FindingKind::HungHandler.with(format!(
            "A handler seems to hang, with {} offsets unfinished: {problem}. More members or more \
             concurrency will not help: find what it waits for, and give that a timeout.",
            self.total_unfinished()
        ))
    }

    fn slow_handlers(&self) -> Option<Finding> {
        let handlers = self.handlers.filter(|it| it.finished > 0)?;
        let rate = per_second(handlers.finished, self.elapsed);
        if handlers.waiting == 0 || self.total_unfinished() as f64 <= rate {
            return None;
        }
        let remedy = match handlers.running * 10 >= handlers.limit * 9 {
            true => "Raise the limit of Consumer::concurrently, or add members",
            false => {
                "The others wait for records of the same key: spread the keys, or relax the order"
            }
        };
        FindingKind::SlowHandler.with(format!(
            "{} of {} handlers are running, finish {rate:.0} records a second, and are {} behind. \
             {remedy}.",
            handlers.running,
            handlers.limit,
            self.total_unfinished()
        ))
    }

    fn slow_handler(&self) -> Option<Finding> {
        let share = self.handling.div_duration_f64(self.elapsed);
        if share < 0.9 || self.records == 0 || self.buffered_bytes == 0 || !self.is_behind() {
            return None;
        }
        FindingKind::SlowHandler.with(format!(
            "The application works {:.0}% of the time, handles {:.0} records a second, and is {} \
             behind. No fetch setting will help: use Consumer::concurrently, or add members. If one \
             turn nears max.poll.interval.ms, lower max.poll.records.",
            share * 100.0,
            self.records_per_second(),
            self.total_lag()
        ))
    }

    fn capped_fetches(&self) -> Option<Finding> {
        let (size, (limit, setting)) = (self.mean_fetch_bytes()?, self.setup.fetch_limit);
        let is_small = limit < 64 * KIB && size < (64 * KIB) as f64;
        if !is_small || self.fetches < 20 || !self.is_behind() {
            return None;
        }
        FindingKind::TinyFetches.with(format!(
            "Fetches bring {size:.0} bytes on average although the consumer is {} behind. Raise \
             {setting} from {limit}, or leave it unset.",
            self.total_lag()
        ))
    }

    fn eager_fetches(&self) -> Option<Finding> {
        let (size, rate) = (self.mean_fetch_bytes()?, per_second(self.fetches, self.elapsed));
        if self.setup.has_chosen_min_bytes || rate < 2000.0 || size >= KIB as f64 {
            return None;
        }
        FindingKind::TinyFetches.with(format!(
            "{rate:.0} fetches a second bring {size:.0} bytes each, which costs CPU here and on \
             the brokers. If records can wait 20 ms, set fetch.min.bytes=16384 and \
             fetch.max.wait.ms=20. If they cannot, set fetch.min.bytes=1 to say so."
        ))
    }
}

fn is_hang(problem: &Problem) -> bool {
    matches!(problem.cause(), Cause::UnfinishedRecord | Cause::NotReceiving)
}
