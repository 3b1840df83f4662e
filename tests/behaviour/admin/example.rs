//! The example `admin`, run as a program.

use support::{Kafka, unique, within};

use crate::examples::{output, start, text};

/// What a command prints, with single spaces between the columns.
async fn admin(kafka: &Kafka, command: &str) -> Vec<String> {
    let printed = text(&output(kafka, &format!("admin {command}"), b"").await);
    printed.split('\n').map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[tokio::test]
async fn it_manages_a_topic_and_a_group_and_prints_no_control_characters() {
    let (kafka, topic, name) = (Kafka::get().await, unique("topic"), unique("group"));
    let (group, shown) =
        (format!("{name}\x1b[2J\n\u{202e}"), format!(r"{name}\u{{1b}}[2J\n\u{{202e}}"));
    let shows = async |command: String, row: String| {
        let rows = admin(&kafka, &command).await;
        assert!(rows.iter().any(|it| it.starts_with(&row)), "{command}: {row:?} in {rows:#?}");
    };
    shows("cluster".into(), format!("2 {} rack-2", kafka.address(2).await)).await;
    shows(format!("topics create {topic} -p 2 -r 2 -X client.id=late"), topic.clone()).await;
    shows(format!("configs topic:{topic} --set segment.ms=70000"), "segment.ms 70000 Topic".into())
        .await;
    output(&kafka, &format!("produce -t {topic}"), b"a\n").await;
    shows(format!("topics describe {topic}"), format!("{topic} 1 ")).await;
    let reset = format!("groups reset {group} {topic} --to start");
    for flags in ["", " --dry-run"] {
        let mistyped = start(kafka.bootstrap(), &format!("admin {reset}{flags}"));
        let mistyped = within("an exit", mistyped.wait_with_output()).await.unwrap();
        let stderr = text(&mistyped.stderr);
        assert!(!mistyped.status.success() && stderr.contains("--create"), "{stderr}");
        assert!(stderr.contains(&shown), "{stderr}");
    }
    assert!(!admin(&kafka, "groups list").await.iter().any(|it| it.starts_with(&name)));
    shows(format!("{reset} --create"), format!("{topic} 1 0")).await;
    shows(reset, format!("{topic} 1 0")).await;
    shows("groups list".into(), format!("{shown} Classic")).await;
    let behind = kafka.end_offsets(&topic).await.iter().position(|end| *end == 1).unwrap();
    shows(format!("groups describe {group}"), format!("{topic} {behind} 0 1 1")).await;

    let partly = start(kafka.bootstrap(), &format!("admin groups delete {group} {group}?"));
    let partly = within("an exit", partly.wait_with_output()).await.unwrap();
    let (stdout, stderr) = (text(&partly.stdout), text(&partly.stderr));
    assert!(!partly.status.success() && stdout.contains(&shown), "{stdout}");
    assert!(stderr.contains(&format!("{shown}? failed")) && !stderr.contains('\x1b'), "{stderr}");
    shows(format!("topics delete {topic}"), topic.clone()).await;
}
