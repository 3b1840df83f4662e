//! Whose credentials sign, by the options of MSK's login module.

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::default_provider::use_fips::use_fips_provider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use klamm::{BoxError, LoginOptions};

pub(crate) struct Identity<'a> {
    pub(crate) options: &'a LoginOptions,
    pub(crate) region: &'a Region,
}

impl Identity<'_> {
    /// Providers are made anew for each token, which is rare. They keep the files that they have
    /// read, and tools rewrite those as sessions expire.
    pub(crate) async fn credentials(&self) -> Result<Credentials, BoxError> {
        let role = self.options.get("awsRoleArn");
        if let Some(name) = self.options.get("awsProfileName") {
            let profile = ProfileFileCredentialsProvider::builder()
                .configure(&self.config().await)
                .profile_name(name)
                .build();
            let may_fall_back = role.is_some()
                || self.options.get("awsAddDefaultProviders").is_none_or(|it| it == "true");
            match profile.provide_credentials().await {
                // A failure that may pass must not change who the client is.
                Err(
                    CredentialsError::CredentialsNotLoaded(_)
                    | CredentialsError::InvalidConfiguration(_),
                ) if may_fall_back => {
                    tracing::warn!(
                        "the AWS profile {name} has no credentials, so those of another identity are used"
                    );
                }
                outcome => {
                    return outcome
                        .map_err(|cause| explain(&format!("the AWS profile {name}"), &cause));
                }
            }
        }
        match role {
            Some(role) => self
                .assume(role)
                .await
                .map_err(|cause| explain(&format!("assuming {role}"), &cause)),
            None => self
                .default_chain()
                .await
                .provide_credentials()
                .await
                .map_err(|cause| explain("AWS's default chain", &cause)),
        }
    }

    async fn config(&self) -> ProviderConfig {
        let config = ProviderConfig::default().with_region(Some(self.region.clone()));
        let uses_fips = use_fips_provider(&config).await;
        config.with_use_fips(uses_fips)
    }

    /// In Java's order, which has web identity before the default profile.
    async fn default_chain(&self) -> CredentialsProviderChain {
        let config = self.config().await;
        let web_identity =
            WebIdentityTokenCredentialsProvider::builder().configure(&config).build();
        let rest = DefaultCredentialsChain::builder().configure(config).region(self.region.clone());
        CredentialsProviderChain::first_try(
            "Environment",
            EnvironmentVariableCredentialsProvider::new(),
        )
        .or_else("WebIdentityToken", web_identity)
        .or_else("Default", rest.build().await)
    }

    async fn assume(&self, role: &str) -> Result<Credentials, CredentialsError> {
        let option = |name| self.options.get(name).map(str::to_owned);
        let source = match (option("awsRoleAccessKeyId"), option("awsRoleSecretAccessKey")) {
            (Some(id), Some(key)) => SharedCredentialsProvider::new(Credentials::new(
                id,
                key,
                option("awsRoleSessionToken"),
                None,
                "sasl.jaas.config",
            )),
            _ => SharedCredentialsProvider::new(self.default_chain().await),
        };
        let mut config = aws_config::defaults(BehaviorVersion::latest())
            .region(option("awsStsRegion").map_or_else(|| self.region.clone(), Region::new))
            .credentials_provider(source);
        if option("awsShouldUseFips").is_some_and(|it| it == "true") {
            config = config.use_fips(true);
        }
        // Java's default, since a role's trust policy may ask for it.
        let session = option("awsRoleSessionName").unwrap_or_else(|| "aws-msk-iam-auth".into());
        let mut provider =
            AssumeRoleProvider::builder(role).session_name(session).configure(&config.load().await);
        if let Some(id) = option("awsRoleExternalId") {
            provider = provider.external_id(id);
        }
        provider.build().await.provide_credentials().await
    }
}

/// AWS's errors say nothing until their last cause, and their `Debug` has whole responses.
fn explain(what: &str, error: &CredentialsError) -> BoxError {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let mut causes = Vec::from_iter(causes.map(ToString::to_string));
    causes.dedup();
    format!("{what}: {}", causes.join(": ")).into()
}
