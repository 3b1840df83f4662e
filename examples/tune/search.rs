//! Changing one knob at a time, and keeping what is clearly better.

use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Result;
use crate::noise::Noise;
use crate::sample::Sample;
use crate::scratch::Scratch;
use crate::trial::{Choice, Measure, Trial};

const PARTITIONS: i32 = 6;
/// Short trials vary by about this much, so a change must gain more to be kept.
const MARGIN: f64 = 1.15;
/// The settings as given are measured again after every so many changes, to show the noise.
const BETWEEN_REPEATS: usize = 8;
/// The shares of a choice's capacity at which it is tried, until one meets the goal.
const LOADS: [f64; 4] = [0.7, 0.45, 0.25, 0.05];

#[derive(Clone, Copy, PartialEq, PartialOrd, clap::ValueEnum)]
pub(crate) enum Acks {
    #[value(name = "0")]
    None,
    #[value(name = "1")]
    Leader,
    #[value(alias = "-1")]
    All,
}

#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub(crate) p99: Duration,
    pub(crate) rate: Option<u32>,
    pub(crate) acks: Acks,
}

impl Goal {
    pub(crate) fn is_met(&self, measure: Measure) -> bool {
        measure.p99 <= self.p99
    }

    fn prefers(&self, new: Measure, old: Measure) -> bool {
        match (self.is_met(new), self.is_met(old)) {
            (true, true) if self.rate.is_none() => new.rate > old.rate * MARGIN,
            (true, false) => true,
            (false, true) => false,
            _ => new.p99.mul_f64(MARGIN) + Duration::from_millis(1) < old.p99,
        }
    }
}

/// One thing to try on top of the best choice so far.
struct Change {
    settings: Vec<(&'static str, String)>,
    partitions: i32,
    may_be_kept: bool,
}

impl Change {
    fn of(name: &'static str, value: impl ToString) -> Self {
        Self {
            settings: vec![(name, value.to_string())],
            partitions: PARTITIONS,
            may_be_kept: true,
        }
    }

    fn and(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    fn label(&self) -> String {
        match self.settings.first() {
            Some((name, value)) => format!("{name}={value}"),
            None => format!("{} partitions", self.partitions),
        }
    }
}

fn changes(goal: &Goal, sample: &Sample) -> Vec<Change> {
    let millis = goal.p99.as_millis();
    let codec = |name| Change {
        may_be_kept: sample.can_judge_codecs(),
        ..Change::of("compression.type", name)
    };
    let gather = |bytes| {
        Change::of("fetch.min.bytes", bytes).and("fetch.max.wait.ms", (millis / 4).clamp(1, 100))
    };
    let acks = |(level, name)| Change {
        may_be_kept: level >= goal.acks,
        ..Change::of("acks", name).and("enable.idempotence", false)
    };
    // The partition count is the topic's, and no setting of a client.
    let topic = |partitions| Change { settings: Vec::new(), partitions, may_be_kept: false };
    let mut changes = Vec::from(["lz4", "snappy", "zstd", "gzip"].map(codec));
    changes.extend([16_384, 65_536, 1_000_000].map(|size| Change::of("batch.size", size)));
    let lingers = [1, 5, 20].into_iter().filter(|linger| *linger <= millis);
    changes.extend(lingers.map(|linger| Change::of("linger.ms", linger)));
    changes.extend([4 << 20, 128 << 20].map(|size| Change::of("buffer.memory", size)));
    changes.extend([16 << 10, 256 << 10].map(gather));
    changes.extend([256 << 10, 4 << 20].map(|size| Change::of("max.partition.fetch.bytes", size)));
    changes.extend([(Acks::Leader, "1"), (Acks::None, "0")].map(acks));
    changes.extend([1, 3, 24].map(topic));
    changes
}

pub(crate) struct Row {
    pub(crate) label: String,
    /// Records a second with no regard for latency, unless the goal has a rate.
    pub(crate) capacity: Option<f64>,
    pub(crate) outcome: std::result::Result<Measure, String>,
    pub(crate) note: Note,
}

#[derive(Clone, Copy)]
pub(crate) enum Note {
    None,
    AsGiven,
    OnlyCompared,
    Kept,
    NoClearGain,
    Winner,
}

pub(crate) struct Findings {
    pub(crate) goal: Goal,
    pub(crate) rows: Vec<Row>,
    pub(crate) winner: (Choice, Measure),
    pub(crate) noise: Noise,
}

pub(crate) struct Search<'a> {
    scratch: &'a mut Scratch,
    sample: Arc<Sample>,
    goal: Goal,
    changes: Vec<Change>,
    /// How long each choice gets.
    slot: Duration,
    /// The most records a second so far.
    best_rate: f64,
    rows: Vec<Row>,
    progress: ProgressBar,
}

impl<'a> Search<'a> {
    pub(crate) fn new(
        scratch: &'a mut Scratch,
        sample: Arc<Sample>,
        goal: Goal,
        length: Duration,
    ) -> Self {
        let changes = changes(&goal, &sample);
        // A warm-up and the start come first, and both finalists are run again.
        let steps = (changes.len() + (changes.len() - 1) / BETWEEN_REPEATS) as u32 + 4;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left: {msg}");
        let progress = ProgressBar::new(steps.into()).with_finish(ProgressFinish::AndClear);
        let progress = progress.with_style(style.expect("the template is valid"));
        Self {
            scratch,
            sample,
            goal,
            changes,
            slot: length / steps,
            best_rate: 0.0,
            rows: Vec::new(),
            progress,
        }
    }

