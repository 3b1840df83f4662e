//! The token: a presigned URL that nobody requests. MSK checks its signature.

use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use klamm::BoxError;
use url::Url;

pub(crate) fn token(
    credentials: Credentials,
    region: &Region,
    now: SystemTime,
    lifetime: Duration,
) -> Result<String, BoxError> {
    let mut url = Url::parse(&format!(
        "https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"
    ))?;
    let mut settings = SigningSettings::default();
    (settings.signature_location, settings.expires_in) =
        (SignatureLocation::QueryParams, Some(lifetime));
    let identity = credentials.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region.as_ref())
        .name("kafka-cluster")
        .time(now)
        .settings(settings)
        .build()?;
    let request =
        SignableRequest::new("GET", url.as_str(), std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (signed, _) = sign(request, &parameters.into())?.into_parts();
    url.query_pairs_mut()
        .extend_pairs(signed.params())
        .append_pair("User-Agent", concat!("klamm-msk/", env!("CARGO_PKG_VERSION")));
    Ok(BASE64_URL_SAFE_NO_PAD.encode(url.as_str()))
}
