//! Amazon MSK's IAM login for klamm, from the properties that MSK documents for Java.
//!
//! ```no_run
//! # async fn run() -> klamm::Result<()> {
//! let builder = klamm::ClientBuilder::from_file("client.properties")?;
//! let client = klamm_msk::with_iam(builder).connect().await?;
//! # Ok(()) }
//! ```
//!
//! ```properties
//! bootstrap.servers=b-1.orders.a1b2c3.c2.kafka.eu-west-1.amazonaws.com:9098
//! security.protocol=SASL_SSL
//! sasl.mechanism=AWS_MSK_IAM
//! sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required awsProfileName="staging";
//! ```
//!
//! | Option in `sasl.jaas.config` | Effect |
//! |---|---|
//! | None | AWS's default chain: the environment, the default profile, a web identity, the container, the instance. |
//! | `awsProfileName` | That profile, which may name a role, SSO or a process. It comes before `awsRoleArn`. |
//! | `awsAddDefaultProviders=false` | A profile that is missing is an error. Otherwise the default chain stands in for it, with a warning. |
//! | `awsRoleArn` | Assumes that role, with the default chain's credentials. Nothing stands in for it. |
//! | `awsRoleAccessKeyId`, `awsRoleSecretAccessKey`, `awsRoleSessionToken` | The credentials to assume it with. |
//! | `awsRoleSessionName`, `awsRoleExternalId` | What STS is told. |
//! | `awsStsRegion`, `awsShouldUseFips` | Which STS is asked. Without them it is that of the cluster's region. |
//!
//! The region is the one in the brokers' names, or else the one that AWS's configuration gives.
#![forbid(unsafe_code)]

mod identity;
mod region;
mod signature;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use identity::Identity;
use klamm::{BoxError, ClientBuilder, LoginOptions, Token};

/// That of the tokens of AWS's own signers.
const LIFETIME: Duration = Duration::from_secs(900);

/// Gives `builder` a token provider for IAM if its settings so far ask for that, and otherwise
/// leaves it as it is. So one program can serve MSK and other clusters.
///
/// Credentials are first sought when the client connects, and a failure is named in its errors.
pub fn with_iam(builder: ClientBuilder) -> ClientBuilder {
    let options = builder.login_options();
    if !options.asks_for_aws_iam() {
        return builder;
    }
    let options = Arc::new(options);
    builder.token_provider(move || {
        let options = options.clone();
        async move { token(&options).await.map(|(token, expiry)| Token::new(token, expiry)) }
    })
}

async fn token(options: &LoginOptions) -> Result<(String, SystemTime), BoxError> {
    let region = &region::of_cluster(options.bootstrap_servers()).await?;
    let credentials = Identity { options, region }.credentials().await?;
    let now = SystemTime::now();
    // A signature ends with the credentials that made it.
    let expiry = credentials.expiry().into_iter().fold(now + LIFETIME, SystemTime::min);
    Ok((signature::token(credentials, region, now, LIFETIME)?, expiry))
}