    pub(crate) async fn run(mut self) -> Result<Findings> {
        let start = Choice { settings: [("acks", "all".into())].into(), partitions: PARTITIONS };
        self.try_out("warm-up", &start).await?;
        self.rows.clear();
        let mut best = (start.clone(), self.try_out("as given, acks=all", &start).await?);
        self.note(Note::AsGiven);
        let mut repeats = vec![best.1];
        for (index, change) in std::mem::take(&mut self.changes).into_iter().enumerate() {
            if index > 0 && index % BETWEEN_REPEATS == 0 {
                repeats.extend(self.repeat(&start).await);
            }
            let mut choice = Choice { partitions: change.partitions, ..best.0.clone() };
            choice.settings.extend(change.settings.iter().cloned());
            // A cluster may refuse one choice, as it may a codec. Its row says so.
            let Ok(measure) = self.try_out(&change.label(), &choice).await else { continue };
            if !change.may_be_kept {
                self.note(Note::OnlyCompared);
            } else if self.goal.prefers(measure, best.1) {
                self.note(Note::Kept);
                best = (choice, measure);
            }
        }
        repeats.extend(self.repeat(&start).await);
        // The best of many short trials is partly the luckiest, so it must win once more, and against
        // the luckiest of the settings as given.
        let mut winner = (start.clone(), repeats[repeats.len() - 1]);
        if best.0 != start {
            let again = self.try_out("all that was kept, again", &best.0).await.ok();
            let won = again.filter(|it| repeats.iter().all(|given| self.goal.prefers(*it, *given)));
            self.note(if won.is_some() { Note::Winner } else { Note::NoClearGain });
            winner = won.map_or(winner, |measure| (best.0, measure));
        }
        let noise = Noise::of(&repeats, &self.goal);
        Ok(Findings { goal: self.goal, rows: self.rows, winner, noise })
    }

    async fn repeat(&mut self, as_given: &Choice) -> Option<Measure> {
        let measure = self.try_out("as given, again", as_given).await;
        self.note(Note::AsGiven);
        measure.ok()
    }

    fn note(&mut self, note: Note) {
        self.rows.last_mut().into_iter().for_each(|row| row.note = note);
    }

    async fn try_out(&mut self, label: &str, choice: &Choice) -> Result<Measure> {
        self.progress.set_message(label.to_owned());
        let measured = self.measure(choice).await;
        self.progress.inc(1);
        self.rows.push(Row {
            label: label.into(),
            capacity: measured.as_ref().ok().and_then(|(capacity, _)| *capacity),
            outcome: measured.as_ref().map(|(_, it)| *it).map_err(ToString::to_string),
            note: Note::None,
        });
        measured.map(|(_, measure)| measure)
    }

    async fn measure(&mut self, choice: &Choice) -> Result<(Option<f64>, Measure)> {
        if let Some(rate) = self.goal.rate {
            return Ok((None, self.run_once(choice, Some(rate.into()), self.slot * 4 / 5).await?));
        }
        let capacity = self.run_once(choice, None, self.slot / 5).await?.rate;
        let mut lowest: Option<Measure> = None;
        for load in LOADS {
            let measure = self.run_once(choice, Some(capacity * load), self.slot / 4).await?;
            lowest = lowest.filter(|it| it.p99 < measure.p99).or(Some(measure));
            if self.goal.is_met(measure) {
                break;
            }
        }
        Ok((Some(capacity), lowest.expect("there are loads")))
    }

    async fn run_once(
        &mut self,
        choice: &Choice,
        rate: Option<f64>,
        length: Duration,
    ) -> Result<Measure> {
        let mut trial = Trial::start(self.scratch, choice, &self.sample).await?;
        // On a slow link, a full buffer.memory would take far longer to drain than a run has.
        let affordable = (self.best_rate * length.as_secs_f64() * 4.0) as usize;
        let most_bytes = (affordable * self.sample.mean_size()).clamp(256 << 10, 128 << 20);
        let measure = trial.run(&self.sample, rate, length, most_bytes).await;
        self.best_rate = measure.iter().map(|it| it.rate).fold(self.best_rate, f64::max);
        self.scratch.add(trial.bytes());
        measure
    }
}
