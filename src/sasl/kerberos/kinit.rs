//! The command that puts a ticket in the cache. GSSAPI takes a keytab only from the environment of
//! the whole process.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::sasl::Given;
use crate::util::{emit, lock};

pub(super) struct Kinit {
    program: OsString,
    /// A shell command may have a password in it.
    arguments: Vec<OsString>,
    /// If it is given the path of one.
    keytab: Option<String>,
    /// After a run that the KDC refused. A few of those in a row can lock the account.
    pause: Duration,
    last_run: Mutex<Option<(Instant, Result<()>)>>,
}

impl Kinit {
    const PATIENCE: Duration = Duration::from_secs(30);
    const LEAST_PAUSE: Duration = Duration::from_secs(10);
    const PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(1);

    /// `None` if tickets are someone else's job.
    pub(super) fn new(given: &Given) -> Result<Option<Self>> {
        let login = &given.kerberos;
        let command = login.kinit.non_empty().unwrap_or("kinit");
        // librdkafka's default.
        let principal = login.principal.as_deref().unwrap_or("kafkaclient");
        // Java also takes a URL.
        let keytab = login.keytab.as_deref().map(|it| it.to_string_lossy());
        let keytab = keytab.as_deref().map(|it| it.strip_prefix("file:").unwrap_or(it));
        let is_program = !command.contains(char::is_whitespace)
            && Path::new(command)
                .file_name()
                .is_some_and(|it| it.to_string_lossy().starts_with("kinit"));
        let of = |program: &str, arguments: &[&str]| {
            Some(Self {
                program: program.into(),
                arguments: arguments.iter().map(Into::into).collect(),
                keytab: keytab
                    .filter(|_| is_program)
                    .map(|it| it.trim_start_matches("FILE:").into()),
                pause: login.pause.max(Self::LEAST_PAUSE),
                last_run: Mutex::default(),
            })
        };
        Ok(match keytab {
            _ if !is_program => {
                let values = [
                    ("sasl.kerberos.keytab", keytab.unwrap_or_default()),
                    ("sasl.kerberos.principal", principal),
                    ("sasl.kerberos.service.name", &login.service),
                    ("sasl.username", &given.username),
                    ("sasl.password", given.password.expose()),
                ];
                of("/bin/sh", &["-c", &filled_in(command, &values)?])
            }
            Some(keytab) => of(command, &["-k", "-t", keytab, "--", principal]),
            None if login.uses_keytab => of(command, &["-k", "--", principal]),
            None if login.renews_ticket => of(command, &["-R"]),
            None => None,
        })
    }

    /// Whether it says who the client is, and does not merely renew what the cache has.
    pub(super) fn logs_in(&self) -> bool {
        self.arguments != ["-R"]
    }

    pub(super) fn has_run_lately(&self) -> bool {
        lock(&self.last_run).as_ref().is_some_and(|(at, _)| at.elapsed() < self.pause)
    }

    /// Repeats a recent failure in place of running again.
    pub(super) async fn run(&self) -> Result<()> {
        let last_run = lock(&self.last_run).clone();
        if let Some((at, Err(error))) = &last_run
            && at.elapsed()
                < if error.is_retriable() { Self::PAUSE_AFTER_OUTAGE } else { self.pause }
        {
            return Err(error.clone());
        }
        let outcome = self.run_now().await;
        match (&outcome, last_run) {
            (Ok(()), _) => emit!(debug, "got a Kerberos ticket"),
            (Err(_), Some((_, Err(_)))) => {}
            (Err(error), _) => emit!(warn, %error, "kinit failed"),
        }
        *lock(&self.last_run) = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn run_now(&self) -> Result<()> {
        if let Some(path) = &self.keytab {
            // kinit would only say that it has no suitable key.
            tokio::fs::File::open(path).await.map_err(|cause| {
                Error::new(
                    ErrorKind::Authentication,
                    format!("cannot read sasl.kerberos.keytab {path}"),
                )
                .caused_by(cause)
            })?;
        }
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(Self::PATIENCE, command.output())
            .await
            .map_err(|_| Error::timeout(format!("kinit took over {:?}", Self::PATIENCE), None))?
            .map_err(|cause| {
                let advice = "install Kerberos's client tools, or set sasl.kerberos.kinit.cmd";
                Error::new(ErrorKind::Authentication, "cannot run kinit")
                    .caused_by(cause)
                    .hint(advice)
            })?;
        if output.status.success() {
            return Ok(());
        }
        // A shell's own complaints can quote the command.
        let said = String::from_utf8_lossy(&output.stderr);
        let reason = said.lines().rfind(|line| line.starts_with("kinit")).map(str::to_owned);
        let reason = reason
            .unwrap_or_else(|| format!("sasl.kerberos.kinit.cmd ended with {}", output.status));
        let is_unreachable = ["Cannot contact any KDC", "Cannot resolve", "unable to reach"]
            .iter()
            .any(|it| reason.contains(it));
        let kind = if is_unreachable { ErrorKind::Network } else { ErrorKind::Authentication };
        Err(Error::new(kind, format!("cannot get a Kerberos ticket: {reason:.500}")))
    }
}

/// Puts in the value for each `%{name}`.
fn filled_in(command: &str, values: &[(&str, &str)]) -> Result<String> {
    let mut parts = command.split("%{");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}').unwrap_or_default();
        let Some((_, value)) = values.iter().find(|it| it.0 == name) else {
            let names = Vec::from_iter(values.iter().map(|it| it.0)).join(", ");
            return Err(Error::config(format!(
                "in sasl.kerberos.kinit.cmd, %{{...}} takes only {names}"
            )));
        };
        filled.extend([value, rest]);
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_that_is_refused_is_not_run_again_at_once() {
        let runs = tempfile::NamedTempFile::new().unwrap();
        let mut given = Given::default();
        given.kerberos.kinit = format!("echo >>{}; false", runs.path().display()).into();
        let kinit = Kinit::new(&given).unwrap().unwrap();
        for _ in 0..3 {
            assert_eq!(kinit.run().await.unwrap_err().kind(), ErrorKind::Authentication);
        }
        assert_eq!(std::fs::read(&runs).unwrap(), b"\n");
    }
}
