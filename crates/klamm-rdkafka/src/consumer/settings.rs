//! The properties that this crate follows itself, in klamm's place.

use std::time::Duration;

use klamm::{CommitMode, ConsumerBuilder, SeekTo};

use crate::client::{Client, ClientContext};

pub(super) struct Settings {
    client: klamm::Client,
    pub(super) has_group: bool,
    pub(super) commits_by_itself: bool,
    pub(super) commit_interval: Duration,
    pub(super) max_poll_interval: Duration,
    pub(super) is_read_committed: bool,
    pub(super) is_cooperative: bool,
    /// Where to go without a commit, unless that is an error.
    pub(super) reset: Option<SeekTo>,
}

impl Settings {
    pub(super) fn new(client: &Client<impl ClientContext>) -> Self {
        let config = &client.config;
        let word = |name| config.get(name).unwrap_or_default().to_ascii_lowercase();
        let has_group = config.given("group.id").is_some();
        Self {
            client: client.klamm().clone(),
            has_group,
            commits_by_itself: has_group && config.is_on("enable.auto.commit"),
            commit_interval: config.millis("auto.commit.interval.ms"),
            max_poll_interval: config.millis("max.poll.interval.ms"),
            is_read_committed: word("isolation.level") == "read_committed",
            is_cooperative: word("group.protocol") == "consumer"
                || word("partition.assignment.strategy").contains("cooperative"),
            reset: match &*word("auto.offset.reset") {
                "smallest" | "earliest" | "beginning" => Some(SeekTo::Start),
                "largest" | "latest" | "end" => Some(SeekTo::End),
                _ => None,
            },
        }
    }

    /// klamm knows only what has reached the queues, so it must not commit by itself.
    pub(super) fn builder(&self) -> ConsumerBuilder {
        self.client
            .consumer()
            .commit_mode(CommitMode::Manual)
            .set("enable.partition.eof.offsets", true)
    }
}
