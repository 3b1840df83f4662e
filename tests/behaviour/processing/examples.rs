//! The examples of the tools, run as programs.

use tokio::io::AsyncReadExt;

use super::*;
use crate::examples::{output, read_lines, start, text};

async fn run(scene: &Scene, line: &str) -> String {
    text(&output(&scene.kafka, line, b"").await)
}

async fn produce(scene: &Scene, lines: &str) {
    output(&scene.kafka, &format!("produce -t {} -K :", scene.topic), lines.as_bytes()).await;
}

fn parse(printed: &str) -> impl Iterator<Item = (&str, i64)> {
    let split = printed.lines().map(|line| line.split_once(':').unwrap());
    split.map(|(key, number)| (key, number.parse().unwrap()))
}

#[tokio::test]
async fn concurrent_misses_no_record_when_it_is_killed_at_random() {
    const RECORDS: i64 = 3000;
    let (scene, mut random) = (Scene::new(3).await, fastrand::Rng::with_seed(1));
    // Some keys are more common than others, so that records finish out of order. The lines are so
    // long that a full pipe stops each run well before the end, however late it is killed.
    let line = |number| format!("k{}:{number:0200}\n", random.u32(1..30) * random.u32(1..5));
    produce(&scene, &String::from_iter((0..RECORDS).map(line))).await;
    // A static member takes the place of the dead one without waiting for its session to end.
    let line = format!(
        "concurrent -t {} -G {} --concurrency 32 --work-ms 2 -e -X group.instance.id=one \
         -X auto.commit.interval.ms=10",
        scene.topic, scene.group
    );
    let mut seen = BTreeSet::new();
    for round in 0..5 {
        let mut child = start(scene.kafka.bootstrap(), &line);
        let (mut stdout, mut printed) =
            (child.stdout.take().unwrap(), vec![0; random.usize(1..40_000)]);
        within("some output", stdout.read_exact(&mut printed)).await.unwrap();
        if round == 2 {
            eventually("a commit", async || scene.committed().await.iter().any(|at| *at > 0)).await;
        }
        child.kill().await.unwrap();
        stdout.read_to_end(&mut printed).await.unwrap();
        assert_in_order(parse(&text(&printed)));
        seen.extend(parse(&text(&printed)).map(|(_, number)| number));
    }
    assert!(seen.len() < RECORDS as usize);

    let rest = run(&scene, &line).await;
    assert_in_order(parse(&rest));
    seen.extend(parse(&rest).map(|(_, number)| number));
    assert!(seen.into_iter().eq(0..RECORDS));
    assert_eq!(run(&scene, &line).await, "");
}

#[cfg(unix)]
#[tokio::test]
async fn interrupted_examples_commit_what_they_printed_and_leave() {
    let scene = Scene::new(2).await;
    produce(&scene, "a:1\nb:2\nc:3\nd:4\n").await;
    for example in ["concurrent", "partition_streams"] {
        let group = unique("group");
        let line = format!("{example} -t {} -G {group}", scene.topic);
        let mut child = start(scene.kafka.bootstrap(), &line);
        read_lines(&mut child, 4).await;
        crate::examples::interrupt(child).await;
        assert_eq!(scene.kafka.committed(&group, &scene.topic).await.values().sum::<i64>(), 4);
        assert!(scene.kafka.classic_group(&group).await.clients.is_empty(), "{example}");
    }
}

#[tokio::test]
async fn stream_sink_copies_and_read_to_end_prints_the_last_values() {
    let scene = Scene::new(1).await;
    produce(&scene, "b:old\na:one\nb:new\nc:left\n").await;
    let (from, to, group) = (&scene.topic, scene.kafka.topic(2).await, &scene.group);
    assert_eq!(run(&scene, &format!("read_to_end -t {to}")).await, "");
    run(&scene, &format!("stream_sink --from {from} --to {to} -G {group} -c 3")).await;
    assert_eq!(run(&scene, &format!("read_to_end -t {to}")).await, "a:ONE\nb:NEW\n");
    assert_eq!(scene.committed().await, [3]);
}

#[tokio::test]
async fn typed_goes_past_its_broken_record() {
    let scene = Scene::new(1).await;
    let printed = run(&scene, &format!("typed -t {}", scene.topic)).await;
    let [tea, skipped, jam] = Vec::from_iter(printed.lines())[..] else { panic!("{printed}") };
    assert_eq!([tea, jam], ["ada ordered tea for 350 cents", "ada ordered jam for 420 cents"]);
    assert!(skipped.starts_with("skipped {oops: the value at offset 1"), "{skipped}");
}

#[tokio::test]
async fn blocking_reads_and_commits_what_it_wrote() {
    let scene = Scene::new(1).await;
    let printed = run(&scene, &format!("blocking -t {} -G {}", scene.topic, scene.group)).await;
    assert!(printed.ends_with("at 2: shipped\n"), "{printed}");
    assert_eq!(scene.committed().await, [3]);
}

#[tokio::test]
async fn batch_sink_checks_itself_and_loses_nothing_when_it_is_killed() {
    const RECORDS: usize = 40_000;
    let alone =
        within("the example", crate::programs::example("batch_sink").output()).await.unwrap();
    assert!(text(&alone.stdout).contains("all 2000 values"), "{}", text(&alone.stderr));

    let (scene, file) = (Scene::new(3).await, tempfile::NamedTempFile::new().unwrap());
    produce(&scene, &String::from_iter((0..RECORDS).map(|it| format!("{it}:{it}\n")))).await;
    let (topic, path) = (&scene.topic, file.path().display());
    // A static member takes the place of the dead one without waiting for its session to end.
    let line = format!("batch_sink -t {topic} -o {path} -X group.instance.id=one");
    let size = || file.as_file().metadata().unwrap().len();
    for growth in [1, 20_000, 9_000] {
        let (goal, mut child) = (size() + growth, start(scene.kafka.bootstrap(), &line));
        let grown = async {
            while size() < goal {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        within("a batch", grown).await;
        child.kill().await.unwrap();
    }
    let written = || {
        let lines = std::fs::read_to_string(file.path()).unwrap();
        BTreeSet::from_iter(
            lines.lines().filter_map(|it| it.get(1..)?.strip_suffix('"')?.parse::<usize>().ok()),
        )
    };
    assert!(written().len() < RECORDS);
    run(&scene, &line).await;
    assert!(written().into_iter().eq(0..RECORDS));
}
