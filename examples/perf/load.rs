//! Sending records on a schedule.

use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm::{Client, Producer, Record};
use tokio::task::JoinSet;

use crate::meter::Meter;
use crate::print_advice;

pub(crate) struct Load {
    pub(crate) topic: String,
    pub(crate) size: usize,
    pub(crate) rate: Option<u64>,
    pub(crate) records: u64,
    /// If records are stamped, whoever reads them does the measuring.
    pub(crate) stamps: Option<Stamps>,
}

impl Load {
    /// Timing every acknowledgement at full speed would cost more than sending does.
    const TIMED_PER_SECOND: u64 = 20_000;
    const UNPACED_TIMED_ONE_IN: u64 = 100;

    /// Returns how many records were written.
    pub(crate) async fn send(self, client: &Client, meter: &Arc<Meter>) -> klamm::Result<u64> {
        let (producer, meter) = (client.producer().build()?, meter.clone());
        // On a thread of its own, because tokio's timers are too coarse to keep the schedule.
        let runtime = tokio::runtime::Handle::current();
        let thread =
            tokio::task::spawn_blocking(move || runtime.block_on(self.run(producer, meter)));
        thread.await.expect("the sending thread panicked")
    }

    async fn run(self, producer: Producer, meter: Arc<Meter>) -> klamm::Result<u64> {
        let mut values = Values::new(self.size);
        let timed_one_in =
            self.rate.map_or(Self::UNPACED_TIMED_ONE_IN, |it| it.div_ceil(Self::TIMED_PER_SECOND));
        let (mut start, mut sent, mut timed) = (meter.start(), 0, JoinSet::new());
        while sent < self.records && !meter.is_stopping() {
            let is_timed = self.stamps.is_some() || sent.is_multiple_of(timed_one_in);
            let due = match self.rate {
                Some(rate) => start + Duration::from_secs_f64(sent as f64 / rate as f64),
                None if is_timed => Instant::now(),
                None => start,
            };
            if self.rate.is_some() {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            let value = values.next();
            self.stamps.inspect(|stamps| stamps.write(value, due));
            let delivery = producer.send(Record::new(&self.topic, value)).await?;
            sent += 1;
            if sent == 1 && self.records > 1 {
                // The schedule starts again, so that connecting does not make every record late.
                producer.flush().await?;
                start = meter.start();
            }
            if is_timed && self.stamps.is_none() {
                let meter = meter.clone();
                timed.spawn(async move { delivery.await.map(|_| meter.time([due.elapsed()])) });
                while let Some(ended) = timed.try_join_next() {
                    ended.expect("a timing task panicked")?;
                }
            }
            if self.stamps.is_none() {
                meter.count(1, self.size);
            }
        }
        // Unlike closing, this has no deadline that a slow link could miss.
        producer.flush().await?;
        timed.join_all().await.into_iter().collect::<klamm::Result<()>>()?;
        print_advice(producer.metrics().advice());
        Ok(sent)
    }
}

/// Slices of made-up events.
struct Values {
    text: Vec<u8>,
    size: usize,
    next: usize,
}

impl Values {
    /// More than a codec looks back, so that repeating it gains nothing.
    const TEXT_SIZE: usize = 8 << 20;

    fn new(size: usize) -> Self {
        let text = crate::events::made_up().flat_map(String::into_bytes);
        Self { text: text.take(Self::TEXT_SIZE.max(size)).collect(), size, next: 0 }
    }

    fn next(&mut self) -> &mut [u8] {
        let start = if self.next + self.size > self.text.len() { 0 } else { self.next };
        self.next = start + self.size;
        &mut self.text[start..self.next]
    }
}

/// The start of a value, which tells this run's records from others, and when each was due.
#[derive(Clone, Copy)]
pub(crate) struct Stamps {
    run: [u8; 8],
    epoch: Instant,
}

impl Stamps {
    pub(crate) const SIZE: usize = 16;

    pub(crate) fn new() -> Self {
        Self { run: fastrand::u64(..).to_le_bytes(), epoch: Instant::now() }
    }

    fn write(&self, value: &mut [u8], due: Instant) {
        let nanos = (due - self.epoch).as_nanos() as u64;
        value[..Self::SIZE].copy_from_slice([self.run, nanos.to_le_bytes()].as_flattened());
    }

    /// When the record was due, if it is of this run.
    pub(crate) fn read(&self, value: &[u8]) -> Option<Instant> {
        let nanos = value.strip_prefix(&self.run)?.first_chunk()?;
        self.epoch.checked_add(Duration::from_nanos(u64::from_le_bytes(*nanos)))
    }
}
