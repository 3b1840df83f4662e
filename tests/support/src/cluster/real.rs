//! Clusters that `scripts/kafka` runs.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use tokio::sync::{Mutex, RwLockWriteGuard};

use super::rpc::Scope;
use super::{CLUSTER_LOCK, Kafka, Script, configured_brokers, on_own_thread, required_variable};
use crate::{Java, Kcat, Settings, unique};

/// Held from picking a free port until it is bound, so that no two tests pick the same.
static PORT_LOCK: Mutex<()> = Mutex::const_new(());

/// The listeners of a secure cluster, by their distance from the plaintext port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Ssl = 10,
    MutualTls = 20,
    SaslPlaintext = 30,
    SaslSsl = 40,
}

/// Apache Kafka itself, with other clients to check against. Dereferences to [`Kafka`].
#[derive(Debug)]
pub struct RealKafka {
    kafka: Kafka,
    dir: PathBuf,
}

impl RealKafka {
    /// The three-broker cluster, beside other tests.
    pub async fn shared() -> Self {
        Self { kafka: Kafka::shared(configured_brokers()).await, dir: configured_dir() }
    }

    /// The three-broker cluster, while no other test uses it. It is healed on drop.
    pub async fn exclusive() -> OwnedKafka {
        let real = Self { kafka: Kafka::at(configured_brokers()), dir: configured_dir() };
        OwnedKafka { real, tenure: Tenure::Exclusive { _lock: CLUSTER_LOCK.write().await } }
    }

    /// Starts a one-broker cluster with these broker settings, which takes ten seconds or so.
    /// It has the same listeners as the shared one, and is removed on drop.
    pub async fn private(settings: Settings<'_>) -> OwnedKafka {
        Self::private_formatted(&std::env::var("KAFKA_FORMAT").unwrap_or_default(), settings).await
    }

    /// The same with arguments for formatting, such as `--feature transaction.version=1`.
    pub async fn private_formatted(format: &str, settings: Settings<'_>) -> OwnedKafka {
        Self::private_with(&[("KAFKA_FORMAT", format)], settings).await
    }

    /// The same with a class on the brokers' class path, which is compiled from `source` into `classes`.
    pub async fn private_with_plugin(
        source: &Path,
        classes: &Path,
        settings: Settings<'_>,
    ) -> OwnedKafka {
        let jars = Script::new(&["classpath"]).run().await;
        let mut javac = std::process::Command::new("javac");
        javac
            .args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &jars, "-d"])
            .args([classes, source]);
        let output = tokio::task::spawn_blocking(move || javac.output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self::private_with(&[("KAFKA_PLUGINS", &classes.to_string_lossy())], settings).await
    }

    /// The same with any of the variables that `scripts/kafka --help` lists.
    pub async fn private_with(variables: Settings<'_>, settings: Settings<'_>) -> OwnedKafka {
        let dir = configured_dir().join(unique("private"));
        let settings: Vec<_> =
            settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let _picking = PORT_LOCK.lock().await;
        let port = Script::new(&["free-port"]).run().await;
        // Made first, so that its destructor also ends a cluster that only half started.
        let kafka = Kafka::at(format!("127.0.0.1:{port}"));
        let owned = OwnedKafka { real: Self { kafka, dir }, tenure: Tenure::Private };
        let script = Script::on(&owned.dir, &["start", "1"]);
        (variables.iter().fold(script, |script, (name, value)| script.variable(name, value)))
            .variable("KAFKA_PORT", &port)
            .variable("KAFKA_VERSION", &Script::on(&configured_dir(), &["version"]).run().await)
            .variable("KAFKA_SECURE", "1")
            .variable("KAFKA_SETTINGS", &settings.join(";"))
            .run()
            .await;
        owned
    }

    pub fn java(&self) -> Java {
        Java::new(self.bootstrap())
    }

    pub fn kcat(&self) -> Kcat {
        Kcat::new(self.bootstrap())
    }

    /// The folder with the logs and the certificates that `scripts/kafka --help` lists.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The bootstrap list of another listener.
    pub fn bootstrap_for(&self, listener: Listener) -> String {
        let addresses = self.bootstrap().split(',').map(|address| {
            let (host, port) = address.rsplit_once(':').expect("host:port");
            format!("{host}:{}", port.parse::<u16>().expect("a port") + listener as u16)
        });
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Runs one of Kafka's tools, such as `&["acls", "--list"]`, and returns its output.
    /// Each run starts a JVM, which costs seconds.
    pub async fn tool(&self, arguments: &[&str]) -> String {
        Script::on(&self.dir, &[&["tool"], arguments].concat()).run().await
    }
}

