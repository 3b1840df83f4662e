//! The callbacks that every client has.

use std::error::Error;

use crate::config::RDKafkaLogLevel;
use crate::error::KafkaError;
use crate::statistics::Statistics;

/// Callbacks. They run on the thread that polls the client.
pub trait ClientContext: Send + Sync {
    /// Whether OAUTHBEARER's tokens come from [`generate_oauth_token`](Self::generate_oauth_token).
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = false;

    /// A line about a failure. By default it goes to the `log` crate, with the target `librdkafka`.
    /// klamm's other lines go straight to `tracing`, or without a subscriber, to `log`.
    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        let level = match level {
            RDKafkaLogLevel::Debug => log::Level::Debug,
            RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice => log::Level::Info,
            RDKafkaLogLevel::Warning => log::Level::Warn,
            _ => log::Level::Error,
        };
        log::log!(target: "librdkafka", level, "{fac} {log_message}");
    }

    /// Figures, every `statistics.interval.ms`. By default they are logged.
    fn stats(&self, statistics: Statistics) {
        log::info!("{statistics:?}");
    }

    /// The same as JSON. By default it is passed on to [`stats`](Self::stats).
    fn stats_raw(&self, statistics: &[u8]) {
        match serde_json::from_slice(statistics) {
            Ok(statistics) => self.stats(statistics),
            Err(error) => log::error!("the statistics cannot be read: {error}"),
        }
    }

    /// A failure of the client as a whole, such as a broker that is down. The client goes on trying,
    /// unless it has a [fatal error](super::Client::fatal_error). By default it is logged.
    fn error(&self, error: KafkaError, reason: &str) {
        log::error!("{error}: {reason}");
    }

    /// A new token. It is given `sasl.oauthbearer.config`, and also runs within calls that block.
    fn generate_oauth_token(
        &self,
        _oauthbearer_config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn Error>> {
        Err("the context has no generate_oauth_token".into())
    }
}

/// Has the default of every callback.
#[derive(Clone, Debug, Default)]
pub struct DefaultClientContext;

impl ClientContext for DefaultClientContext {}

/// A token for OAUTHBEARER.
pub struct OAuthToken {
    /// What is sent.
    pub token: String,
    /// Whose it is. Brokers go by the token alone.
    pub principal_name: String,
    /// When it expires, in milliseconds since the Unix epoch.
    pub lifetime_ms: i64,
}
