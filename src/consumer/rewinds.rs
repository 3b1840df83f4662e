//! Telling an application that keeps trying the same records again from one that gets further.

use std::ops::Range;

use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Rewinds(Option<Box<Last>>);

struct Last {
    /// What it went back over.
    offsets: Range<i64>,
    at: Instant,
    /// Whether the one before went to the same offset.
    is_repeat: bool,
}

impl Rewinds {
    pub(super) fn add(&mut self, offsets: Range<i64>, at: Instant) {
        let is_repeat = self.0.as_ref().is_some_and(|last| last.offsets.start == offsets.start);
        self.0 = Some(Box::new(Last { offsets, at, is_repeat }));
    }

    /// The offset that it keeps going back to. It may be well into its next attempt, with some more
    /// records than last time, so only a commit, time or a long way show that it has got past.
    pub(super) fn repeated_offset(
        &self,
        finished: Option<i64>,
        committed: Option<i64>,
        is_recent: impl FnOnce(Instant) -> bool,
    ) -> Option<i64> {
        let Last { offsets: Range { start, end }, at, .. } =
            *self.0.as_deref().filter(|it| it.is_repeat)?;
        let attempt = start..=end.saturating_add(end.saturating_sub(start));
        let is_past = committed.is_some_and(|it| it > start && attempt.contains(&it));
        let is_trying = attempt.contains(&finished?) && !is_past && is_recent(at);
        (finished == Some(start) || is_trying).then_some(start)
    }
}
