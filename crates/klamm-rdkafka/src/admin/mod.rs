//! Managing topics, groups and configurations.

mod configs;
mod topics;

use std::fmt;

pub use configs::{
    AlterConfig, AlterConfigsResult, ConfigEntry, ConfigResource, ConfigResourceResult,
    ConfigSource, OwnedResourceSpecifier, ResourceSpecifier,
};
use futures::future::join_all;
use klamm::Admin;
use klamm::admin::Outcomes;
use topics::Growth;
pub use topics::{NewPartitions, NewTopic, PartitionAssignment, TopicReplication};

use crate::client::{Client, ClientContext, DefaultClientContext};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, code_of};
use crate::runtime::runtime;
use crate::topic_partition_list::{Entry, Offset, TopicPartitionList};
use crate::types::RDKafkaType;
use crate::util::Timeout;

/// A topic's name, and why the call failed for it if it did.
pub type TopicResult = Result<String, (String, RDKafkaErrorCode)>;

/// A group's id, and why the call failed for it if it did.
pub type GroupResult = Result<String, (String, RDKafkaErrorCode)>;

/// Each call begins at once, whether or not its future is polled. Results are in the order given.
pub struct AdminClient<C: ClientContext> {
    client: Client<C>,
}

/// How one call is made.
#[derive(Default)]
pub struct AdminOptions {
    request_timeout: Option<Timeout>,
    validate_only: bool,
}

impl AdminOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long the whole call may take. By default that is `socket.timeout.ms`.
    pub fn request_timeout<T: Into<Timeout>>(self, timeout: Option<T>) -> Self {
        Self { request_timeout: timeout.map(Into::into), ..self }
    }

    /// Has no effect: every call waits until the brokers show its change.
    pub fn operation_timeout<T: Into<Timeout>>(self, _timeout: Option<T>) -> Self {
        self
    }

    /// Whether creating topics or partitions, or altering configurations, is only tried out.
    pub fn validate_only(self, validate_only: bool) -> Self {
        Self { validate_only, ..self }
    }

    /// Has no effect: each request goes to the broker that is responsible.
    pub fn broker_id<T: Into<Option<i32>>>(self, _broker_id: T) -> Self {
        self
    }
}

impl<C: ClientContext> AdminClient<C> {
    /// Creates topics.
    pub fn create_topics<'a, I>(
        &self,
        topics: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewTopic<'a>>,
    {
        let topics: KafkaResult<Vec<_>> =
            topics.into_iter().map(|it| Ok((it.name.to_owned(), it.to_klamm()?))).collect();
        let validate_only = opts.validate_only;
        self.start(opts, async move |admin| {
            let (names, topics): (Vec<_>, Vec<_>) = topics?.into_iter().unzip();
            let outcomes = match validate_only {
                true => admin.validate_topics(topics).await,
                false => admin.create_topics(topics).await,
            };
            by_name(names, &outcomes)
        })
    }

    /// Deletes topics.
    pub fn delete_topics(
        &self,
        topic_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let names = Vec::from_iter(topic_names.iter().map(ToString::to_string));
        self.start(opts, async move |admin| {
            by_name(names.clone(), &admin.delete_topics(names).await)
        })
    }

