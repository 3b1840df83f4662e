//! The bytes that a TLS setting holds or points to.

use std::path::{Path, PathBuf};

use crate::config::Setting;
use crate::error::{Error, Result};
use crate::util::{Secret, read_file};

const MAX_FILE_MIB: usize = 16;
const MAX_FOLDER_ENTRIES: usize = 4096;

#[derive(PartialEq, Eq)]
pub(super) struct Source {
    /// The setting and the file, for errors.
    pub(super) origin: String,
    pub(super) path: Option<PathBuf>,
    pub(super) bytes: Vec<u8>,
}

impl Source {
    pub(super) fn text(setting: &str, text: &Secret) -> Option<Self> {
        text.non_empty().map(|text| Self {
            origin: describe(setting),
            path: None,
            bytes: text.into(),
        })
    }

    pub(super) fn file(setting: &str, path: &Setting<PathBuf>) -> Result<Option<Self>> {
        path.non_empty().map(|path| Self::read(setting, path)).transpose()
    }

    /// The file, or those in the folder that hold PEM certificates.
    pub(super) fn files(setting: &str, path: &Setting<PathBuf>) -> Result<Vec<Self>> {
        let Ok(entries) = path.read_dir() else {
            return Ok(Self::file(setting, path)?.into_iter().collect());
        };
        let refusal =
            |problem| Error::config(format!("{} {}: {problem}", describe(setting), path.display()));
        let mut paths: Vec<_> =
            entries.flatten().map(|entry| entry.path()).take(MAX_FOLDER_ENTRIES + 1).collect();
        if paths.len() > MAX_FOLDER_ENTRIES {
            return Err(refusal(format!("the folder has over {MAX_FOLDER_ENTRIES} entries")));
        }
        paths.sort();
        let files =
            paths.iter().filter(|path| path.is_file()).flat_map(|it| Self::read(setting, it));
        let has_certificate =
            |file: &Self| file.has_block("CERTIFICATE") || file.has_trust_settings();
        let files: Vec<_> = files.filter(has_certificate).collect();
        if files.is_empty() {
            return Err(refusal("the folder has no readable PEM certificate".into()));
        }
        Ok(files)
    }

    fn read(setting: &str, path: &Path) -> Result<Self> {
        let origin = format!("{} {}", describe(setting), path.display());
        match read_file(path, MAX_FILE_MIB) {
            Ok(bytes) => Ok(Self { origin, path: Some(path.into()), bytes }),
            Err(cause) => Err(Error::config(format!("cannot read {origin}")).caused_by(cause)),
        }
    }

    fn has_block(&self, tag: &str) -> bool {
        String::from_utf8_lossy(&self.bytes).contains(&format!("-----BEGIN {tag}"))
    }

    /// Whether it has certificates with OpenSSL's notes on what they are trusted or distrusted for.
    pub(super) fn has_trust_settings(&self) -> bool {
        self.has_block("TRUSTED CERTIFICATE")
    }

    pub(super) fn refusal(&self, problem: impl std::fmt::Display) -> Error {
        Error::config(problem).context(&self.origin)
    }
}

/// Names a setting for the users of both Java's client and librdkafka.
fn describe(setting: &str) -> String {
    let alias = match setting {
        "ssl.truststore.location" => "ssl.ca.location",
        "ssl.truststore.certificates" => "ssl.ca.pem",
        "ssl.keystore.certificate.chain" => "ssl.certificate.pem",
        "ssl.keystore.key" => "ssl.key.pem",
        _ => return setting.into(),
    };
    format!("{setting} ({alias})")
}
