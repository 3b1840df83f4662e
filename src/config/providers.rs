//! Java's configuration providers, which fill in `${env:NAME}`, `${file:PATH:KEY}` and
//! `${directory:PATH:FILE}`.
//!
//! As in Java, only a provider that `config.providers` names is used. So no other value can read a file,
//! and a password that looks like a placeholder stays as it is.

use std::collections::BTreeMap;
use std::path::Path;

use fancy_regex::Regex;

use super::file;
use crate::error::{Error, ErrorKind, Result};
use crate::util::read_file;

const SETTING: &str = "config.providers";
const MAX_MIB: usize = 1;

#[derive(Clone, Debug, Default)]
pub(super) struct Providers {
    /// In lower case, as the names of settings are.
    names: Vec<String>,
    /// What follows `config.providers.` in each of their own settings, and its value.
    options: BTreeMap<String, String>,
    /// Whether a value has come that they could have changed.
    has_seen_placeholder: bool,
}

pub(crate) fn is_for_providers(name: &str) -> bool {
    name.strip_prefix(SETTING).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Providers {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if self.has_seen_placeholder {
            return Err(Error::config(format!(
                "set {SETTING} before any value with a placeholder"
            )));
        }
        match name[SETTING.len()..].strip_prefix('.') {
            Some(option) => _ = self.options.insert(option.to_lowercase(), value.into()),
            None => self.names = value.split(',').map(|it| it.trim().to_lowercase()).collect(),
        }
        Ok(())
    }

    /// `None` if the value has no placeholder of theirs.
    pub(super) fn fill_in(&mut self, value: &str) -> Result<Option<String>> {
        let (mut filled, mut rest) = (None::<String>, value);
        let mut searched = 0;
        while let Some(start) = rest[searched..].find("${").map(|it| searched + it) {
            searched = start + 2;
            let Some((inner, after)) = rest[searched..].split_once('}') else { break };
            let Some((provider, what)) = inner.split_once(':') else { continue };
            let provider = provider.to_lowercase();
            if !self.names.contains(&provider) {
                self.has_seen_placeholder = true;
                continue;
            }
            let found = self.look_up(&provider, what)?;
            filled.get_or_insert_default().extend([&rest[..start], &found]);
            (rest, searched) = (after, 0);
        }
        Ok(filled.map(|filled| filled + rest))
    }

    fn option(&self, provider: &str, option: &str) -> Option<&str> {
        self.options.get(&format!("{provider}.{option}")).map(String::as_str)
    }

    fn look_up(&self, provider: &str, what: &str) -> Result<String> {
        let class = self.option(provider, "class").unwrap_or_default();
        // From the right, since a path on Windows has a colon too.
        let (path, key) = what.rsplit_once(':').unwrap_or(("", what));
        match class.rsplit('.').next().unwrap_or_default() {
            "EnvVarConfigProvider" => self.variable(provider, key),
            "FileConfigProvider" => {
                let found = file::property(&self.read(provider, path.as_ref())?, key);
                let missing = || Error::config(format!("it has no property {key:.100}"));
                found.and_then(|it| it.ok_or_else(missing)).map_err(|error| error.context(path))
            }
            "DirectoryConfigProvider" => {
                let bytes = self.read(provider, &Path::new(path).join(key))?;
                String::from_utf8(bytes).map_err(|_| Error::config(format!("{key} is not UTF-8")))
            }
            _ => {
                let message = format!(
                    "{SETTING}.{provider}.class must be EnvVarConfigProvider, FileConfigProvider or \
                     DirectoryConfigProvider"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        }
    }

    fn variable(&self, provider: &str, name: &str) -> Result<String> {
        let pattern = self.option(provider, "param.allowlist.pattern").unwrap_or(".*");
        let is_allowed = Regex::new(&format!("^(?:{pattern})$")).and_then(|it| it.is_match(name));
        if !is_allowed
            .map_err(|cause| Error::config("allowlist.pattern is invalid").caused_by(cause))?
        {
            return Err(Error::config(format!("allowlist.pattern does not allow {name:.100}")));
        }
        // The error of one that is not UTF-8 would show its value.
        std::env::var(name)
            .map_err(|_| Error::config(format!("the variable {name:.100} is not set to text")))
    }

    fn read(&self, provider: &str, path: &Path) -> Result<Vec<u8>> {
        let unreadable =
            |cause| Error::config(format!("cannot read {}", path.display())).caused_by(cause);
        if let Some(allowed) =
            self.option(provider, "param.allowed.paths").filter(|it| !it.is_empty())
        {
            let real = path.canonicalize().map_err(unreadable)?;
            let mut allowed = allowed.split(',').flat_map(|it| Path::new(it.trim()).canonicalize());
            if !allowed.any(|folder| real.starts_with(folder)) {
                return Err(Error::config(format!(
                    "allowed.paths does not have {}",
                    path.display()
                )));
            }
        }
        read_file(path, MAX_MIB).map_err(unreadable)
    }
}
