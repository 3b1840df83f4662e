//! Each scenario runs on both crates, on real Kafka, and tells what it saw. The accounts must be equal.
#![allow(clippy::duplicate_mod, reason = "one source is built on both crates")]

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::scope;

#[path = "."]
mod ours {
    use klamm_rdkafka as rdkafka;
    pub mod consuming;
    pub mod producing;
    pub mod tools;
}

#[path = "."]
mod theirs {
    use ::rdkafka;
    pub mod consuming;
    pub mod producing;
    pub mod tools;
}

/// Whoever kills a broker has the cluster to itself.
static CLUSTER: RwLock<()> = RwLock::new(());

macro_rules! twins {
    ($($name:ident: $access:ident $module:ident::$scenario:ident($($argument:expr),*);)*) => {$(
        #[test]
        fn $name() {
            let _access = CLUSTER.$access().unwrap_or_else(|it| it.into_inner());
            let control: Vec<String> = theirs::$module::$scenario($($argument),*);
            let seen = ours::$module::$scenario($($argument),*);
            println!("rdkafka: {control:#?}\nklamm-rdkafka: {seen:#?}");
            assert!(!control.is_empty() && seen == control);
        }
    )*};
}

const EAGER: (&str, &str) = ("partition.assignment.strategy", "range");
const COOPERATIVE: (&str, &str) = ("partition.assignment.strategy", "cooperative-sticky");
const KIP_848: (&str, &str) = ("group.protocol", "consumer");

twins! {
    keys_go_to_the_same_partitions: read producing::partitions();
    deliveries_are_reported_in_order: read producing::order();
    sends_fail_alike: read producing::failures();
    transactions_end_alike: read producing::transactions();
    logins_work_and_fail_alike: read producing::logins();
    offsets_are_stored_and_committed_alike: read consuming::offsets();
    eager_rebalances_call_back_alike: read consuming::rebalances(EAGER);
    cooperative_rebalances_call_back_alike: read consuming::rebalances(COOPERATIVE);
    kip_848_rebalances_call_back_alike: read consuming::rebalances(KIP_848);
    a_member_that_stops_polling_loses_its_partitions: read consuming::lapse();
    a_missing_topic_is_an_error: read consuming::missing_topic();
    statistics_have_the_same_offsets: read consuming::statistics();
    a_killed_broker_costs_no_record: write consuming::through_a_kill();
}

/// Three members of one crate are replaced in turn by the other's, while records are written.
#[test]
fn a_rolling_swap_loses_nothing() {
    let _access = CLUSTER.read().unwrap_or_else(|it| it.into_inner());
    for protocol in [EAGER, COOPERATIVE, KIP_848] {
        let (topic, seen) = (&theirs::tools::topic(6), &Mutex::new(Vec::new()));
        let stops: &[_; 6] = &Default::default();
        let mut written = 0;
        let mut write_and_await = || {
            theirs::tools::write(topic, written..written + 300, 6);
            written += 300;
            let has_all =
                || BTreeSet::from_iter(seen.lock().unwrap().iter().copied()).len() == written;
            theirs::tools::until("every record", has_all);
        };
        scope(|scope| {
            let _stop_all = StopAll(stops);
            let start = |index: usize| {
                let run =
                    if index < 3 { theirs::consuming::member } else { ours::consuming::member };
                scope.spawn(move || run(topic, protocol, seen, &stops[index]))
            };
            for (index, old) in [0, 1, 2].map(start).into_iter().enumerate() {
                start(index + 3);
                write_and_await();
                stops[index].store(true, SeqCst);
                write_and_await();
                old.join().unwrap();
            }
            write_and_await();
        });
        println!("{protocol:?}: {written} written, {} read", seen.lock().unwrap().len());
        assert_eq!(theirs::tools::committed(topic, 6), [written as i64 / 6; 6]);
    }
}

struct StopAll<'a>(&'a [AtomicBool]);

impl Drop for StopAll<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|it| it.store(true, SeqCst));
    }
}
