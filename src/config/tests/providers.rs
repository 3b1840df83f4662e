//! Placeholders, as Java's providers fill them in.

use super::*;

const PROVIDERS: &str = "config.providers=env, File,dir
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
config.providers.File.class=org.apache.kafka.common.config.provider.FileConfigProvider
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
";

/// It has a properties file, and a file of one value.
fn secrets() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let properties = "\u{feff}dbPassword = marker\\=1\r\ndbpassword=other\r\nuser:zoë";
    std::fs::write(folder.path().join("secrets"), properties).unwrap();
    std::fs::write(folder.path().join("rack"), "eu-1\n").unwrap();
    let path = folder.path().display().to_string();
    (folder, path)
}

#[test]
fn they_are_filled_in_wherever_the_providers_are_declared() {
    let (_folder, path) = secrets();
    let text = format!(
        "client.id=${{env:CARGO_PKG_NAME}}-${{vault:id}}-${{env:CARGO_PKG_NAME}}
        client.rack=${{dir:{path}:rack}}
        basic.auth.user.info=${{env:NOT_SET_HERE}}
        sasl.jaas.config=PlainLoginModule required username='${{File:{path}/secrets:user}}' \\
            password='${{File:{path}/secrets:dbPassword}}';
        {PROVIDERS}"
    );
    let Settings { common, security, .. } = read(text).unwrap();
    assert_eq!([&*common.client_id, &*common.client_rack], ["klamm-${vault:id}-klamm", "eu-1"]);
    assert_eq!([&security.sasl_username, security.sasl_password.expose()], ["zoë", "marker=1"]);

    let mut settings = Settings::default();
    let lines = ["client.id=${env:CARGO_PKG_NAME}"].into_iter().chain(PROVIDERS.lines());
    let properties = lines.flat_map(|line| line.split_once('='));
    settings.set_all(properties.map(|(name, value)| (name.into(), value.into())).collect());
    assert_eq!(*settings.common.client_id, "klamm");
}

#[test]
fn without_providers_a_placeholder_is_text_and_they_cannot_come_after_it() {
    let settings = read("sasl.password=${env:CARGO_PKG_NAME}").unwrap();
    assert_eq!(settings.security.sasl_password.expose(), "${env:CARGO_PKG_NAME}");
    let error = with(Scope::Client, "client.id=${env:A};config.providers=env").unwrap_err();
    assert!(error.to_string().contains("before any value with a placeholder"), "{error}");
}

#[test]
fn one_that_fails_names_the_cause_and_never_what_it_found() {
    let (_folder, path) = secrets();
    let file = |key| format!("${{file:{path}/secrets:{key}}}");
    for (option, placeholder, cause) in [
        ("", "${env:NOT_SET_HERE}".into(), "line 1: acks: the variable NOT_SET_HERE is not set"),
        ("", file("absent"), "it has no property absent"),
        ("", format!("${{dir:{path}:absent}}"), "cannot read"),
        ("", file("dbPassword"), "acks cannot be"),
        ("", format!("x{}", file("user")), "acks cannot be what its provider gives"),
        ("env.param.allowlist.pattern=KAFKA_.*", "${env:CARGO_PKG_NAME}".into(), "does not allow"),
        ("file.param.allowed.paths=src", file("user"), "allowed.paths does not have"),
        ("file.class=com.example.Vault", file("user"), "must be EnvVarConfigProvider"),
    ] {
        let text = format!("acks={placeholder}\n{PROVIDERS}config.providers.{option}");
        let error = read(text).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("marker") && !error.contains("zoë"),
            "{error}"
        );
    }
}
