//! Which names of properties are known, and what to say of one that is not.

use super::foreign::{FOREIGN, Foreign, IN_KIB, without_topic_prefix};
use super::{SecuritySettings, is_for_providers, rows};
use crate::error::Error;

pub(super) const JAAS: &str = "sasl.jaas.config";
pub(super) const OFFSET_STORE: &str = "enable.auto.offset.store";

/// Every name that is known in full.
fn all() -> impl Iterator<Item = &'static str> {
    let foreign = FOREIGN.iter().flat_map(|foreign| foreign.names.split_whitespace());
    (foreign.map(|name| name.trim_end_matches('*')).filter(|name| !name.ends_with('.')))
        .chain([JAAS, OFFSET_STORE, "config.providers"])
        .chain(IN_KIB.map(|(name, _)| name))
        .chain(rows().flat_map(|row| row.names).copied())
}

fn is_well_formed(name: &str) -> bool {
    name.len() <= 100
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(super) fn is_known(name: &str) -> bool {
    is_well_formed(name)
        && (rows().any(|row| row.names.contains(&name))
            || [JAAS, OFFSET_STORE].contains(&name)
            || IN_KIB.iter().any(|(known, _)| *known == name)
            || Foreign::find(name).is_some()
            || is_for_providers(name)
            || without_topic_prefix(name).is_some())
}

/// Whether it is a slip or two of the finger away from a client's setting.
pub(super) fn is_near_miss(name: &str) -> bool {
    !is_well_formed(name) || all().any(|known| strsim::damerau_levenshtein(name, known) <= 2)
}

/// Whether `name` is in a list that is separated by white space, where a `*` at the end stands for anything.
pub(super) fn list_has(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

/// Whether a setting's value, ours or not, is or may contain a secret.
pub(super) fn is_secret(name: &str) -> bool {
    ["jaas", "password", "secret", "pem", "auth", "proxy", "kinit"]
        .iter()
        .any(|part| name.contains(part))
        || name.ends_with(".key")
}

/// The security setting that is assigned somewhere inside `text`, if one is.
pub(super) fn security_setting_in(text: &str) -> Option<&'static str> {
    let text = text.contains('=').then(|| text.to_ascii_lowercase())?;
    let is_assigned =
        |name: &&str| text.split(name).skip(1).any(|rest| rest.trim_start().starts_with('='));
    let names = SecuritySettings::ROWS.iter().flat_map(|row| row.names).copied();
    names.chain([JAAS]).find(is_assigned)
}

/// As much of a name as is safe to repeat. A value may have run into it, with its `=` or without.
pub(super) fn printable(name: &str) -> String {
    let end = name.find(|c: char| c == '=' || c == ':' || c.is_whitespace());
    let mut shown: String = name[..end.unwrap_or(name.len())].chars().take(100).collect();
    for word in ["password", "passphrase", "secret", "user.info"] {
        if let Some(start) = shown.to_ascii_lowercase().find(word) {
            shown.truncate(start + word.len());
        }
    }
    if shown.len() < name.len() { shown + "..." } else { shown }
}

/// The property that an environment variable stands for, given its name without the prefix.
pub(super) fn of_variable(variable: &str) -> String {
    let dotted = dotted(variable);
    all().find(|known| known.replace('_', ".") == dotted).map_or(dotted, str::to_owned)
}

fn dotted(name: &str) -> String {
    name.chars().take(100).collect::<String>().to_lowercase().replace(['_', '-'], ".")
}

fn nearest(name: &str) -> &'static str {
    let name = dotted(name);
    let likeness = |known: &&str| {
        let both = strsim::jaro_winkler(&name, known) + strsim::sorensen_dice(&name, known);
        (both * 1000.0) as u32
    };
    all().max_by_key(likeness).unwrap_or_default()
}

pub(super) fn unknown(name: &str) -> Error {
    let shown = printable(name);
    let nearest = nearest(shown.trim_end_matches('.'));
    Error::config(format!("unknown setting \"{shown}\"; the nearest one is {nearest}"))
}

/// What comes before a line in a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Above {
    pub(super) is_secret: bool,
    /// It is a value that has yet to end.
    pub(super) is_unfinished: bool,
}

/// Repeats the name only if it cannot be a secret that has strayed from its line.
pub(super) fn unknown_in_file(name: &str, has_value: bool, above: Above) -> Error {
    let is_typo = strsim::normalized_damerau_levenshtein(&dotted(name), nearest(name)) >= 0.75;
    let is_property = is_well_formed(name) && has_value && name.contains('.');
    if (is_well_formed(name) && is_typo) || (is_property && !above.is_secret) {
        return unknown(name);
    }
    let error = Error::config("this is not name=value with a known name");
    match above.is_unfinished {
        true => error.hint("if it continues the line above, end that line with a backslash"),
        false => error.hint("remove it, or make it a comment"),
    }
}
