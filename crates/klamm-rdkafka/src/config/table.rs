//! librdkafka's defaults, ranges and aliases. klamm knows which names exist, and their other values.

use klamm::ClientBuilder;

use crate::types::RDKafkaConfRes::{self, RD_KAFKA_CONF_INVALID, RD_KAFKA_CONF_UNKNOWN};

/// It is for this crate, so klamm does not know it.
pub(super) const MOCK_BROKERS: &str = "test.mock.num.brokers";

/// The default, the least, the most, and the main name. Each may be empty.
fn row(name: &str) -> Option<[&'static str; 4]> {
    let mut rows = include_str!("properties.tsv").lines().map(|line| line.split('\t'));
    let mut cells = rows.find_map(|mut cells| (cells.next() == Some(name)).then_some(cells))?;
    Some([(); 4].map(|()| cells.next().unwrap_or_default()))
}

pub(super) fn main_name(name: &str) -> &str {
    let bare = name
        .strip_prefix("topic.")
        .filter(|it| row(name).is_none() && !it.contains("commit") && row(it).is_some());
    let name = bare.unwrap_or(name);
    row(name).map(|[.., main]| main).filter(|it| !it.is_empty()).unwrap_or(name)
}

pub(super) fn default(name: &str) -> Option<&'static str> {
    row(main_name(name)).map(|[default, ..]| default)
}

pub(super) fn number(text: &str) -> Option<f64> {
    let hexadecimal = text.strip_prefix("0x").and_then(|it| u32::from_str_radix(it, 16).ok());
    hexadecimal.map(f64::from).or_else(|| text.trim().parse().ok())
}

fn klamms_verdict(name: &str, value: &str) -> klamm::Result<()> {
    ClientBuilder::from_properties([(name, value)]).check()
}

pub(super) fn is_known(name: &str) -> bool {
    name == MOCK_BROKERS
        || klamms_verdict(name, "")
            .err()
            .is_none_or(|it| !it.to_string().starts_with("unknown setting"))
}

pub(super) fn check(name: &str, value: &str) -> Result<(), (RDKafkaConfRes, String)> {
    let range =
        if name == MOCK_BROKERS { Some(["", "0", "100", ""]) } else { row(main_name(name)) };
    if let Some([_, least, most, _]) = range
        && let Some(range) = number(least).zip(number(most)).map(|(least, most)| least..=most)
        && number(value).map_or(value != "all", |it| !range.contains(&it))
    {
        let problem = format!(
            "Configuration property \"{name}\" value {value} is outside allowed range {least}..{most}\n"
        );
        return Err((RD_KAFKA_CONF_INVALID, problem));
    }
    match klamms_verdict(name, value) {
        Err(error) if name != MOCK_BROKERS => Err((
            if is_known(name) { RD_KAFKA_CONF_INVALID } else { RD_KAFKA_CONF_UNKNOWN },
            error.to_string(),
        )),
        _ => Ok(()),
    }
}
