//! Managing the users that log in with SCRAM.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::dispatch::{Answers, aim};
use super::outcomes::is_echo;
use super::routing::{Access, Peer, Place, Target};
use super::{Admin, Outcomes, owned};
use crate::engine::with_retries;
use crate::error::{Error, ErrorCode, Result};
use crate::util::Secret;
use crate::wire::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest, ScramCredentialDeletion,
    ScramCredentialUpsertion, ScramUserName,
};

/// A kind of SCRAM. A user can have one credential for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ScramMechanism {
    /// One that klamm does not know.
    Unknown,
    /// `SCRAM-SHA-256`.
    Sha256,
    /// `SCRAM-SHA-512`.
    Sha512,
}

impl ScramMechanism {
    fn from_wire(code: i8) -> Self {
        match code {
            1 => Self::Sha256,
            2 => Self::Sha512,
            _ => Self::Unknown,
        }
    }

    fn to_wire(self) -> Result<i8> {
        match self {
            Self::Sha256 => Ok(1),
            Self::Sha512 => Ok(2),
            Self::Unknown => Err(Error::config("an Unknown mechanism cannot be named to a broker")),
        }
    }
}

/// A user's password for one mechanism. `Debug` does not show it.
#[derive(Clone, Debug)]
#[must_use]
pub struct ScramCredential {
    user: String,
    mechanism: ScramMechanism,
    password: Secret,
    iterations: u32,
}

impl ScramCredential {
    /// What Kafka accepts. It is checked first, because the hashing happens here.
    const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

    /// The password with which `user` logs in through `mechanism`.
    pub fn new(
        user: impl Into<String>,
        mechanism: ScramMechanism,
        password: impl Into<String>,
    ) -> Self {
        let (password, iterations) = (password.into().into(), *Self::ITERATIONS.start());
        Self { user: user.into(), mechanism, password, iterations }
    }

    /// How often the password is hashed: from 4,096, the default, to 16,384.
    pub fn iterations(mut self, count: u32) -> Self {
        self.iterations = count;
        self
    }

    fn to_wire(&self) -> Result<ScramCredentialUpsertion> {
        let mechanism = self.mechanism.to_wire()?;
        if !Self::ITERATIONS.contains(&self.iterations) {
            let ((least, most), given) = (Self::ITERATIONS.into_inner(), self.iterations);
            let problem = format!("Kafka takes {least} to {most} iterations of SCRAM, not {given}");
            return Err(Error::config(problem));
        } else if self.password.non_empty().is_none() {
            return Err(Error::config("a SCRAM password cannot be empty"));
        }
        let (salt, salted_password) = self.salted()?;
        Ok(ScramCredentialUpsertion {
            name: self.user.clone(),
            mechanism,
            iterations: self.iterations as i32,
            salt: salt.into(),
            salted_password: salted_password.into(),
        })
    }

    #[cfg(feature = "scram")]
    fn salted(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        let mechanism = match self.mechanism {
            ScramMechanism::Sha512 => crate::sasl::SaslMechanism::ScramSha512,
            _ => crate::sasl::SaslMechanism::ScramSha256,
        };
        mechanism.salt_password(&self.password, self.iterations)
    }

    #[cfg(not(feature = "scram"))]
    fn salted(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        Err(Error::needs_feature("SCRAM", "scram"))
    }
}

/// The iterations of each of a user's credentials.
type Iterations = BTreeMap<ScramMechanism, u32>;

