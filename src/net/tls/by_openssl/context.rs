//! From settings and their files to OpenSSL's context.

use std::path::Path;

use openssl::error::ErrorStack;
use openssl::provider::Provider;
use openssl::ssl::{
    SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslOptions, SslVerifyMode,
};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilderRef};
use openssl::x509::verify::X509VerifyFlags;

use super::refusal::Reason;
use crate::config::SecuritySettings;
use crate::error::{Error, Result};
use crate::net::tls::container::first_element;
use crate::net::tls::source::Source;
use crate::net::tls::sources::Sources;
use crate::net::tls::versions::Versions;

/// Each stays loaded while it is kept.
pub(super) fn load_providers(settings: &SecuritySettings) -> Result<Vec<Provider>> {
    let load = |name: &String| apply("ssl.providers", name, |name| Provider::load(None, name));
    settings.openssl_providers.iter().map(load).collect()
}

pub(super) fn build(settings: &SecuritySettings, sources: &Sources) -> Result<SslContext> {
    let mut context = SslContext::builder(SslMethod::tls_client()).map_err(refuses("to start"))?;
    context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    let Versions { tls12, tls13 } = limit_ciphers(&mut context, settings)?;
    // Options only take away, whereas a lowest version would replace a stricter one of the system.
    let mut options = SslOptions::NO_SSLV3
        | SslOptions::NO_TLSV1
        | SslOptions::NO_TLSV1_1
        | SslOptions::NO_RENEGOTIATION;
    options.set(SslOptions::NO_TLSV1_2, !tls12);
    options.set(SslOptions::NO_TLSV1_3, !tls13);
    // Brokers often hang up without notice. Frames show any truncation anyway.
    context.set_options(options | SslOptions::IGNORE_UNEXPECTED_EOF);
    if let Some(groups) = settings.tls_groups.non_empty() {
        apply("ssl.curves.list", groups, |it| context.set_groups_list(it))?;
    }
    if let Some(algorithms) = settings.tls_signature_algorithms.non_empty() {
        apply("ssl.sigalgs.list", algorithms, |it| context.set_sigalgs_list(it))?;
    }
    if *settings.verify_certificates {
        context.set_verify(SslVerifyMode::PEER);
        fill_store(context.cert_store_mut(), settings, sources)?;
    }
    Ok(context.build())
}

/// Returns the versions that are left. Java's names are all the suites that may be used, whereas an
/// OpenSSL cipher string says nothing of TLS 1.3.
fn limit_ciphers(context: &mut SslContextBuilder, settings: &SecuritySettings) -> Result<Versions> {
    const SETTING: &str = "ssl.cipher.suites";
    let mut versions = Versions::new(settings)?;
    let words = settings.cipher_suites.iter().flat_map(|it| it.split(':'));
    // Java lists this signal among its suites.
    let words = words.filter(|word| !word.ends_with("_SCSV"));
    let is_by_iana = |word: &str| word.starts_with("TLS_") && !word.contains('\0');
    let (newest, older): (Vec<&str>, Vec<&str>) =
        words.partition(|word| is_by_iana(word) && !word.contains("_WITH_"));
    let are_all_by_iana = older.iter().all(|word| is_by_iana(word));
    let own_name = |word| if is_by_iana(word) { openssl::ssl::cipher_name(word) } else { word };
    let known =
        Vec::from_iter(older.iter().copied().map(own_name).filter(|name| *name != "(NONE)"));
    if !newest.is_empty() {
        apply(SETTING, &newest.join(":"), |it| context.set_ciphersuites(it))?;
        versions.tls12 &= !known.is_empty();
    }
    if !known.is_empty() || newest.is_empty() && !older.is_empty() {
        versions.tls13 &= !newest.is_empty() || !are_all_by_iana;
        // Strings such as ALL include suites in which a server shows no certificate.
        let list = Vec::from_iter(known.into_iter().chain(["!aNULL", "!eNULL"])).join(":");
        apply(SETTING, &list, |it| context.set_cipher_list(it))?;
    }
    if !versions.tls12 && !versions.tls13 {
        return Err(Error::config("ssl.cipher.suites has none for the enabled versions of TLS"));
    }
    Ok(versions)
}

fn fill_store(
    store: &mut X509StoreBuilderRef,
    settings: &SecuritySettings,
    sources: &Sources,
) -> Result<()> {
    // As in Java, any certificate in the store is an anchor, and not only a root.
    let mut flags = X509VerifyFlags::PARTIAL_CHAIN;
    if sources.trusted.is_empty() {
        store.set_default_paths().map_err(|_| sources.nothing_to_trust())?;
    }
    for source in &sources.trusted {
        if source.has_trust_settings() {
            // Only OpenSSL's own reader of files keeps those.
            let path = path_of(source)?;
            let loaded = store
                .add_lookup(X509Lookup::file())
                .and_then(|it| it.load_cert_file(path, SslFiletype::PEM));
            loaded.map_err(|cause| source.refusal(Reason::of(&cause)))?;
            continue;
        }
        let certificates = sources.trusted_in(source, settings)?;
        let certificates =
            Vec::from_iter(certificates.iter().filter_map(|it| X509::from_der(it).ok()));
        if certificates.is_empty() {
            return Err(source.refusal("it has no usable certificate"));
        }
        certificates
            .into_iter()
            .try_for_each(|it| store.add_cert(it))
            .map_err(refuses(&source.origin))?;
    }
    if let Some(source) = &sources.revocations {
        let path = path_of(source)?;
        let format = if first_element(&source.bytes).is_some() {
            SslFiletype::ASN1
        } else {
            SslFiletype::PEM
        };
        let loaded =
            store.add_lookup(X509Lookup::file()).and_then(|it| it.load_crl_file(path, format));
        loaded.map_err(|cause| {
            source.refusal("it has no revocation list").caused_by(Reason::of(&cause))
        })?;
        flags |= X509VerifyFlags::CRL_CHECK;
    }
    store.set_flags(flags).map_err(refuses("to start"))
}

/// The bindings panic on a path that is not UTF-8.
fn path_of(source: &Source) -> Result<&Path> {
    let path = source.path.as_deref().filter(|path| path.to_str().is_some());
    path.ok_or_else(|| source.refusal("OpenSSL reads this only from a file, whose path is UTF-8"))
}

/// The bindings panic on text with a NUL.
fn apply<T>(
    setting: &str,
    text: &str,
    set: impl FnOnce(&str) -> Result<T, ErrorStack>,
) -> Result<T> {
    if text.contains('\0') {
        return Err(Error::config(format!("{setting} cannot contain a NUL character")));
    }
    set(text).map_err(refuses(setting))
}

fn refuses(what: &str) -> impl FnOnce(ErrorStack) -> Error {
    move |cause| Error::config(format!("OpenSSL refuses {what}")).caused_by(Reason::of(&cause))
}
