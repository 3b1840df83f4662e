//! Settings from environment variables.

use std::ffi::OsString;

use super::{Scope, Settings, names};
use crate::error::Error;

impl Settings {
    /// Sets the property of each variable that begins with `prefix` and an underscore.
    pub(crate) fn set_from_env(
        &mut self,
        prefix: &str,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) {
        let prefix = format!("{}_", prefix.trim_end_matches('_'));
        let mut variables: Vec<_> = variables.into_iter().collect();
        // Of two names for one setting, the same one wins every time.
        variables.sort();
        let providers = format!("{prefix}CONFIG_PROVIDERS");
        variables.sort_by_key(|(variable, _)| !variable.to_string_lossy().starts_with(&providers));
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let Some(rest) = variable.strip_prefix(&prefix) else { continue };
            let result = match value.to_str() {
                _ if belongs_to_others(rest) => {
                    tracing::debug!("skipping {variable}, which is no client setting");
                    Ok(())
                }
                Some(value) => self.try_set(Scope::Client, &names::of_variable(rest), value),
                None => Err(Error::config("its value is not UTF-8")),
            };
            self.note(result.map_err(|error| error.context(format_args!("variable {variable}"))));
        }
    }
}

/// Whether Kafka's scripts read this variable, or Kubernetes sets it for a service whose name
/// begins with the prefix.
fn belongs_to_others(name: &str) -> bool {
    ["HOME", "VERSION", "OPTS"].contains(&name)
        || name.ends_with("_OPTS")
        || name.ends_with("SERVICE_HOST")
        || name.split('_').any(|word| word == "PORT")
}