impl Admin {
    /// Every user that has SCRAM credentials, with the iterations of each.
    ///
    /// # Errors
    ///
    /// Only those of [any call](Admin).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_scram_users(
        &self,
    ) -> Result<BTreeMap<String, BTreeMap<ScramMechanism, u32>>> {
        let ask = || async {
            Outcomes(describe(self.reader(Place::Anywhere).await?, Vec::new()).await?).into_result()
        };
        with_retries(&self.settings, "listing SCRAM users", ask).await
    }

    /// The mechanisms for which each user has a credential, with its iterations.
    ///
    /// # Errors
    ///
    /// For each user: [`ErrorCode::RESOURCE_NOT_FOUND`] if it has none.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_scram_users(
        &self,
        users: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, BTreeMap<ScramMechanism, u32>> {
        let items = aim(owned(users), |_: &String| Ok(Target::Any));
        self.dispatch(Access::Read, "describing SCRAM user", items, describe).await
    }

    /// Creates or replaces a credential, and gives every broker a moment to show it. A broker does
    /// not show which password it has, so the one that is replaced may work for a moment longer.
    /// Connections that have logged in stay.
    ///
    /// Only a salted hash is sent. That is enough to log in with, so use TLS.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind) for an empty password or iterations out of range,
    /// an error that names the feature `scram` if that is off, or the broker's refusal.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the credential may or may not be set.
    pub async fn set_scram_credential(&self, credential: ScramCredential) -> Result<()> {
        let upsertions = vec![credential.to_wire()?];
        let request = AlterUserScramCredentialsRequest { upsertions, deletions: Vec::new() };
        let ScramCredential { user, mechanism, iterations, .. } = credential;
        self.alter_user("setting a credential of", &user, &request).await?;
        self.await_credential(&user, mechanism, Some(iterations)).await;
        Ok(())
    }

    /// Deletes a user's credential for one mechanism, and gives every broker a moment to drop it.
    /// Connections that have logged in stay. If an answer is lost and the retry finds the
    /// credential gone, that is a success.
    ///
    /// # Errors
    ///
    /// [`ErrorCode::RESOURCE_NOT_FOUND`] if there is no such credential, or another refusal.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the credential may or may not be deleted.
    pub async fn delete_scram_credential(
        &self,
        user: &str,
        mechanism: ScramMechanism,
    ) -> Result<()> {
        let deletions =
            vec![ScramCredentialDeletion { name: user.into(), mechanism: mechanism.to_wire()? }];
        let request = AlterUserScramCredentialsRequest { deletions, upsertions: Vec::new() };
        let outcome = self.alter_user("deleting a credential of", user, &request).await;
        if !is_echo(&outcome, ErrorCode::RESOURCE_NOT_FOUND) {
            outcome?;
        }
        self.await_credential(user, mechanism, None).await;
        Ok(())
    }

    /// One credential at a time, because Kafka refuses a request that names a user twice.
    async fn alter_user(
        &self,
        doing: &str,
        user: &str,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        let ask = |peer: Peer| async move {
            let result = peer.change(request).await?.results.pop().ok_or_else(Error::left_out)?;
            result.error_code.check_with(result.error_message.as_deref())
        };
        let target = Ok(Target::Controller);
        self.dispatch_one(Access::Change, doing, user.to_owned(), target, ask).await
    }

    async fn await_credential(&self, user: &str, mechanism: ScramMechanism, wanted: Option<u32>) {
        let shows = |peer, _| async move {
            let described = describe(peer, vec![user.to_owned()]).await?.remove(user);
            let credentials = described.and_then(Result::ok).unwrap_or_default();
            Ok(credentials.get(&mechanism).copied() == wanted)
        };
        self.await_spread(shows).await;
    }
}

/// Asks about these users, or about all if there are none.
async fn describe(peer: Peer, users: Vec<String>) -> Result<Answers<String, Iterations>> {
    // Null also means all, but a broker that refuses such a request never answers.
    let users = Some(users.into_iter().map(|name| ScramUserName { name }).collect());
    let response = peer.read(&DescribeUserScramCredentialsRequest { users }).await?;
    response.error_code.check_with(response.error_message.as_deref())?;
    let results = response.results.into_iter().map(|user| {
        let credentials = (user.credential_infos.iter())
            .map(|it| (ScramMechanism::from_wire(it.mechanism), it.iterations.max(0) as u32));
        let checked = user.error_code.check_with(user.error_message.as_deref());
        (user.user, checked.map(|()| credentials.collect()))
    });
    Ok(results.collect())
}
