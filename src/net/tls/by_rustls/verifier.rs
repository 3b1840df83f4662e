//! Which brokers' certificates are accepted.

use std::sync::Arc;

use rustls::CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

use super::refusal::webpki_cause;

#[derive(Debug)]
pub(super) enum Verifier {
    Chain {
        chain: Arc<WebPkiServerVerifier>,
        /// The user's trusted certificates. Java and OpenSSL let a broker present one of them as
        /// its own, which is how self-signed ones are used.
        pinned: Vec<CertificateDer<'static>>,
        checks_name: bool,
    },
    Nothing(Vec<SignatureScheme>),
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Chain { chain, pinned, checks_name } = self else {
            return Ok(ServerCertVerified::assertion());
        };
        // rustls checks the dates first, then the chain, and the name last.
        let refusal = match chain.verify_server_cert(leaf, intermediates, name, ocsp_response, now)
        {
            Ok(verified) => return Ok(verified),
            Err(Error::InvalidCertificate(refusal)) => refusal,
            Err(other) => return Err(other),
        };
        let is_trusted = match &refusal {
            NotValidForName | NotValidForNameContext { .. } => true,
            UnknownIssuer => pinned.contains(leaf),
            other => {
                webpki_cause(other) == Some(&webpki::Error::CaUsedAsEndEntity)
                    && pinned.contains(leaf)
            }
        };
        if !is_trusted {
            return Err(refusal.into());
        }
        if *checks_name {
            verify_server_name(&leaf.try_into()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Chain { chain, .. } => {
                chain.verify_tls12_signature(message, certificate, signature)
            }
            Self::Nothing(_) => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Chain { chain, .. } => {
                chain.verify_tls13_signature(message, certificate, signature)
            }
            Self::Nothing(_) => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        match self {
            Self::Chain { chain, .. } => chain.supported_verify_schemes(),
            Self::Nothing(schemes) => schemes.clone(),
        }
    }
}
