//! `.properties` files, as Java and kcat read them and as people save them.
//!
//! Where those two would read a line differently, or its author probably meant something else
//! than it says, that is an error. No error repeats the line, which may hold a password.

use std::collections::HashMap;
use std::path::Path;

use super::names::{self, Above, JAAS};
use super::{Scope, Settings, is_for_providers, jaas, others};
use crate::error::{Error, Result};
use crate::util::read_file;

const MAX_MIB: usize = 1;

impl Settings {
    pub(crate) fn set_from_file(&mut self, path: &Path) -> Result<()> {
        let bytes = read_file(path, MAX_MIB).map_err(|cause| {
            Error::config(format!("cannot read {}", path.display())).caused_by(cause)
        })?;
        self.set_from_content(&bytes).map_err(|error| error.context(path.display()))
    }

    pub(crate) fn set_from_content(&mut self, bytes: &[u8]) -> Result<()> {
        let mut seen = HashMap::new();
        let (mut entries, mut above) = (entries(&lines(bytes)?)?, Above::default());
        entries.sort_by_key(|entry| !is_for_providers(&entry.name));
        for Entry { line, name, value } in entries {
            let at_line = |error: Error| error.context(format_args!("line {line}"));
            let is_others = others::owner(&name).is_some();
            // The rest of a password may have ended up on a line of its own.
            if !names::is_known(&name) && (!is_others || above.is_unfinished && above.is_secret) {
                return Err(at_line(names::unknown_in_file(&name, !value.is_empty(), above)));
            }
            above = Above {
                is_secret: names::is_secret(&name),
                is_unfinished: is_unfinished(&name, &value),
            };
            if is_others && name.ends_with(JAAS) {
                others::skip(&name);
                continue;
            }
            let shown = names::printable(&name);
            let bad_value =
                |problem: &str| refusal(line, &format!("the value of {shown} {problem}"));
            if name != JAAS
                && let Some(other) = names::security_setting_in(&value)
            {
                return Err(bad_value(&format!(
                    "has {other} in it: give that its own line, or write \\= for its ="
                )));
            }
            // How another program reads its values is not for this one to judge.
            let value =
                if is_others { value } else { unescape(&name, &value).map_err(bad_value)? };
            self.try_set(Scope::Client, &name, &value).map_err(at_line)?;
            if seen.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
                tracing::warn!("line {line} gives {shown} again, and the last value counts");
            }
        }
        Ok(())
    }
}

/// The value of `name` in another file, for a placeholder. Its names are anybody's, and keep their case.
pub(super) fn property(bytes: &[u8], name: &str) -> Result<Option<String>> {
    let lines = lines(bytes)?;
    let is_it = |entry: &Entry| {
        let written = lines[entry.line - 1].trim_start();
        written.starts_with(name) && entry.name.len() == name.len()
    };
    let Some(entry) = entries(&lines)?.into_iter().rfind(is_it) else { return Ok(None) };
    let problem = |it| refusal(entry.line, &format!("its value {it}"));
    unescape(&entry.name, &entry.value).map(Some).map_err(problem)
}

fn is_unfinished(name: &str, value: &str) -> bool {
    let lacks_options = name == JAAS && !value.contains(';') && !value.contains("${");
    let is_cut_pem = value.matches("-----BEGIN").count() > value.matches("-----END").count();
    lacks_options || is_cut_pem || value.ends_with(',')
}

fn refusal(line: usize, problem: &str) -> Error {
    Error::config(format!("line {line}: {problem}"))
}

