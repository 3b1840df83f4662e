//! The command that puts a ticket in the cache. GSSAPI takes a keytab only from the environment of
//! the whole process.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::error::{Error, ErrorKind, Result};
use crate::sasl::KerberosLogin;

pub(super) struct Kinit {
    program: OsString,
    /// A shell command may have a password in it.
    arguments: Vec<OsString>,
}

impl Kinit {
    const PATIENCE: Duration = Duration::from_secs(30);

    /// `None` if tickets are someone else's job.
    pub(super) fn new(login: &KerberosLogin) -> Result<Option<Self>> {
        let given = login.kinit.non_empty().unwrap_or("kinit");
        let principal = login.principal.as_deref().unwrap_or_default();
        // Java also takes a URL.
        let keytab = login.keytab.as_deref().map(|it| it.to_string_lossy());
        let keytab = keytab.as_deref().map(|it| it.strip_prefix("file:").unwrap_or(it));
        let is_program = !given.contains(char::is_whitespace)
            && Path::new(given)
                .file_name()
                .is_some_and(|it| it.to_string_lossy().starts_with("kinit"));
        let of = |program: &str, arguments: &[&str]| {
            Some(Self {
                program: program.into(),
                arguments: arguments.iter().map(Into::into).collect(),
            })
        };
        Ok(match keytab {
            _ if !is_program => {
                let command = given
                    .replace("%{sasl.kerberos.keytab}", keytab.unwrap_or_default())
                    .replace("%{sasl.kerberos.principal}", principal)
                    .replace("%{sasl.kerberos.service.name}", &login.service);
                of("/bin/sh", &["-c", &command])
            }
            Some(keytab) => {
                let path = keytab.strip_prefix("FILE:").unwrap_or(keytab);
                std::fs::File::open(path).map_err(|cause| {
                    Error::config(format!("cannot read sasl.kerberos.keytab {path}"))
                        .caused_by(cause)
                })?;
                of(given, &["-k", "-t", keytab, "--", principal])
            }
            None if login.renews_ticket => of(given, &["-R"]),
            None => None,
        })
    }

    pub(super) async fn run(&self) -> Result<()> {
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
