//! Times one client of one crate: `CRATE KIND BROKERS TOPIC RECORDS`.
#![allow(clippy::duplicate_mod, reason = "one source is built on both crates")]

#[path = "."]
mod ours {
    use klamm_rdkafka as rdkafka;
    pub mod bench;
}

#[path = "."]
mod theirs {
    use ::rdkafka;
    pub mod bench;
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [library, kind, brokers, topic, records] = &arguments[..] else {
        panic!("give CRATE KIND BROKERS TOPIC RECORDS")
    };
    let records = records.parse().unwrap();
    let run = if library == "rdkafka" { theirs::bench::run } else { ours::bench::run };
    let seconds = run(kind, brokers, topic, records).as_secs_f64();

    // The user's and the system's time are its 14th and 15th fields, in hundredths of a second.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let ticks: f64 = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|it| it.parse::<f64>().unwrap())
        .sum();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak: f64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    let records = records as f64;
    println!(
        "{kind} {library} {:.0} {:.0} {:.0}",
        ticks * 1e7 / records,
        records / seconds,
        peak / 1024.0
    );
}
