//! `docs/configuration.md`, from the tables.

use std::fmt::Write;

use super::*;
use crate::config::foreign::{FOREIGN, Treatment};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARK: &str = "<!-- What follows is generated from the tables in src/config. -->\n";

fn quoted<'a>(names: impl IntoIterator<Item = &'a str>, separator: &str) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(separator)
}

fn settings(page: &mut String, title: &str, rows: &[Row]) -> std::fmt::Result {
    writeln!(
        page,
        "\n## {title}\n\n| Name, aliases and method | Default | Effect |\n|---|---|---|"
    )?;
    for row in rows {
        let names = quoted(row.names.iter().copied(), "<br>");
        let default = quoted(Some(row.default).filter(|text| !text.is_empty()), "");
        let accepted = (row.accepted)();
        let values = match &row.range {
            Some(range) if *range.end() >= table::MAX => format!(" At least {}.", range.start()),
            Some(range) => format!(" From {} to {}.", range.start(), range.end()),
            None if accepted.contains(" or ") => format!(" Takes {accepted}."),
            None => String::new(),
        };
        writeln!(page, "| {names}<br>`.{}(..)` | {default} |{}{values} |", row.method, row.doc)?;
    }
    Ok(())
}

fn tables() -> Result<String, std::fmt::Error> {
    let mut page = String::new();
    settings(&mut page, "Connections", ConnectionSettings::ROWS)?;
    settings(&mut page, "Security", SecuritySettings::ROWS)?;
    settings(&mut page, "Clients, producers and consumers", CommonSettings::ROWS)?;
    settings(&mut page, "Producers", ProducerSettings::ROWS)?;
    settings(&mut page, "Consumers", ConsumerSettings::ROWS)?;
    settings(&mut page, "Share consumers", ShareSettings::ROWS)?;

    writeln!(page, "\n## Options in `sasl.jaas.config`\n\n| Option | Sets |\n|---|---|")?;
    for (options, setting) in jaas::OPTIONS {
        writeln!(page, "| {} | `{setting}` |", quoted(options.iter().copied(), ", "))?;
    }
    let extensions = "`extension_*`, `oauth.sasl.extension.*`, `unsecuredLoginExtension_*`";
    writeln!(page, "| {extensions} | `sasl.oauthbearer.extensions` |")?;
    for (options, reader) in
        jaas::KEPT.iter().chain([&(jaas::SKIPPED, "Nothing: they are skipped")])
    {
        writeln!(page, "| {} | {reader} |", quoted(options.split_whitespace(), ", "))?;
    }

    let mut skipped = "\n## Skipped settings\n\n| Names | Why |\n|---|---|\n".to_owned();
    let mut refused =
        "\n## Refused settings\n\n| Names | Unless empty or | Why |\n|---|---|---|\n".to_owned();
    for foreign in FOREIGN {
        let (names, reason) = (quoted(foreign.names.split_whitespace(), ", "), foreign.reason);
        match foreign.treatment {
            Treatment::Skip => writeln!(skipped, "| {names} | {reason} |")?,
            Treatment::Only(values) => writeln!(
                refused,
                "| {names} | {} | {reason} |",
                quoted(values.iter().copied(), ", ")
            )?,
        }
    }
    for (owner, names) in others::OTHERS {
        writeln!(skipped, "| {} | it is for {owner} |", quoted(names.split_whitespace(), ", "))?;
    }
    Ok(page + &skipped + &refused)
}

#[test]
fn the_reference_is_current() {
    let page = std::fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    let (introduction, _) = page.split_once(MARK).expect("the mark before the tables");
    let current = format!("{introduction}{MARK}{}", tables().unwrap());
    if std::env::var_os("KLAMM_WRITE_DOCS").is_some() {
        std::fs::write(PATH, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap().replace("\r\n", "\n") == current,
        "docs/configuration.md is stale: run KLAMM_WRITE_DOCS=1 cargo test --lib reference"
    );
}
