//! What producers, consumers and admin clients have in common.

mod context;
mod notices;
mod watch;

use std::pin::pin;
use std::sync::Arc;

pub use context::{ClientContext, DefaultClientContext, OAuthToken};
use futures::channel::oneshot;
use klamm::metrics::BrokerState;
use klamm::{SeekTo, TopicPartition};
pub(crate) use notices::{Notices, Served};
use tokio::runtime::Handle;
pub(crate) use watch::Source;
use watch::Watch;

use crate::config::{ClientConfig, NativeClientConfig};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, code_of, logged_code_of};
use crate::groups::GroupList;
use crate::metadata::Metadata;
use crate::mocking::{Mock, MockCluster};
use crate::runtime::{Task, runtime, wait_until};
use crate::types::RDKafkaType;
use crate::util::Timeout;

/// The part of a producer, a consumer or an admin client that knows the cluster.
pub struct Client<C: ClientContext = DefaultClientContext> {
    klamm: klamm::Client,
    context: Arc<C>,
    pub(crate) config: NativeClientConfig,
    pub(crate) notices: Arc<Notices>,
    pub(crate) source: Source,
    mock: Option<Arc<Mock>>,
    _tasks: [Task; 2],
}

impl<C: ClientContext> Client<C> {
    /// Makes one, which connects in the background.
    pub fn new(
        config: &ClientConfig,
        native_config: NativeClientConfig,
        rd_kafka_type: RDKafkaType,
        context: C,
    ) -> KafkaResult<Self> {
        let _inside = Handle::enter(runtime());
        let notices = Arc::new(Notices::new(config.log_level, &native_config));
        let mut builder = native_config.to_klamm(rd_kafka_type);
        let mock =
            Some(native_config.mock_brokers()).filter(|it| *it > 0).map(Mock::start).transpose()?;
        if let Some(mock) = &mock {
            builder = builder.set("bootstrap.servers", mock.cluster.bootstrap_servers());
        }
        if C::ENABLE_REFRESH_OAUTH_TOKEN && native_config.wants_tokens() {
            let notices = notices.clone();
            builder = builder.token_provider(move || notices.ask_for_token());
        }
        let klamm = builder.build().map_err(creation_failed)?;
        let (source, admin) = (Source::default(), klamm.admin());
        let watch = Watch::new(
            klamm.clone(),
            &native_config,
            rd_kafka_type,
            source.clone(),
            notices.clone(),
        );
        // klamm connects when it is first used, and librdkafka at once.
        let greeting = Task::spawn(async move { _ = admin.describe_cluster().await });
        let _tasks = [greeting, Task::spawn(watch.run())];
        Ok(Self {
            klamm,
            context: context.into(),
            config: native_config,
            notices,
            source,
            mock,
            _tasks,
        })
    }

    /// klamm's own client, with the same settings. What is made of it runs on this crate's threads.
    pub fn klamm(&self) -> &klamm::Client {
        &self.klamm
    }

    /// Its callbacks.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// The brokers, and one topic or all. It creates none.
    pub fn fetch_metadata<T: Into<Timeout>>(
        &self,
        topic: Option<&str>,
        timeout: T,
    ) -> KafkaResult<Metadata> {
        let origin = self.config.given("bootstrap.servers").unwrap_or_default().into();
        let fetch = Metadata::fetch(self.klamm.admin(), topic.map(Into::into), origin);
        self.ask(timeout.into(), fetch).map_err(KafkaError::MetadataFetch)
    }

    /// The offset of a partition's oldest record, and the one after its newest.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        let (admin, partition) = (self.klamm.admin(), TopicPartition::new(topic, partition));
        let fetch = async move {
            let end = async |which| {
                let found = admin.list_offsets([(partition.clone(), which)]).await.into_result()?;
                Ok(found[&partition])
            };
            tokio::try_join!(end(SeekTo::Start), end(SeekTo::End))
        };
        self.ask(timeout.into(), fetch).map_err(|code| match code {
            RDKafkaErrorCode::UnknownTopicOrPartition => {
                KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownPartition)
            }
            code => KafkaError::MetadataFetch(code),
        })
    }

    /// The cluster's id, if a broker tells it in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        let admin = self.klamm.admin();
        self.ask(timeout.into(), async move { admin.describe_cluster().await }).ok()?.id
    }

    /// One group, or all.
    pub fn fetch_group_list<T: Into<Timeout>>(
        &self,
        group: Option<&str>,
        timeout: T,
    ) -> KafkaResult<GroupList> {
        let fetch = GroupList::fetch(self.klamm.admin(), group.map(Into::into));
        self.ask(timeout.into(), fetch).map_err(KafkaError::GroupListFetch)
    }

    /// Why the client is finished, if it is.
    pub fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.notices.fatal().cloned()
    }

    /// The cluster that `test.mock.num.brokers` has started.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        self.mock.clone().map(MockCluster::of)
    }

    /// Replaces the credentials of PLAIN or SCRAM, for later logins.
    pub fn sasl_set_credentials(&self, username: &str, password: &str) -> KafkaResult<()> {
        self.klamm
            .set_sasl_credentials(username, password)
            .map_err(|error| KafkaError::Global(code_of(&error)))
    }

    /// Blocks while `work` runs in the background, and gives it up when the time is over.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        timeout: Timeout,
        work: impl Future<Output = klamm::Result<T>> + Send + 'static,
    ) -> Result<T, RDKafkaErrorCode> {
        let (reply, answer) = oneshot::channel();
        let _task = Task::spawn(async move { _ = reply.send(work.await) });
        match self.wait(timeout, answer) {
            Some(Ok(outcome)) => outcome.map_err(|error| logged_code_of(&error)),
            _ if self.is_cut_off() => Err(RDKafkaErrorCode::BrokerTransportFailure),
            _ => Err(RDKafkaErrorCode::OperationTimedOut),
        }
    }

    /// Blocks for what a channel brings. A login on the way may need a token of the context.
    pub(crate) fn wait<T>(&self, timeout: Timeout, answer: impl Future<Output = T>) -> Option<T> {
        let mut answer = pin!(self.notices.with_tokens(&*self.context, answer));
        wait_until(timeout, |context| answer.as_mut().poll(context))
    }

    fn is_cut_off(&self) -> bool {
        let brokers = self.klamm.metrics().brokers;
        brokers.iter().all(|it| it.state != BrokerState::Connected)
    }
}

pub(crate) fn creation_failed(error: klamm::Error) -> KafkaError {
    KafkaError::ClientCreation(error.to_string())
}
