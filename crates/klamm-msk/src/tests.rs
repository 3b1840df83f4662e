//! All credentials are made up, STS is a mock on loopback, and the instance is never asked.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, SystemTime};

use aws_config::Region;
use aws_credential_types::Credentials;
use aws_smithy_types::date_time::{DateTime, Format};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use klamm::Client;
use url::Url;

use super::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const MARK: &str = "KLAMM_MSK_TEST_IS_ISOLATED";

/// With nothing of this machine's AWS configuration.
fn isolated(program: impl AsRef<std::ffi::OsStr>, home: &tempfile::TempDir) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.envs(
        ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]
            .map(|name| (name, home.path().join(name))),
    );
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{printed}{errors}");
    printed.trim().into()
}

/// The host and the query.
fn parts(token: &str) -> BTreeMap<String, String> {
    let url =
        Url::parse(std::str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap())
            .unwrap();
    let query = url.query_pairs().into_owned().filter(|(name, _)| name != "User-Agent");
    query.chain([("host".into(), url.host_str().unwrap().into())]).collect()
}

#[test]
fn signatures_are_those_of_aws_msk_iam_auth() {
    let signer = output(
        Command::new(format!("{ROOT}/scripts/jars"))
            .arg("software.amazon.msk:aws-msk-iam-auth:2.4.0"),
    );
    let kafka = output(Command::new(format!("{ROOT}/scripts/kafka")).arg("classpath"));
    for (region, session) in [("eu-west-1", None), ("us-gov-west-1", Some("a+b/c=="))] {
        let (id, key, home) = ("AKIDMADEUP", "made/up+key", tempfile::tempdir().unwrap());
        let mut java = isolated("java", &home);
        java.args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{signer}:{kafka}")]);
        java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/AwsToken.java"));
        java.envs([
            ("AWS_REGION", region),
            ("AWS_ACCESS_KEY_ID", id),
            ("AWS_SECRET_ACCESS_KEY", key),
        ]);
        let javas = parts(&output(java.envs(session.map(|it| ("AWS_SESSION_TOKEN", it)))));

        let at = &javas["X-Amz-Date"];
        let at = format!("{}-{}-{}:{}:{}", &at[..4], &at[4..6], &at[6..11], &at[11..13], &at[13..]);
        let at = DateTime::from_str(&at, Format::DateTime).unwrap().try_into().unwrap();
        let lifetime = Duration::from_secs(javas["X-Amz-Expires"].parse().unwrap());
        let credentials = Credentials::new(id, key, session.map(Into::into), None, "test");
        assert_eq!(
            parts(&signature::token(credentials, &Region::new(region), at, lifetime).unwrap()),
            javas
        );
    }
}

/// Answers AssumeRole with a key whose id tells who asked for what. It denies the role `denied`.
fn mock_sts() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let head = Vec::from_iter(
                (&mut socket).lines().map(Result::unwrap).take_while(|it| !it.is_empty()),
            );
            let after = |mark| head.iter().find_map(|line| line.split_once(mark)).unwrap().1;
            let mut form = vec![0; after("content-length: ").parse().unwrap()];
            socket.read_exact(&mut form).unwrap();
            let form = BTreeMap::from_iter(url::form_urlencoded::parse(&form).into_owned());
            let action = &form["Action"];
            let signer = if action == "AssumeRole" { after("Credential=") } else { "WEB//" };
            let scope = Vec::from_iter(signer.split('/'));
            let role = form["RoleArn"].rsplit('/').next().unwrap();
            let external = form.get("ExternalId").map_or("", String::as_str);
            let id = [scope[0], scope[2], role, &form["RoleSessionName"], external].join(",");
            let expiry = DateTime::from(SystemTime::now() + Duration::from_secs(600))
                .fmt(Format::DateTime)
                .unwrap();
            let (status, body) = match role {
                "denied" => (403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not allowed</Message></Error></ErrorResponse>".into()),
                _ => (200, format!(
                    "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
                     <SecretAccessKey>marker</SecretAccessKey><SessionToken>t</SessionToken>\
                     <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
                )),
            };
            let head = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            socket.get_mut().write_all((head + &body).as_bytes()).unwrap();
        }
    });
    url
}

const PROFILES: &str = "
[default]
aws_access_key_id = DEFAULT
aws_secret_access_key = marker
[profile staging]
aws_access_key_id = STAGING
aws_secret_access_key = marker
[profile chained]
role_arn = arn:aws:iam::123456789012:role/writer
role_session_name = job
source_profile = staging
[profile refused]
role_arn = arn:aws:iam::123456789012:role/denied
source_profile = staging
";