/// Decodes the file and splits it into lines.
fn lines(bytes: &[u8]) -> Result<Vec<String>> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        let units: Vec<_> = units.iter().copied().map(unit).collect();
        let text = String::from_utf16(&units).ok().filter(|_| rest.is_empty());
        text.map(String::into_bytes).ok_or_else(|| Error::config("it is not valid UTF-16"))
    };
    let mut bytes = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => bytes.to_vec(),
    };
    let mut previous = 0;
    bytes.retain(|byte| (std::mem::replace(&mut previous, *byte), *byte) != (b'\r', b'\n'));
    // Line by line, because a file can have been through editors that disagree.
    let decode = |(number, line): (usize, &[u8])| {
        let latin1 = |_| line.iter().copied().map(char::from).collect();
        let line = String::from_utf8(line.to_vec()).unwrap_or_else(latin1);
        let line = line.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
        if !is_comment(line) && line.contains(|c: char| c.is_control() && !"\t\x0c".contains(c)) {
            return Err(refusal(number, "this is not text in UTF-8, UTF-16 or Latin-1"));
        }
        Ok(line.to_owned())
    };
    (1..).zip(bytes.split(|byte| b"\r\n".contains(byte))).map(decode).collect()
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', '!'])
}

struct Entry {
    line: usize,
    name: String,
    /// With its escapes.
    value: String,
}

/// Joins continued lines, and leaves out comments.
fn entries(lines: &[String]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut lines = (1..).zip(lines.iter().map(|line| line.trim()));
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || is_comment(first) {
            continue;
        }
        let (name, mut part) = split(first);
        let mut value = String::new();
        while (part.len() - part.trim_end_matches('\\').len()) % 2 == 1 {
            value.push_str(&part[..part.len() - 1]);
            let (number, next) = lines.next().unwrap_or_default();
            let is_password = name.ends_with(".password") || name.ends_with(".secret");
            if is_password && (next.is_empty() || is_comment(next)) {
                let problem = "it ends with a backslash that nothing continues: remove that, or \
                               double it";
                return Err(refusal(line, problem));
            }
            let next_name = split(next).0;
            // A login module has options that are named like settings.
            let is_option = name.ends_with(JAAS)
                && !value.trim_end().ends_with(';')
                && jaas::is_option(&next_name);
            if !is_option && names::is_known(&next_name) {
                let problem = "this setting would become part of the line above, which ends with \
                               a backslash: remove that, or double it";
                return Err(refusal(number, problem));
            }
            part = next;
        }
        value.push_str(part);
        entries.push(Entry { line, name, value: value.trim_end().into() });
    }
    Ok(entries)
}

/// Splits a line at `=`, `:` or white space.
fn split(line: &str) -> (String, &str) {
    let end = line.find(|c: char| c == '=' || c == ':' || c.is_whitespace());
    let (name, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (name.to_ascii_lowercase(), rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(name: &str, value: &str) -> Result<String, &'static str> {
    let is_multiline = name == JAAS || value.contains("-----BEGIN");
    let is_quoted =
        |(open, close)| value.strip_prefix(open).is_some_and(|rest: &str| rest.ends_with(close));
    if [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')].into_iter().any(is_quoted) {
        return Err("is in quotes: remove them, or put \\ before the first if they belong to it");
    }
    if !is_multiline && [" #", "\t#"].iter().any(|comment| value.contains(comment)) {
        return Err("has a # after a space: give a comment its own line, or write \\#");
    }
    let is_path = [".location", ".file", ".keytab"].iter().any(|it| name.ends_with(it));
    match resolve_escapes(value, is_multiline) {
        // Java would read `C:\temp` with a tab, and `\\server` with one backslash.
        None if is_path => Ok(value.into()),
        None => Err("has a backslash that Java would drop or change: write \\\\ for a backslash"),
        Some(text) => Ok(text),
    }
}

fn resolve_escapes(value: &str, is_multiline: bool) -> Option<String> {
    // In UTF-16, because an escape can be half of a character.
    let mut units = Vec::new();
    let mut rest = value.chars();
    while let Some(mut next) = rest.next() {
        if next == '\\' {
            next = match rest.next()? {
                'u' => {
                    let (digits, after) = rest.as_str().split_at_checked(4)?;
                    units.push(u16::from_str_radix(digits, 16).ok()?);
                    rest = after.chars();
                    continue;
                }
                'n' if is_multiline => '\n',
                'r' if is_multiline => '\r',
                't' if is_multiline => '\t',
                escaped if "\\:=#!\"' ".contains(escaped) => escaped,
                _ => return None,
            };
        }
        units.extend_from_slice(next.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
