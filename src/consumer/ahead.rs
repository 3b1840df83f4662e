//! Decompressing a backlog on other cores, ahead of the application. That pays for gzip and zstd.
//! With lz4 and snappy, moving the records between cores costs what it saves.
//!
//! It is only ever a short cut. A piece is a copy of a reader at a later batch, and if no helper has
//! got through it in time, for whatever reason, the application's task decodes those batches itself.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use tokio::runtime::Handle;

use super::budget::{Budget, Charge};
use crate::batch::{BadBatch, BatchReader, Decoder, Run};
use crate::config::ConsumerSettings;
use crate::engine::after_unlock;
use crate::util::{KIB, MIB, Pool, cores, lock};

/// With more, one task's reading of the records is the limit.
const MOST_HELPERS: usize = 7;
/// For each thread that decodes, so that a helper seldom runs out, and is seldom waited for.
const PIECES_PER_THREAD: usize = 4;
/// As fetched. It usually makes one run.
const PIECE_BYTES: usize = 32 * KIB;
/// Less is not worth another thread.
const SMALLEST_PIECE: usize = 8 * KIB;
/// A piece is charged as much as the last run took, but no less than this.
const LEAST_CHARGE: usize = 256 * KIB;
/// A batch that decompresses to more is left to the application's task, which bounds the memory.
const LARGEST_BATCH: usize = MIB + MIB / 4;

/// One consumer's blocking threads, which run only while there are pieces.
pub(super) struct Helpers {
    runtime: Handle,
    window: usize,
    /// For pieces: a quarter as much as `fetch.buffer.bytes`.
    room: Budget,
    charge: usize,
    bench: Arc<Mutex<Workbench>>,
}

struct Workbench {
    /// Helpers take the newest, which the application needs last.
    jobs: Vec<Weak<Mutex<Job>>>,
    /// One for each helper that is not running.
    decoders: Vec<Decoder>,
}

/// Its lock is held while it is decoded.
enum Job {
    Waiting { reader: BatchReader, size: usize },
    Done { run: Run, after: BatchReader },
    Void,
}

struct Piece {
    /// What a reader has [remaining](BatchReader::remaining) when it gets here.
    remaining: usize,
    after: BatchReader,
    job: Arc<Mutex<Job>>,
    _room: Charge,
}

/// The pieces that lie ahead of one reader, in order.
#[derive(Default)]
pub(super) struct Pieces(VecDeque<Piece>);

impl Helpers {
    /// `None` on a runtime that was given only one thread, and for a small budget.
    pub(super) fn new(runtime: &Handle, pool: &Pool, settings: &ConsumerSettings) -> Option<Self> {
        let count = (runtime.metrics().num_workers().min(cores()) - 1).min(MOST_HELPERS);
        let room = *settings.fetch_buffer_bytes / 4;
        let largest = LARGEST_BATCH.min(*settings.max_decompressed_batch_bytes);
        let decoder = |_| Decoder::new(pool.clone(), largest, *settings.check_crcs);
        let bench = Workbench { jobs: Vec::new(), decoders: (0..count).map(decoder).collect() };
        let window = (count + 1) * PIECES_PER_THREAD;
        (count > 0 && room >= LARGEST_BATCH).then(|| Self {
            runtime: runtime.clone(),
            window,
            room: Budget::new(room),
            charge: LEAST_CHARGE,
            bench: Arc::new(Mutex::new(bench)),
        })
    }

    /// Notes the latest run, and returns whether what follows it is likely to be worth looking at.
    pub(super) fn follow(&mut self, run: &Run) -> bool {
        self.charge = run.size().max(LEAST_CHARGE);
        run.is_compressed() && run.size() >= 2 * SMALLEST_PIECE
    }

    /// How many pieces there may be.
    pub(super) fn window(&self) -> usize {
        self.window
    }

    /// Starts a helper for every two pieces that wait.
    pub(super) fn start(&self) {
        let Workbench { jobs, decoders } = &mut *lock(&self.bench);
        jobs.retain(|job| job.strong_count() > 0);
        for decoder in decoders.drain(decoders.len().saturating_sub(jobs.len() / 2)..) {
            let (runtime, bench) = (self.runtime.clone(), self.bench.clone());
            after_unlock(move || drop(runtime.spawn_blocking(move || help(&bench, decoder))));
        }
    }
}

fn help(bench: &Mutex<Workbench>, mut decoder: Decoder) {
    loop {
        let mut locked = lock(bench);
        let Some(job) = locked.jobs.pop() else { return locked.decoders.push(decoder) };
        drop(locked);
        let Some(job) = job.upgrade() else { continue };
        let job = &mut *lock(&job);
        if let Job::Waiting { mut reader, size } = std::mem::replace(job, Job::Void)
            && let Ok(Some(run)) = reader.next_run_within(size, &mut decoder)
        {
            *job = Job::Done { run, after: reader };
        }
    }
}

impl Pieces {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Gives the helpers the next piece of what `reader` has left, and returns whether it could.
    pub(super) fn extend(&mut self, reader: &BatchReader, helpers: &Helpers) -> bool {
        let Some(room) = helpers.room.try_reserve(helpers.charge) else { return false };
        let start = self.0.back().map_or(reader, |last| &last.after);
        let (mut after, remaining) = (start.clone(), start.remaining());
        after.pass_over_slow_batches(PIECE_BYTES);
        let size = remaining - after.remaining();
        if size < SMALLEST_PIECE {
            return false;
        }
        let job = Arc::new(Mutex::new(Job::Waiting { reader: start.clone(), size }));
        lock(&helpers.bench).jobs.push(Arc::downgrade(&job));
        self.0.push_back(Piece { remaining, after, job, _room: room });
        true
    }

    /// As [`BatchReader::next_run`]. It waits for a helper that is in the middle of that run, which
    /// is quicker than starting over.
    pub(super) fn next_run(
        &mut self,
        reader: &mut BatchReader,
        decoder: &mut Decoder,
    ) -> Result<Option<Run>, BadBatch> {
        if self.0.front().is_some_and(|piece| piece.remaining == reader.remaining())
            && let Some(piece) = self.0.pop_front()
            && let Job::Done { run, after } = std::mem::replace(&mut *lock(&piece.job), Job::Void)
        {
            *reader = after;
            return Ok(Some(run));
        }
        let until = self.0.front().map_or(0, |piece| piece.remaining);
        reader.next_run_within(reader.remaining() - until, decoder)
    }
}
