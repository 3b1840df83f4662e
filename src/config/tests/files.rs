//! Files as people save them.

use proptest::prelude::*;

use super::*;

const CLEAN: &str = r#"# The orders cluster
bootstrap.servers=a:9092,b:9092
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="zoë" password="pä;ss=1";
client.id=café
"#;

fn password(text: &str) -> String {
    read(text).unwrap().security.sasl_password.expose().into()
}

#[test]
fn every_way_of_saving_gives_the_same_settings() {
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("{mark}{CLEAN}").replace('\n', "\r\n").encode_utf16().flat_map(bytes).collect()
    };
    let changes = [
        ("# The", "\u{feff}! The"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \t\n\n  "),
        ("servers=", "servers : "),
        ("protocol=", "protocol\t"),
        ("protocol=", "protocol\u{a0}=\u{a0}"),
        ("security.protocol=SASL_SSL", "Security.Protocol=sasl_ssl"),
        ("a:9092,b:9092", "SASL_SSL://a:9092/ , \\\n    PLAINTEXT\\://b\\:9092,"),
        ("required ", "required \\  \r\n  "),
        ("config=", "config= \\\n  "),
        ("\"", "'"),
        ("\"", "\\\""),
        ("username=\"zoë\"", "/* ours */ username = zoë"),
        ("1\";", "1\""),
        ("1\";", "1\" ; # rotated in May"),
        ("é\n", "\\u00e9"),
    ];
    let mut variants: Vec<Vec<u8>> =
        changes.map(|(from, to)| CLEAN.replace(from, to).into()).into();
    variants.push(CLEAN.chars().map(|latin1| latin1 as u8).collect());
    for mark in ["", "\u{feff}"] {
        variants.extend([utf16(mark, u16::to_le_bytes), utf16(mark, u16::to_be_bytes)]);
    }
    let clean = read(CLEAN).unwrap();
    assert_eq!(
        (clean.common.client_id.as_str(), clean.security.sasl_username.as_str()),
        ("café", "zoë")
    );
    for variant in variants {
        let text = String::from_utf8_lossy(&variant);
        let mut settings = read(&variant).unwrap_or_else(|error| panic!("{text}: {error}"));
        // It only matters without a security.protocol.
        settings.secured_servers.clear();
        assert_eq!(format!("{settings:?}"), format!("{clean:?}"), "{text}");
        assert_eq!(settings.security.sasl_password.expose(), "pä;ss=1", "{text}");
    }
}

#[test]
fn the_lines_of_other_programs_change_nothing() {
    let others = r#"ksql.endpoint=https://ksql.example
ksql.basic.auth.user.info=key:se\cret
replication.factor=3
ssl.client.auth=required
zookeeper.connect=zk:2181
clientPort=2181
transforms.route.regex="(.*)\.v1" # Connect
listener.name.a.plain.sasl.jaas.config=PlainLoginModule required \
    ssl.truststore.location="a" user_app="b";
consumer.group.id=connect
"#;
    let (mixed, clean) = (read(format!("{others}{CLEAN}{others}")).unwrap(), read(CLEAN).unwrap());
    assert_eq!(format!("{mixed:?}"), format!("{clean:?}"));
    assert_eq!(password("sasl.password=secret\nksql.endpoint=a"), "secret");
}

#[test]
fn a_backslash_is_advised_only_after_a_value_that_has_not_ended() {
    for (above, is_advised) in [
        ("sasl.password=secret", false),
        ("sasl.jaas.config=PlainLoginModule required password=a;", false),
        ("sasl.jaas.config=PlainLoginModule required", true),
        ("ssl.key.pem=-----BEGIN PRIVATE KEY-----", true),
        ("bootstrap.servers=a:1,", true),
    ] {
        let error = read(format!("{above}\nmyapp=x")).unwrap_err().to_string();
        assert_eq!(error.contains("backslash"), is_advised, "{above}: {error}");
    }
}