impl Deref for RealKafka {
    type Target = Kafka;

    fn deref(&self) -> &Kafka {
        &self.kafka
    }
}

fn configured_dir() -> PathBuf {
    required_variable("KAFKA_DIR").into()
}

/// A cluster whose brokers the test may break. Dereferences to [`RealKafka`].
///
/// The controller notices a killed or paused broker after four seconds, and only then moves leaders.
#[derive(Debug)]
pub struct OwnedKafka {
    real: RealKafka,
    tenure: Tenure,
}

#[derive(Debug)]
enum Tenure {
    Exclusive { _lock: RwLockWriteGuard<'static, ()> },
    Private,
}

impl OwnedKafka {
    /// Ends a broker with SIGKILL.
    pub async fn kill(&self, broker: i32) {
        self.command("kill", broker).await;
    }

    /// Ends a broker gracefully, so that it hands over its partitions first.
    pub async fn shut_down(&self, broker: i32) {
        self.command("shutdown", broker).await;
    }

    /// Freezes a broker: its sockets stay open, and nothing answers.
    pub async fn pause(&self, broker: i32) {
        self.command("pause", broker).await;
    }

    pub async fn resume(&self, broker: i32) {
        self.command("resume", broker).await;
    }

    /// Starts a broker again on its usual port. Shuts it down first if it runs.
    pub async fn restart(&self, broker: i32) {
        self.command("restart", broker).await;
    }

    /// Kills both brokers, and starts each on the other's port.
    pub async fn swap_addresses(&self, first: i32, second: i32) {
        let addresses = [self.address(second).await, self.address(first).await];
        tokio::join!(self.kill(first), self.kill(second));
        let restart = async |broker: i32, address: &str| {
            let port = address.rsplit_once(':').expect("a port").1;
            Script::on(&self.dir, &["restart", &broker.to_string(), port]).run().await;
        };
        tokio::join!(restart(first, &addresses[0]), restart(second, &addresses[1]));
    }

    /// Like [`restart`](Self::restart), but on a port that no client knows. Returns the address.
    pub async fn restart_on_new_port(&self, broker: i32) -> String {
        let _picking = PORT_LOCK.lock().await;
        let port = Script::new(&["free-port"]).run().await;
        Script::on(&self.dir, &["restart", &broker.to_string(), &port]).run().await;
        let address = format!("127.0.0.1:{port}");
        self.seeds.lock().unwrap().push(address.clone());
        address
    }

    /// Brings every broker back on its usual port, and waits until all replicas are in sync.
    pub async fn heal(&self) {
        heal(&self.dir, self.bootstrap()).await;
    }

    async fn command(&self, command: &str, broker: i32) {
        Script::on(&self.dir, &[command, &broker.to_string()]).run().await;
    }
}

async fn heal(dir: &Path, bootstrap: &str) {
    Script::on(dir, &["heal"]).run().await;
    Kafka::at(bootstrap.to_owned())
        .agreed("all replicas to be in sync", Scope::Everything, |view| {
            view.addresses().values().eq(bootstrap.split(','))
                && view.partitions().all(|state| {
                    *state.leader_id >= 0 && state.isr_nodes.len() == state.replica_nodes.len()
                })
        })
        .await;
}

impl Deref for OwnedKafka {
    type Target = RealKafka;

    fn deref(&self) -> &RealKafka {
        &self.real
    }
}

impl Drop for OwnedKafka {
    fn drop(&mut self) {
        let (dir, bootstrap) = (self.dir.clone(), self.bootstrap().to_owned());
        let clean_up = match self.tenure {
            Tenure::Exclusive { .. } => on_own_thread(async move { heal(&dir, &bootstrap).await }),
            Tenure::Private => {
                on_own_thread(async move { drop(Script::on(&dir, &["stop"]).run().await) })
            }
        };
        assert!(
            clean_up.join().is_ok() || std::thread::panicking(),
            "the cluster could not be cleaned up"
        );
    }
}
