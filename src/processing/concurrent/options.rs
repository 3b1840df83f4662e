//! What the application has chosen.

/// Which records must wait for each other. There is no order between partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// A record waits for the earlier ones of its partition that have the same key. One without a
    /// key waits for none.
    #[default]
    Key,
    /// A record waits for all earlier ones of its partition.
    Partition,
    /// No record waits for another.
    Unordered,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) limit: usize,
    pub(super) order: Order,
    pub(super) buffer_bytes: usize,
    /// The most records in one call.
    pub(super) batch_size: usize,
    pub(super) stops_at_end: bool,
}
