//! What a registry has answered. The converter's own caches keep errors, and requests that hang.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::error::{Error, ErrorKind, Result};
use crate::processing::describe_panic;
use crate::util::lock;

const MOST_ENTRIES: usize = 1000;

/// Whoever polls it drives it, so dropping one caller holds up no other.
type Lookup<V> = Shared<BoxFuture<'static, Result<Arc<V>>>>;

pub(super) struct Cache<K, V> {
    lookups: Mutex<HashMap<K, Lookup<V>>>,
    timeout: Duration,
}

impl<K: Eq + Hash, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { lookups: Mutex::default(), timeout }
    }

    /// Calls `look_up` unless an earlier lookup has succeeded, or is under way.
    pub(super) async fn get<Q, F>(&self, key: &Q, look_up: impl FnOnce() -> F) -> Result<Arc<V>>
    where
        K: Borrow<Q>,
        Q: ToOwned<Owned = K> + Eq + Hash + ?Sized,
        F: Future<Output = Result<V>> + Send + 'static,
    {
        let lookup = {
            let mut lookups = lock(&self.lookups);
            match lookups.get(key).map(|lookup| (lookup, lookup.peek())) {
                Some((_, Some(Ok(found)))) => return Ok(found.clone()),
                Some((under_way, None)) => under_way.clone(),
                Some((_, Some(Err(_)))) | None => {
                    make_room(&mut lookups);
                    let lookup = guarded(look_up(), self.timeout).boxed().shared();
                    lookups.insert(key.to_owned(), lookup.clone());
                    lookup
                }
            }
        };
        lookup.await
    }
}

/// Bad records can name any number of ids. Their failures go first, so that they evict no schema.
fn make_room<K, V>(lookups: &mut HashMap<K, Lookup<V>>) {
    if lookups.len() >= MOST_ENTRIES {
        lookups.retain(|_, lookup| matches!(lookup.peek(), Some(Ok(_))));
    }
    if lookups.len() >= MOST_ENTRIES {
        lookups.clear();
    }
}

async fn guarded<V>(lookup: impl Future<Output = Result<V>>, limit: Duration) -> Result<Arc<V>> {
    // A panic would poison the shared future for good, and says nothing against the record.
    match AssertUnwindSafe(tokio::time::timeout(limit, lookup)).catch_unwind().await {
        Ok(Ok(outcome)) => outcome.map(Arc::new),
        Ok(Err(_)) => {
            Err(Error::timeout(format!("the schema registry gave no answer in {limit:?}"), None))
        }
        Err(panic) => {
            let message = format!("the schema lookup failed: {}", describe_panic(&*panic));
            Err(Error::new(ErrorKind::Encoding, message).retriable())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn neither_a_hang_nor_a_panic_is_kept() {
        let cache = Cache::<u32, u32>::new(Duration::from_secs(1));
        assert!(cache.get(&1, pending).now_or_never().is_none());
        let joined = cache.get(&1, || ready(Ok(7))).await.unwrap_err();
        assert_eq!(joined.kind(), ErrorKind::Timeout);
        assert!(cache.get(&1, || async { panic!("odd") }).await.unwrap_err().is_retriable());
        assert_eq!(*cache.get(&1, || ready(Ok(7))).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn failures_evict_no_schema_and_the_size_is_limited() {
        let cache = Cache::<usize, usize>::new(Duration::from_secs(1));
        cache.get(&0, || ready(Ok(7))).await.unwrap();
        for id in 1..3 * MOST_ENTRIES {
            cache.get(&id, || ready(Err(Error::config("unknown")))).await.unwrap_err();
        }
        assert_eq!(*cache.get(&0, || ready(Ok(8))).await.unwrap(), 7);
        for id in 1..3 * MOST_ENTRIES {
            cache.get(&id, || ready(Ok(id))).await.unwrap();
            assert!(lock(&cache.lookups).len() <= MOST_ENTRIES);
        }
    }
}