#[test]
fn escapes_mean_what_they_mean_in_java() {
    let jaas =
        |options| password(&format!("sasl.jaas.config=PlainLoginModule required {options};"));
    assert_eq!(jaas(r#"password=" a\\"b\\\\c'd #e ""#), r#" a"b\c'd #e "#);
    assert_eq!(password(r"sasl.password=a\\b\=c \#d\ud83d\ude00"), r"a\b=c #d😀");
    assert_eq!(password(r"sasl.password=ssl.protocol\=a"), "ssl.protocol=a");
    assert_eq!(password(r#"sasl.password=\"a""#), r#""a""#);
}

#[test]
fn windows_paths_keep_their_backslashes() {
    let cases = [
        (r"C:\temp\root.pem", r"C:\temp\root.pem"),
        (r"C\:\\temp\\root.pem", r"C:\temp\root.pem"),
        (r"C:\users\me\ca.pem", r"C:\users\me\ca.pem"),
        (r"\\server\share\ca.pem", r"\\server\share\ca.pem"),
    ];
    for (written, meant) in cases {
        let settings = read(format!("ssl.ca.location={written}")).unwrap();
        assert_eq!(settings.security.truststore_location.to_str(), Some(meant));
        let settings = read(format!("sasl.oauthbearer.assertion.file={written}")).unwrap();
        assert_eq!(settings.security.assertion_file.to_str(), Some(meant));
    }
}

#[test]
fn mistakes_name_their_line_and_never_a_secret() {
    let jaas = "sasl.jaas.config=PlainLoginModule required";
    let cases = [
        (
            "\nlinger.millis=5".into(),
            "line 2: unknown setting \"linger.millis\"; the nearest one is linger.ms",
        ),
        ("sasl.password=marker\nsasl.usrname=a".into(), "the nearest one is sasl.username"),
        ("sasl.password=\nmarker".into(), "line 2: this is not name=value"),
        ("sasl.password=abc\nmarker.tail=x".into(), "line 2: this is not name=value"),
        ("acks=1\nmarker.horse.battery".into(), "line 2: this is not name=value"),
        ("[marker]".into(), "line 1: this is not name=value"),
        ("client.id=a\\\r\nsasl.password=marker".into(), "line 2: this setting would become part"),
        ("acks=all sasl.pasword=marker".into(), "line 1: acks cannot be that value"),
        ("client.id=a sasl.password = marker".into(), "client.id has sasl.password in it"),
        ("key.serializer=Bytessecurity.protocol=SSL".into(), "has security.protocol in it"),
        ("sasl.passwordmarker==".into(), "\"sasl.password...\"; the nearest one is sasl.password"),
        ("sasl.oauthbearer.client.secretmarker".into(), "\"sasl.oauthbearer.client.secret...\""),
        ("ssl.engine.passwordmarker==".into(), "ssl.engine.password... is not supported"),
        ("sasl.password=marker\\\n".into(), "line 1: it ends with a backslash"),
        ("sasl.password=marker\\\n# TLS".into(), "line 1: it ends with a backslash"),
        (format!("{jaas}; # old \\\nsecurity.protocol=SSL"), "line 2: this setting would become"),
        ("bootstrap.servers=me:marker@a:1".into(), "bootstrap.servers cannot be that value"),
        ("ssl.key.location=-----BEGIN marker".into(), "not a file's content"),
        ("sasl.password=marker\\tail".into(), "has a backslash"),
        ("sasl.password=\"marker\"".into(), "is in quotes"),
        ("sasl.password=marker # old".into(), "has a # after a space"),
        ("sasl.password=marker\0".into(), "line 1: this is not text"),
        (format!("{jaas}\n username=\"a\" password=\"marker\";"), "end that line with a backslash"),
        (format!("{jaas} password=\"marker;"), "option 1 has no closing quote"),
        (format!("{jaas} password=\"a\"marker=\"b\";"), "option 1 goes on after its value"),
        (format!("{jaas} password=\"a\" marker=\"b\";"), "option 2 is unknown"),
        (format!("{jaas} password=“marker”;"), "straight quotes"),
        (format!("{jaas} password=\"a\\\\marker\";"), "lone backslash"),
        (format!("{jaas} password=a;marker"), "more after the `;`"),
        ("sasl.jaas.config=marker".into(), "must begin with PlainLoginModule"),
    ];
    for (text, expected) in cases as [(String, _); _] {
        let error = read(&text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("marker"), "{text}: {error}");
    }
}

#[test]
fn a_missing_or_huge_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("client.properties");
    let error = || Settings::default().set_from_file(&path).unwrap_err().to_string();
    assert!(error().starts_with(&format!("cannot read {}", path.display())));
    std::fs::write(&path, "#".repeat(1 << 20)).unwrap();
    Settings::default().set_from_file(&path).unwrap();
    std::fs::write(&path, "#".repeat((1 << 20) + 1)).unwrap();
    assert!(error().ends_with("it is larger than 1 MiB"));
}

proptest! {
    #![proptest_config(crate::util::seeded(300))]

    #[test]
    fn no_damage_to_a_file_shows_its_password(
        at in any::<prop::sample::Index>(),
        removed in 0..3usize,
        added in "[\n\\\\\"';=: #]{0,2}",
    ) {
        let mut bytes = CLEAN.replace("pä;ss=1", "qqq.qqq.qqq").into_bytes();
        let at = at.index(bytes.len() - removed);
        bytes.splice(at..at + removed, added.bytes());
        prop_assert!(!format!("{:?}", read(&bytes)).contains("qq"), "{:?}", read(&bytes));
    }
}
