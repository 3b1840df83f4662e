//! Apicurio, a gateway in front of it that can fail, and the Java libraries as a second opinion.

use std::process::Stdio;
use std::time::Duration;

use klamm::schema_registry::{Registry, SrSettings};
use support::{eventually_some, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::programs::text;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/apicurio");
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/registry/Peer.java");
const API: &str = "/apis/ccompat/v6";

async fn output(command: &mut Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
    text(&output.stdout)
}

pub(super) fn registry_at(url: &str) -> Registry {
    Registry::new(SrSettings::new_builder(url.into()).no_proxy().build().unwrap())
}

/// It is killed on drop.
pub(super) struct Apicurio {
    address: String,
    classpath: String,
    _process: Child,
}

impl Apicurio {
    pub(super) async fn start() -> Self {
        let classpath = output(Command::new(SCRIPT).arg("classpath")).await.trim().to_owned();
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(SCRIPT);
        command.args(["run", "0"]).stdin(Stdio::null());
        let append = || log.as_file().try_clone().unwrap();
        command.stdout(append()).stderr(append());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let address = eventually_some("Apicurio to listen", async || {
            let log = std::fs::read_to_string(log.path()).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "Apicurio has ended: {log}");
            Some(log.split_once("Listening on: http://")?.1.split_once('\n')?.0.to_owned())
        })
        .await;
        Self { address, classpath, _process: process }
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}{API}", self.address)
    }

    pub(super) fn registry(&self) -> Registry {
        registry_at(&self.url())
    }

    /// Runs `Peer.java`, which answers each command with a line.
    pub(super) async fn java(&self, commands: &[String]) -> Vec<String> {
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &self.classpath, PEER]);
        let printed = within("Peer.java", output(java.arg(self.url()).args(commands))).await;
        printed.lines().map(String::from).collect()
    }

    pub(super) async fn gateway(&self) -> Gateway {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, upstream) = (listener.local_addr().unwrap(), self.address.clone());
        let (mode, modes) = watch::channel(Mode::Open);
        let task = tokio::spawn(async move {
            loop {
                let client = listener.accept().await.unwrap().0;
                tokio::spawn(serve(client, upstream.clone(), modes.clone()));
            }
        });
        Gateway { url: format!("http://app:{PASSWORD}@{address}{API}"), mode, task }
    }
}

pub(super) const PASSWORD: &str = "hunter2";

#[derive(Clone, Copy, Debug)]
pub(super) enum Mode {
    Open,
    Cut,
    /// Such a connection stays silent for good.
    Silent,
    /// The rest of the response after `HTTP/1.1`.
    Answer(&'static str),
}

pub(super) struct Gateway {
    /// It has credentials, which Apicurio ignores.
    url: String,
    mode: watch::Sender<Mode>,
    task: JoinHandle<()>,
}

impl Gateway {
    pub(super) fn registry(&self) -> Registry {
        registry_at(&self.url)
    }

    /// Only klamm's own timeout ends its requests.
    pub(super) fn impatient_registry(&self) -> Registry {
        let mut settings = SrSettings::new_builder(self.url.clone());
        let settings = settings.no_proxy().set_timeout(Duration::from_secs(3600)).build().unwrap();
        Registry::new(settings).timeout(Duration::from_secs(2))
    }

    /// Also cuts the open connections.
    pub(super) fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    mut client: TcpStream,
    upstream: String,
    mut modes: watch::Receiver<Mode>,
) -> std::io::Result<()> {
    let mode = *modes.borrow_and_update();
    match mode {
        Mode::Open => {
            let mut upstream = TcpStream::connect(upstream).await?;
            tokio::select! {
                biased;
                _ = modes.changed() => {}
                _ = copy_bidirectional(&mut client, &mut upstream) => {}
            }
        }
        Mode::Cut => {}
        Mode::Silent => _ = copy(&mut client, &mut sink()).await?,
        Mode::Answer(response) => {
            client.read_u8().await?;
            client.write_all(format!("HTTP/1.1 {response}").as_bytes()).await?;
            client.shutdown().await?;
            // Closing with the request unread would reset the connection.
            copy(&mut client, &mut sink()).await?;
        }
    }
    Ok(())
}
