//! What the benchmarks' values are cut from.

/// `size` bytes of JSON events, the same in every run.
pub(crate) fn text(size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let events = std::iter::repeat_with(|| {
        let (id, user, page) = (random.u32(..10_000_000), random.u16(..), random.u16(..3000));
        format!(r#"{{"id":{id},"user":"u{user}","event":"view","page":"/p/{page}"}}"#)
    });
    events.flat_map(String::into_bytes).take(size).collect()
}