fn client(servers: &str, options: &str) -> ClientBuilder {
    let jaas = format!("software.amazon.msk.auth.iam.IAMLoginModule required {options};");
    Client::builder(servers)
        .set("security.protocol", "SASL_PLAINTEXT")
        .set("sasl.jaas.config", jaas)
}

/// AWS's crates read the environment, so the test runs itself again in one that it has made.
#[tokio::test]
async fn options_choose_the_identity_as_in_java() {
    if std::env::var_os(MARK).is_some() {
        return check_identities().await;
    }
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("AWS_CONFIG_FILE"), PROFILES).unwrap();
    let mut test = isolated(std::env::current_exe().unwrap(), &home);
    test.arg("options_choose_the_identity_as_in_java")
        .env(MARK, "1")
        .env("AWS_ENDPOINT_URL", mock_sts());
    test.envs([
        ("AWS_REGION", "us-east-2"),
        ("AWS_ACCESS_KEY_ID", "ENV"),
        ("AWS_SECRET_ACCESS_KEY", "marker"),
    ]);
    assert!(output(&mut test).contains("1 passed"));
}

#[tokio::test]
async fn web_identity_comes_before_the_default_profile() {
    if std::env::var_os(MARK).is_some() {
        let (token, _) = token(&client("localhost", "").login_options()).await.unwrap();
        return assert!(parts(&token)["X-Amz-Credential"].starts_with("WEB,,pod,"));
    }
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("AWS_CONFIG_FILE"), PROFILES).unwrap();
    std::fs::write(home.path().join("token"), "made-up").unwrap();
    let mut test = isolated(std::env::current_exe().unwrap(), &home);
    test.arg("web_identity_comes_before").env(MARK, "1").env("AWS_ENDPOINT_URL", mock_sts());
    test.env("AWS_WEB_IDENTITY_TOKEN_FILE", home.path().join("token"));
    test.envs([
        ("AWS_REGION", "us-east-2"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/pod"),
    ]);
    assert!(output(&mut test).contains("1 passed"));
}

async fn check_identities() {
    // Only its name is read. It is never dialled.
    const MSK: &str = "b-1.a.c1.kafka.eu-west-1.amazonaws.com:9098";
    let role = |name| format!("awsRoleArn='arn:aws:iam::123456789012:role/{name}'");
    let all = "awsRoleAccessKeyId=GIVEN awsRoleSecretAccessKey=marker awsRoleSessionName=app \
               awsRoleExternalId=x1 awsStsRegion='us-west-2'";
    let cases = [
        ("awsDebugCreds=true".into(), "ENV", 900),
        ("awsProfileName=staging".into(), "STAGING", 900),
        ("awsProfileName=absent".into(), "ENV", 900),
        ("awsProfileName=chained".into(), "STAGING,eu-west-1,writer,job,", 600),
        (role("reader"), "ENV,eu-west-1,reader,aws-msk-iam-auth,", 600),
        (format!("{} {all}", role("reader")), "GIVEN,us-west-2,reader,app,x1", 600),
        (format!("{} awsProfileName=staging", role("reader")), "STAGING", 900),
    ];
    for (options, id, seconds) in cases {
        let before = SystemTime::now();
        let (token, expiry) = token(&client(MSK, &options).login_options()).await.unwrap();
        let scope = &parts(&token)["X-Amz-Credential"];
        assert!(
            scope.starts_with(&format!("{id}/")) && scope.contains("/eu-west-1/kafka-cluster/"),
            "{options}: {scope}"
        );
        assert!(
            (before..=SystemTime::now()).contains(&(expiry - Duration::from_secs(seconds))),
            "{options}"
        );
    }
    let (by_environment, _) = token(&client("localhost", "").login_options()).await.unwrap();
    assert_eq!(parts(&by_environment)["host"], "kafka.us-east-2.amazonaws.com");

    let refusals = [
        ("awsProfileName=absent awsAddDefaultProviders=false".into(), "the AWS profile absent"),
        ("awsProfileName=refused".into(), "AccessDenied"),
        (role("denied"), "not allowed"),
    ];
    for (options, expected) in refusals {
        let error = token(&client(MSK, &options).login_options()).await.unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("marker"), "{error}");
    }
}

/// Nothing is dialled before a client's first call.
#[tokio::test]
async fn only_a_builder_that_asks_for_iam_gets_it() {
    let asking = client("127.0.0.1:1", "");
    assert!(asking.clone().build().unwrap_err().to_string().contains("klamm-msk"));
    with_iam(asking).build().unwrap();
    // A token provider beside a password would be refused.
    let other = client("127.0.0.1:1", "")
        .set("sasl.jaas.config", "PlainLoginModule required username=a password=b;");
    with_iam(other).build().unwrap();
}
