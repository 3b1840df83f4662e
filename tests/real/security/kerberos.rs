//! GSSAPI against MIT's KDC. The library reads its configuration from the environment, so the
//! clients are the examples, each with a ticket cache of its own.

use std::process::Stdio;

use futures::future::join_all;
use support::{Listener, OwnedKafka, RealKafka, eventually, within};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::tools::*;
use crate::programs::{example, text};

const PRINCIPALS: &str = "
    kdb5_util create -s -P master
    kadmin.local <<END
modprinc -maxrenewlife 1day krbtgt/KLAMM.TEST
addprinc -randkey kafka/localhost
addprinc -randkey -maxlife 15s -maxrenewlife 1day app
ktadd -k broker.keytab kafka/localhost
ktadd -k stale.keytab app
ktadd -k app.keytab app
addprinc -pw marker person
END";
const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";

struct Realm {
    folder: Workshop,
    kdc: Child,
}

impl Realm {
    async fn start() -> Self {
        let (folder, port) = (Workshop::alone(), free_port());
        let configuration = format!(
            "[libdefaults]
            default_realm = KLAMM.TEST
            dns_lookup_kdc = false
            dns_canonicalize_hostname = false
            qualify_shortname = \"\"
            [kdcdefaults]
            kdc_listen = 127.0.0.1:{port}
            kdc_tcp_listen = 127.0.0.1:{port}
            [realms]
            KLAMM.TEST = {{
                kdc = 127.0.0.1:{port}
                database_name = @/principals
                key_stash_file = @/stash
            }}\n"
        );
        folder.write("krb5.conf", &configuration);
        run(within_realm(&folder, Command::new("sh"), "setup").args(["-ec", PRINCIPALS])).await;
        let kdc =
            serve(within_realm(&folder, Command::new("krb5kdc"), "kdc").arg("-n"), port).await;
        Self { folder, kdc }
    }

    async fn broker(&self) -> OwnedKafka {
        let keytab = self.folder.path("broker.keytab");
        let login = format!(
            "{MODULE} isInitiator=false useKeyTab=true storeKey=true keyTab={keytab:?} \
             principal=\"kafka/localhost@KLAMM.TEST\"\\u003b"
        );
        let settings = [
            ("listener.name.sasl_plaintext.sasl.enabled.mechanisms", "GSSAPI"),
            ("listener.name.sasl_plaintext.gssapi.sasl.jaas.config", &login),
            ("sasl.kerberos.service.name", "kafka"),
            ("connections.max.reauth.ms", "5000"),
        ];
        let options = format!("-D{}", self.for_java());
        RealKafka::private_with(
            &[("KAFKA_HOST", "localhost"), ("JAVA_TOOL_OPTIONS", &options)],
            &settings,
        )
        .await
    }

    fn for_java(&self) -> String {
        format!("java.security.krb5.conf={}", self.folder.path("krb5.conf").display())
    }

    fn file(&self, kafka: &RealKafka, name: &str, settings: &str) -> String {
        let address =
            kafka.bootstrap_for(Listener::SaslPlaintext).replace("127.0.0.1", "localhost");
        let text =
            format!("bootstrap.servers={address}\nsecurity.protocol=SASL_PLAINTEXT\n{settings}");
        self.folder.write(&format!("{name}.properties"), &text)
    }

    fn command(&self, command: Command, cache: &str) -> Command {
        within_realm(&self.folder, command, cache)
    }

    async fn kinit(&self, cache: &str) {
        run(self.command(Command::new("kinit"), cache).args([
            "-r",
            "1h",
            "-kt",
            "app.keytab",
            "app",
        ]))
        .await;
    }

    /// What the `admin` example says when it cannot connect.
    async fn refusal(&self, kafka: &RealKafka, cache: &str, settings: &str) -> String {
        let mut admin = self.command(example("admin"), cache);
        let output = admin.args(["cluster", "-F", &self.file(kafka, cache, settings)]).output();
        let output = within("a refusal", output).await.unwrap();
        assert!(!output.status.success(), "{settings}");
        text(&output.stderr)
    }
}

fn within_realm(folder: &Workshop, mut command: Command, cache: &str) -> Command {
    let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
    command.current_dir(folder.path("")).env("PATH", path).env("KRB5CCNAME", folder.path(cache));
    command.envs(["KRB5_CONFIG", "KRB5_KDC_PROFILE"].map(|name| (name, folder.path("krb5.conf"))));
    command.env_remove("RUST_LOG").kill_on_drop(true);
    command
}

async fn run(command: &mut Command) {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
}

/// Each producer writes once with its first ticket, and once after that has expired.
async fn across_expiry(realm: &Realm, kafka: &RealKafka, logins: &[(&str, String)]) {
    let (topic, mut producers) = (kafka.topic(1).await, Vec::new());
    realm.kinit("renewed").await;
    for (cache, settings) in logins {
        let mut produce = realm.command(example("produce"), cache);
        produce.args(["-t", &topic, "-F", &realm.file(kafka, cache, settings)]);
        let mut producer = produce.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        producer.stdin.as_mut().unwrap().write_all(b"1\n").await.unwrap();
        producers.push(producer);
    }
    eventually("the first records", async || {
        kafka.end_offsets(&topic).await == [logins.len() as i64]
    })
    .await;

    // Nothing renews this one, and it is the newest.
    realm.kinit("left").await;
    let has_ticket = async || {
        realm.command(Command::new("klist"), "left").arg("-s").status().await.unwrap().success()
    };
    eventually("the tickets to expire", async || !has_ticket().await).await;
    for mut producer in producers {
        producer.stdin.take().unwrap().write_all(b"2\n").await.unwrap();
        let output = within("a producer", producer.wait_with_output()).await.unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
    }
    let expected = [1, 2].map(|number| vec![number; logins.len()]).concat();
    assert_eq!(kafka.java().read_numbers(&topic).await[&0], expected);
}

