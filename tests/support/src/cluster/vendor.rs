//! The brokers that `scripts/other-brokers` starts.

use std::fs::File;
use std::io::Write;

use super::Kafka;

/// Only for preparing a cluster: what a test asserts is the same on every broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vendor {
    Kfake,
    Nisshi,
}

impl Kafka {
    /// `None` for Apache Kafka and the embedded cluster.
    pub(super) fn vendor(&self) -> Option<Vendor> {
        let name = std::env::var("KLAMM_TEST_VENDOR").ok().filter(|_| self.embedded.is_none())?;
        match name.as_str() {
            "kfake" => Some(Vendor::Kfake),
            "nisshi" => Some(Vendor::Nisshi),
            _ => panic!("KLAMM_TEST_VENDOR is {name:?}, and neither kfake nor nisshi"),
        }
    }
}

/// Lets the script count the tests that reach its broker: many start an embedded cluster instead.
pub(super) fn note_test() {
    let Some(path) = std::env::var_os("KLAMM_TEST_ROLL") else {
        return;
    };
    let line = format!("{}\n", std::thread::current().name().unwrap_or_default());
    let roll = File::options().append(true).create(true).open(path);
    roll.and_then(|mut roll| roll.write_all(line.as_bytes())).expect("a line in KLAMM_TEST_ROLL");
}
