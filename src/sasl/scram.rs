//! SCRAM (RFC 5802) as Kafka has it: no channel binding, and passwords are not normalised.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use futures::future::BoxFuture;
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};

use super::SaslMechanism;
use super::mechanism::{Credentials, Exchange, Given};
use crate::error::{Error, ErrorKind, Result};
use crate::util::Secret;

#[derive(Clone, Copy)]
pub(crate) enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    /// The RFC's `SaltedPassword`, from which both sides derive their keys.
    fn salted_password(self, password: &Secret, salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let stretch = match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        };
        let mut salted = vec![0; self.mac().digest_algorithm().output_len()];
        pbkdf2::derive(stretch, iterations, salt, password.expose().as_bytes(), &mut salted);
        salted
    }

    fn mac(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }
}

impl SaslMechanism {
    /// A new salt and the password hashed with it, for a broker to keep.
    pub(crate) fn salt_password(
        self,
        password: &Secret,
        iterations: u32,
    ) -> Result<(Vec<u8>, Vec<u8>)> {
        let (hash, iterations) = match (self, NonZeroU32::new(iterations)) {
            (Self::ScramSha256, Some(iterations)) => (Hash::Sha256, iterations),
            (Self::ScramSha512, Some(iterations)) => (Hash::Sha512, iterations),
            _ => return Err(Error::config(format!("{self:?} cannot hash {iterations} times"))),
        };
        let salt = random_bytes()?;
        Ok((salt.into(), hash.salted_password(password, &salt, iterations)))
    }
}

/// A nonce or a salt.
fn random_bytes() -> Result<[u8; 24]> {
    let random = ring::rand::generate(&SystemRandom::new());
    Ok(random.map_err(|_| failure("the system gave no random numbers"))?.expose())
}

pub(super) fn credentials(hash: Hash, given: Given) -> Result<Box<dyn Credentials>> {
    given.check_password()?;
    Ok(Box::new(Account { hash, given }))
}

struct Account {
    hash: Hash,
    given: Given,
}

impl Credentials for Account {
    fn begin(&self, _: &str) -> BoxFuture<'_, Result<Box<dyn Exchange>>> {
        let Given { username, password, is_delegation_token, .. } = &self.given;
        let scram = Scram::new(self.hash, username, password.clone(), *is_delegation_token);
        Box::pin(async { Ok(Box::new(scram?) as _) })
    }
}

pub(crate) struct Scram {
    hash: Hash,
    password: Secret,
    nonce: String,
    /// The first message without its header.
    greeting: String,
    /// Once the client has sent its proof: the key that the broker must sign with, and what.
    challenge: Option<(hmac::Key, String)>,
}

impl Scram {
    /// Fewer would make the proof easy to crack, and more would block a thread. Kafka stops at
    /// 16,384.
    const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

    fn new(
        hash: Hash,
        username: &str,
        password: Secret,
        is_delegation_token: bool,
    ) -> Result<Self> {
        let mut scram = Self::with_nonce(hash, username, password, BASE64.encode(random_bytes()?));
        if is_delegation_token {
            scram.greeting.push_str(",tokenauth=true");
        }
        Ok(scram)
    }

    pub(crate) fn with_nonce(hash: Hash, username: &str, password: Secret, nonce: String) -> Self {
        let greeting = format!("n={},r={nonce}", username.replace('=', "=3D").replace(',', "=2C"));
        Self { hash, password, nonce, greeting, challenge: None }
    }

    fn prove(&mut self, message: &str) -> Result<Vec<u8>> {
        let nonce = attribute(message, "r=")?;
        if !nonce.starts_with(&self.nonce) {
            return Err(failure("the broker's nonce does not extend the client's"));
        }
        let salt = BASE64.decode(attribute(message, "s=")?).map_err(|_| malformed())?;
        let iterations: NonZeroU32 = attribute(message, "i=")?.parse().map_err(|_| malformed())?;
        if !Self::ITERATIONS.contains(&iterations.get()) {
            let (least, most) = Self::ITERATIONS.into_inner();
            return Err(failure(&format!(
                "the broker asks for {iterations} iterations, and {least} to {most} are accepted"
            )));
        }
        let mac = self.hash.mac();
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let salted = self.hash.salted_password(&self.password, &salt, iterations);

        let answer = format!("c=biws,r={nonce}");
        let transcript = format!("{},{message},{answer}", self.greeting);
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(mac.digest_algorithm(), client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let proof: Vec<_> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let server_key = hmac::Key::new(mac, sign(&salted, "Server Key").as_ref());
        self.challenge = Some((server_key, transcript));
        Ok(format!("{answer},p={}", BASE64.encode(proof)).into())
    }
}

impl Exchange for Scram {
    fn start(&self) -> Vec<u8> {
        format!("n,,{}", self.greeting).into()
    }

    fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        if let Ok(refusal) = attribute(message, "e=") {
            return Err(failure(&format!("the broker answered {refusal:?}")));
        }
        let Some((key, transcript)) = &self.challenge else { return self.prove(message).map(Some) };
        let signature = BASE64.decode(attribute(message, "v=")?).map_err(|_| malformed())?;
        match hmac::verify(key, transcript.as_bytes(), &signature) {
            Ok(()) => Ok(None),
            Err(_) => Err(failure("the broker could not prove that it knows the password")),
        }
    }

    fn scrub(&self, message: &str) -> String {
        self.password.scrub(message)
    }
}

fn attribute<'a>(message: &'a str, prefix: &str) -> Result<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(prefix)).ok_or_else(malformed)
}

fn malformed() -> Error {
    failure("the broker's SCRAM message is malformed")
}

fn failure(problem: &str) -> Error {
    Error::new(ErrorKind::Authentication, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example of RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const CHALLENGE: &str =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    const PROOF: &str = ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    const SIGNATURE: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    fn scram(username: &str) -> Scram {
        Scram::with_nonce(Hash::Sha256, username, "pencil".to_owned().into(), NONCE.into())
    }

    #[test]
    fn follows_the_published_example() {
        let mut client = scram("user");
        assert!(client.answer(CHALLENGE.as_bytes()).unwrap().unwrap().ends_with(PROOF.as_bytes()));
        assert_eq!(client.answer(SIGNATURE.as_bytes()).unwrap(), None);
        assert!(scram("a=b,c").start().starts_with(b"n,,n=a=3Db=2Cc,r="));
    }

    #[test]
    fn a_broker_that_does_not_know_the_password_is_refused() {
        for last in [&SIGNATURE.replace("6rri", "7rri"), "v=", "", "e=invalid-proof"] {
            let mut client = scram("user");
            client.answer(CHALLENGE.as_bytes()).unwrap();
            assert!(client.answer(last.as_bytes()).is_err(), "{last}");
        }
    }

    #[test]
    fn a_weak_or_foreign_challenge_gets_no_proof() {
        let changes = [("4096", "4095"), ("4096", "4000000000"), ("r=r", "r=x"), ("s=W", "s=!")];
        for (from, to) in changes {
            assert!(scram("user").answer(CHALLENGE.replace(from, to).as_bytes()).is_err(), "{to}");
        }
    }
}
