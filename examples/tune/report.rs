//! The table, the verdict and the properties file.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

use crate::search::{Findings, Note, Row};

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(crate) fn table(findings: &Findings) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["", "tried", "most records/s", "at records/s", "p99 ms", ""]);
    for (number, Row { label, capacity, outcome, note }) in (1..).zip(&findings.rows) {
        let note = match note {
            Note::None | Note::AsGiven => "",
            Note::OnlyCompared => "only compared",
            Note::Kept => "kept",
            Note::NoClearGain => "no clear gain",
            Note::Winner => "the winner",
        };
        let capacity = capacity.map_or(String::new(), |it| format!("{it:.0}"));
        let [rate, p99, note] = match outcome {
            Ok(it) => {
                [format!("{:.0}", it.rate), format!("{:.1}", millis(it.p99)), note.to_string()]
            }
            Err(error) => {
                [String::new(), String::new(), format!("failed: {}", error.escape_debug())]
            }
        };
        table.add_row([format!("{number}"), label.clone(), capacity, rate, p99, note]);
    }
    table
        .column_iter_mut()
        .skip(2)
        .take(3)
        .for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table
}

pub(crate) fn verdict(findings: &Findings) -> String {
    let Findings { goal, winner: (choice, measure), noise, .. } = findings;
    let subject = match choice.settings.len() {
        1 => "Nothing was clearly better than the settings as given, which",
        _ => "The winning settings",
    };
    let judgement = if goal.is_met(*measure) { "within" } else { "NOT within" };
    format!(
        "{subject} carried {:.0} records a second over {} partitions\nwith a p99 of {:.1} ms, {judgement} the goal of {:?}.\n{noise}",
        measure.rate,
        choice.partitions,
        millis(measure.p99),
        goal.p99
    )
}

/// Only what was searched is written, so no address and no secret is.
pub(crate) fn properties(findings: &Findings) -> String {
    let comment =
        format!("{}\nUse this on top of the settings that were given.", verdict(findings));
    let comment = comment.lines().map(|line| format!("# {line}\n"));
    let settings =
        findings.winner.0.settings.iter().map(|(name, value)| format!("{name}={value}\n"));
    comment.chain(settings).collect()
}