/// `person` has a ticket that outlasts the test.
async fn when_kinit_runs(realm: &Realm, kafka: &RealKafka, with_keytab: &str) {
    let connect = async |cache: &str, settings: &str| {
        run(realm.command(Command::new("sh"), cache).args(["-c", "echo marker | kinit person"]))
            .await;
        let file = realm.file(kafka, cache, settings);
        run(realm.command(example("admin"), cache).args(["cluster", "-F", &file])).await;
        let listed = realm.command(Command::new("klist"), cache).output().await.unwrap();
        text(&listed.stdout)
            .lines()
            .find_map(|it| it.strip_prefix("Default principal: "))
            .unwrap()
            .to_owned()
    };
    let by_shell = "sasl.mechanism=GSSAPI\nsasl.kerberos.kinit.cmd=kinit -kt app.keytab app";
    assert_eq!(connect("taken-over", by_shell).await, "app@KLAMM.TEST");
    let dummy = "sasl.kerberos.keytab=absent";
    assert_eq!(connect("dummy", dummy).await, "person@KLAMM.TEST");

    // A command that outlasts a connection's attempt is not started anew.
    let slow = format!(
        "{with_keytab}\nsocket.connection.setup.timeout.ms=1000\nsocket.connection.setup.timeout.max.ms=1000\n\
        sasl.kerberos.kinit.cmd=echo >>slow.runs; sleep 2; kinit -kt app.keytab app"
    );
    connect("slow", &slow).await;
    assert_eq!(realm.folder.text("slow.runs"), "\n");
}

#[tokio::test]
async fn keytabs_and_caches_log_in_across_a_tickets_expiry() {
    let mut realm = Realm::start().await;
    let kafka = realm.broker().await;
    let java = format!(
        "sasl.kerberos.service.name=kafka
        sasl.jaas.config={MODULE} useKeyTab=true storeKey=true keyTab=\"@/app.keytab\" principal=\"app@KLAMM.TEST\";"
    );
    let librdkafka =
        "sasl.mechanisms=GSSAPI\nsasl.kerberos.principal=app\nsasl.kerberos.keytab=@/app.keytab";
    java_logs_in(&kafka, [realm.for_java(), realm.file(&kafka, "control", &java)]).await;
    let control = realm.file(&kafka, "control", librdkafka);
    run(realm.command(Command::new("kcat"), "control").args(["-L", "-m", "60", "-F", &control]))
        .await;

    let by_shell = r#"sasl.kerberos.kinit.cmd=: marker; kinit -kt "%{sasl.kerberos.keytab}" %{sasl.kerberos.principal}"#;
    let logins = [
        ("java", java.clone()),
        ("librdkafka", librdkafka.into()),
        ("on-demand", format!("{librdkafka}\nsasl.kerberos.min.time.before.relogin=0")),
        (
            "password",
            "sasl.kerberos.principal=person\nsasl.password=marker\n\
             sasl.kerberos.kinit.cmd=echo %{sasl.password} | kinit %{sasl.kerberos.principal}"
                .into(),
        ),
        ("shell", format!("{librdkafka}\n{by_shell}")),
        (
            "renewed",
            format!(
                "sasl.jaas.config={MODULE} useTicketCache=true renewTGT=true ticketCache='@/renewed';"
            ),
        ),
    ];
    across_expiry(&realm, &kafka, &logins).await;
    when_kinit_runs(&realm, &kafka, librdkafka).await;

    let mistakes = [
        ("left", "sasl.mechanism=GSSAPI".into(), "expired"),
        ("none", "sasl.mechanism=GSSAPI".into(), "there is no valid Kerberos ticket"),
        (
            "stale",
            librdkafka.replace("app.keytab", "stale.keytab"),
            "cannot get a Kerberos ticket: kinit: ",
        ),
        ("absent", librdkafka.replace("app.keytab", "absent"), "cannot read sasl.kerberos.keytab"),
        (
            "service",
            format!("{librdkafka}\nsasl.kerberos.service.name=other"),
            "not found in Kerberos database",
        ),
        ("typo", format!("{librdkafka}\nsasl.kerberos.kinit.cmd=marker"), "kinit.cmd ended with"),
        (
            "unknown",
            format!("{librdkafka}\nsasl.kerberos.kinit.cmd=: %{{marker}}"),
            "takes only sasl.kerberos.keytab",
        ),
        ("elsewhere", logins[5].1.clone(), "KRB5CCNAME"),
    ];
    let refusals =
        mistakes.iter().map(|(cache, settings, _)| realm.refusal(&kafka, cache, settings));
    for (said, (.., expected)) in join_all(refusals).await.into_iter().zip(&mistakes) {
        assert!(
            said.contains(expected) && !said.contains("marker"),
            "expected {expected:?} in: {said}"
        );
    }
    realm.kdc.kill().await.unwrap();
    let said = realm.refusal(&kafka, "down", librdkafka).await;
    assert!(said.contains("Cannot contact any KDC"), "{said}");
}
