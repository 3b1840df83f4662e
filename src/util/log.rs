//! Log lines that say whose they are.
//!
//! The names are fields of each event. In a span they would be lost to a filter that leaves the span
//! out, and a tracing exporter would keep the span's events for as long as the client lives.

use std::sync::Arc;

tokio::task_local! {
    static SCOPE: LogScope;
}

/// The client or the handle that some work is done for.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogScope(Option<Arc<Names>>);

#[derive(Debug)]
struct Names {
    client_id: String,
    group: Option<String>,
}

impl LogScope {
    pub(crate) fn new(client_id: &str, group: Option<&str>) -> Self {
        Self(Some(Arc::new(Names { client_id: client_id.into(), group: group.map(Into::into) })))
    }

    pub(crate) fn current() -> Self {
        SCOPE.try_with(Self::clone).unwrap_or_default()
    }

    pub(crate) fn client_id(&self) -> Option<&str> {
        Some(&self.0.as_ref()?.client_id)
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.0.as_ref()?.group.as_deref()
    }

    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self.clone(), work)
    }

    pub(crate) fn wrap<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPE.scope(self.clone(), work)
    }
}

/// Logs as a macro of `tracing` does, with the fields of the present [`LogScope`]. Under an engine's
/// lock, use `engine::log!`.
macro_rules! emit {
    ($level:ident, $($line:tt)*) => {{
        let scope = $crate::util::LogScope::current();
        tracing::$level!(client_id = scope.client_id(), group = scope.group(), $($line)*)
    }};
}
pub(crate) use emit;
