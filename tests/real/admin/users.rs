//! Quotas and SCRAM users, as Apache's tool sees and changes them.

use std::collections::BTreeMap;

use klamm::ErrorCode;
use klamm::admin::{QuotaChange, QuotaEntity};
use support::{RealKafka, eventually, unique};

use super::{assert_refused, assert_shows, only, tool};

const TOOL: &str = "ConfigCommand";

#[tokio::test]
async fn quotas_are_set_read_and_removed() {
    let (kafka, name) = (RealKafka::shared().await, unique("user"));
    let admin = kafka.client().build().unwrap().admin();
    let (user, client) = (QuotaEntity::user(&name), QuotaEntity::client_id(&name));
    let any_client = user.clone().and(QuotaEntity::default_client_id());
    // No test connects from here.
    let address = QuotaEntity::ip([127, 0, 9, 77].into());
    let change = |entity: &QuotaEntity| QuotaChange::new(entity.clone());
    let describe = async |entity| admin.describe_quotas(entity).await.unwrap();

    let add = "--alter --add-config consumer_byte_rate=2048,request_percentage=12.5";
    tool(&kafka, TOOL, &format!("{add} --user {name} --client-defaults")).await;
    let both = [("consumer_byte_rate", 2048.0), ("request_percentage", 12.5)];
    let both = BTreeMap::from(both.map(|(name, value)| (name.to_owned(), value)));
    eventually("the tool's quotas", async || describe(&any_client).await == both).await;
    assert_eq!(describe(&user).await, BTreeMap::new());

    let changes = [
        change(&any_client).set("producer_byte_rate", 4096),
        change(&any_client).unset("consumer_byte_rate"),
        change(&client).set("producer_byte_rate", 512),
        change(&address).set("connection_creation_rate", 7),
    ];
    admin.alter_quotas(changes).await.into_result().unwrap();
    let all = admin.list_quotas().await.unwrap();
    assert_eq!(all[&client]["producer_byte_rate"], 512.0);
    assert_eq!(all[&address]["connection_creation_rate"], 7.0);
    let printed = tool(&kafka, TOOL, &format!("--describe --user {name} --client-defaults")).await;
    assert_shows(&printed, "producer_byte_rate=4096.0");
    assert_shows(&printed, "request_percentage=12.5");
    assert!(!printed.contains("consumer_byte_rate"), "{printed}");

    let mixed = user.clone().and(address.clone());
    for refused in [change(&user).set("no_rate", 1), change(&mixed).set("producer_byte_rate", 1)] {
        assert_refused(only(admin.alter_quotas([refused]).await), ErrorCode::INVALID_REQUEST);
    }
    assert_refused(admin.describe_quotas(&mixed).await, ErrorCode::INVALID_REQUEST);
    let ours = [any_client.clone(), client, address];
    let removals = ours.iter().map(|it| all[it].keys().fold(change(it), QuotaChange::unset));
    admin.alter_quotas(removals).await.into_result().unwrap();
    let all = admin.list_quotas().await.unwrap();
    assert!(ours.iter().all(|it| !all.contains_key(it)), "{all:?}");
}

#[cfg(feature = "scram")]
#[tokio::test]
async fn scram_users_are_set_read_and_deleted_and_java_logs_in_as_one() {
    use klamm::admin::ScramCredential;
    use klamm::admin::ScramMechanism::{Sha256, Sha512};
    use support::messages::AlterUserScramCredentialsRequest;
    use support::{Java, Listener, Proxy, TestRecord};

    const PASSWORD: &str = "pass wört,=";
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let (topic, user, theirs) = (kafka.topic(1).await, unique("user"), unique("user"));
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let describe = async |user| only(admin.describe_scram_users([user]).await);

    let set = async |credential| admin.set_scram_credential(credential).await;
    set(ScramCredential::new(&user, Sha256, "replaced")).await.unwrap();
    set(ScramCredential::new(&user, Sha256, PASSWORD)).await.unwrap();
    set(ScramCredential::new(&user, Sha512, PASSWORD).iterations(5000)).await.unwrap();
    let nameless = set(ScramCredential::new("", Sha256, PASSWORD)).await;
    assert_refused(nameless, ErrorCode::UNACCEPTABLE_CREDENTIAL);
    let printed = tool(&kafka, TOOL, &format!("--describe --user {user}")).await;
    assert_shows(&printed, "SCRAM-SHA-256=iterations=4096");
    assert_shows(&printed, "SCRAM-SHA-512=iterations=5000");
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    let login = format!(r#"{module} required username="{user}" password="{PASSWORD}";"#);
    let java = Java::new(&kafka.bootstrap_for(Listener::SaslPlaintext))
        .with(&[("security.protocol", "SASL_PLAINTEXT"), ("sasl.jaas.config", &login)]);
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        java.with(&[("sasl.mechanism", mechanism)]).produce(&topic, &[TestRecord::new("v")]).await;
    }
    assert_eq!(kafka.end_offsets(&topic).await, [2]);

    let add = "--alter --add-config SCRAM-SHA-512=[iterations=6000,password=secret]";
    tool(&kafka, TOOL, &format!("{add} --user {theirs}")).await;
    let expected = Some([(Sha512, 6000)].into());
    eventually("the tool's user", async || describe(&theirs).await.ok() == expected).await;
    assert_eq!(
        admin.list_scram_users().await.unwrap()[&user],
        [(Sha256, 4096), (Sha512, 5000)].into()
    );

    admin.delete_scram_credential(&user, Sha256).await.unwrap();
    assert_eq!(describe(&user).await.unwrap(), [(Sha512, 5000)].into());
    let again = admin.delete_scram_credential(&user, Sha256).await;
    assert_refused(again, ErrorCode::RESOURCE_NOT_FOUND);
    for user in [&user, &theirs] {
        let lost = proxy.on::<AlterUserScramCredentialsRequest>().once().lose_reply();
        admin.delete_scram_credential(user, Sha512).await.unwrap();
        assert_eq!(lost.count(), 1);
        assert_refused(describe(user).await, ErrorCode::RESOURCE_NOT_FOUND);
    }
}
