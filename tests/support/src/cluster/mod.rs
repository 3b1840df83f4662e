//! The cluster under test. Its requests use versions that every broker since Kafka 2.4 speaks.

mod connection;
mod embedded;
mod groups;
mod logs;
mod real;
mod rpc;
mod script;
mod share;
mod topics;
mod vendor;

use std::collections::BTreeSet;
use std::sync::Mutex;

use klamm::testing::TestCluster;
use tokio::sync::{RwLock, RwLockReadGuard};

pub use connection::Connection;
use embedded::Embedded;
pub use groups::GroupState;
pub use real::{Listener, OwnedKafka, RealKafka};
pub use topics::NewTopic;
use vendor::Vendor;

pub(crate) use script::Script;

const BROKERS_VARIABLE: &str = "KLAMM_TEST_BROKERS";

/// Shared by ordinary tests, and held alone by a test that breaks brokers.
static CLUSTER_LOCK: RwLock<()> = RwLock::const_new(());

/// A cluster of three brokers, with ids 1 to 3.
///
/// Keep it until the test ends: dropping it deletes the topics it made, unless the test failed.
/// Take only one per test, since a second can deadlock with a test that wants the cluster alone.
#[derive(Debug)]
pub struct Kafka {
    bootstrap: String,
    /// The bootstrap addresses, and those that brokers have moved to.
    seeds: Mutex<Vec<String>>,
    created_topics: Mutex<BTreeSet<String>>,
    lease: Option<RwLockReadGuard<'static, ()>>,
    embedded: Option<Embedded>,
}

impl Kafka {
    /// The cluster for a test that any Kafka will do for: the one in `KLAMM_TEST_BROKERS`, or else
    /// an embedded cluster of the test's own.
    pub async fn get() -> Self {
        if std::env::var_os(BROKERS_VARIABLE).is_some() {
            vendor::note_test();
            return Self::shared(configured_brokers()).await;
        }
        Self::embedded_with(&[]).await
    }

    /// An embedded cluster with these broker settings, whatever `KLAMM_TEST_BROKERS` says.
    pub async fn embedded_with(settings: crate::Settings<'_>) -> Self {
        let embedded = Embedded::start(settings).await;
        let mut kafka = Self::at(embedded.cluster.bootstrap_servers().to_owned());
        kafka.embedded = Some(embedded);
        kafka
    }

    /// The comma-separated bootstrap list.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// The controls that stand in for the requests which the embedded cluster does not serve.
    fn embedded(&self) -> Option<&TestCluster> {
        self.embedded.as_ref().map(|embedded| &embedded.cluster)
    }

    async fn shared(bootstrap: String) -> Self {
        let mut kafka = Self::at(bootstrap);
        kafka.lease = Some(CLUSTER_LOCK.read().await);
        kafka
    }

    fn at(bootstrap: String) -> Self {
        Self {
            seeds: Mutex::new(bootstrap.split(',').map(str::to_owned).collect()),
            bootstrap,
            created_topics: Mutex::default(),
            lease: None,
            embedded: None,
        }
    }
}

impl Drop for Kafka {
    /// Leftover partitions would slow down every later restart of a broker.
    fn drop(&mut self) {
        let topics = Vec::from_iter(std::mem::take(self.created_topics.get_mut().unwrap()));
        if self.lease.is_some() && !topics.is_empty() && !std::thread::panicking() {
            let kafka = Self::at(self.bootstrap.clone());
            on_own_thread(async move { kafka.request_deletion(&topics).await });
        }
    }
}

fn configured_brokers() -> String {
    required_variable(BROKERS_VARIABLE)
}

fn required_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| {
        panic!("this test needs Kafka, but {name} is not set: run scripts/test, or see scripts/kafka --help")
    })
}

/// Lets a destructor do async work, which the test's own runtime may not live to finish.
fn on_own_thread<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> std::thread::JoinHandle<T> {
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(work)
    })
}