    /// Deletes groups that have no members, with their offsets.
    pub fn delete_groups(
        &self,
        group_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<GroupResult>>> + use<C> {
        let names = Vec::from_iter(group_names.iter().map(ToString::to_string));
        self.start(opts, async move |admin| {
            by_name(names.clone(), &admin.delete_groups(names).await)
        })
    }

    /// Adds partitions to topics.
    pub fn create_partitions<'a, I>(
        &self,
        partitions: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewPartitions<'a>>,
    {
        let growths: KafkaResult<Vec<_>> = partitions.into_iter().map(Growth::new).collect();
        let validate_only = opts.validate_only;
        self.start(opts, async move |admin| {
            let results = growths?.into_iter().map(|it| it.apply(admin.clone(), validate_only));
            join_all(results).await.into_iter().collect()
        })
    }

    /// Deletes each partition's records before its offset, and returns where each begins now.
    pub fn delete_records(
        &self,
        offsets: &TopicPartitionList,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<TopicPartitionList>> + use<C> {
        let offsets = offsets.clone();
        self.start(opts, async move |admin| {
            let before = |entry: &Entry| match entry.offset() {
                Offset::End => klamm::SeekTo::End,
                other => klamm::SeekTo::Offset(other.to_raw().unwrap_or(-1)),
            };
            let places =
                Vec::from_iter(offsets.0.iter().map(|it| (it.partition.clone(), before(it))));
            let entries =
                admin.delete_records(places).await.into_iter().map(|(partition, outcome)| {
                    let outcome = settled(&outcome)?.map(|start| Offset::Offset(*start));
                    let is_absent = outcome == Err(RDKafkaErrorCode::UnknownTopicOrPartition);
                    Ok(Entry::of(
                        partition,
                        if is_absent { Err(RDKafkaErrorCode::UnknownPartition) } else { outcome },
                    ))
                });
            entries.collect::<KafkaResult<_>>().map(TopicPartitionList)
        })
    }

    /// The configurations of topics, groups or brokers.
    pub fn describe_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<ConfigResourceResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a ResourceSpecifier<'a>>,
    {
        let resources = Vec::from_iter(configs.into_iter().map(|it| it.to_owned_specifier()));
        self.start(opts, |admin| configs::describe(admin, resources))
    }

    /// Replaces configurations. Whatever else was set on a resource gets its default again.
    pub fn alter_configs<'a, I>(
        &self,
        configs: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<AlterConfigsResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a AlterConfig<'a>>,
    {
        let (changes, validate_only) = (
            Vec::from_iter(configs.into_iter().map(configs::Replacement::new)),
            opts.validate_only,
        );
        self.start(opts, async move |admin| {
            let results = changes.into_iter().map(|it| it.apply(admin.clone(), validate_only));
            join_all(results).await.into_iter().collect()
        })
    }

    /// The client within.
    pub fn inner(&self) -> &Client<C> {
        &self.client
    }

    fn start<T, F, W>(
        &self,
        opts: &AdminOptions,
        work: W,
    ) -> impl Future<Output = KafkaResult<T>> + use<C, T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = KafkaResult<T>> + Send + 'static,
        W: FnOnce(Admin) -> F,
    {
        let (client, timed_out) =
            (&self.client, KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        let (work, timeout) = (
            work(client.klamm().admin()),
            opts.request_timeout.unwrap_or(client.config.millis("socket.timeout.ms").into()),
        );
        let task = runtime().spawn(async move {
            match timeout {
                Timeout::Never => work.await,
                // librdkafka counts in whole milliseconds, and with none it sends nothing.
                Timeout::After(limit) if limit.as_millis() == 0 => Err(timed_out),
                Timeout::After(limit) => {
                    tokio::time::timeout(limit, work).await.unwrap_or(Err(timed_out))
                }
            }
        });
        let (notices, context) = (client.notices.clone(), client.context().clone());
        async move { notices.with_tokens(&*context, task).await.unwrap_or(Err(KafkaError::Canceled)) }
    }
}

/// One item's outcome. What kept the request from being answered fails the whole call.
fn settled<T>(outcome: &klamm::Result<T>) -> KafkaResult<Result<&T, RDKafkaErrorCode>> {
    use klamm::ErrorKind::{Authentication, Network, Timeout};
    match outcome {
        Err(error) if matches!(error.kind(), Authentication | Network | Timeout) => {
            Err(KafkaError::AdminOp(code_of(error)))
        }
        outcome => Ok(outcome.as_ref().map_err(code_of)),
    }
}

fn named<N>(name: N, outcome: &klamm::Result<()>) -> KafkaResult<Result<N, (N, RDKafkaErrorCode)>> {
    Ok(match settled(outcome)? {
        Ok(()) => Ok(name),
        Err(code) => Err((name, code)),
    })
}

fn by_name(names: Vec<String>, outcomes: &Outcomes<String>) -> KafkaResult<Vec<TopicResult>> {
    names.into_iter().filter_map(|name| Some(named(name.clone(), outcomes.get(&name)?))).collect()
}

impl FromClientConfig for AdminClient<DefaultClientContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultClientContext)
    }
}

impl<C: ClientContext> FromClientConfigAndContext<C> for AdminClient<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Client::new(config, config.create_native_config()?, RDKafkaType::RD_KAFKA_PRODUCER, context)
            .map(|client| Self { client })
    }
}

impl<C: ClientContext> fmt::Debug for AdminClient<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminClient").finish_non_exhaustive()
    }
}
