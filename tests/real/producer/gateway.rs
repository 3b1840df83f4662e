//! The `gateway` example, killed and stopped under load, with Java reading.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use futures::future::join_all;
use support::{RealKafka, eventually, within};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::programs::{example, start, text};

/// The status of the reply, unless there is none.
async fn request(address: &str, line: &str, body: &str) -> Option<u16> {
    let (mut socket, mut reply) = (TcpStream::connect(address).await.ok()?, String::new());
    let request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).await.ok()?;
    socket.read_to_string(&mut reply).await.ok()?;
    reply.split(' ').nth(1)?.parse().ok()
}

fn is_too_large(number: u64) -> bool {
    number.is_multiple_of(5)
}

#[tokio::test]
async fn it_checks_itself_without_flags() {
    let output =
        within("the example", example("gateway").kill_on_drop(true).output()).await.unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert!(text(&output.stdout).ends_with("1000 bytes is in events-fallback\n"));
}

#[tokio::test]
async fn nothing_that_it_acknowledged_is_lost_to_sigkill_and_sigterm_drains() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().partitions(3).config("max.message.bytes", "1000").create().await;
    let fallback = kafka.new_topic().name(&format!("{topic}-fallback")).create().await;
    let (next, acknowledged) = (Cell::new(0), RefCell::new(BTreeSet::new()));
    let mut first_of_the_last_run = 0;
    for signal in ["KILL", "KILL", "KILL", "TERM"] {
        // The linger keeps records in the producer's memory when the signal comes.
        let mut child = start(kafka.bootstrap(), &format!("gateway -t {topic} -X linger.ms=20"));
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let line = within("its address", lines.next_line()).await.unwrap().unwrap();
        let address = line.split('/').nth(2).unwrap();
        assert_eq!(request(address, "GET /ready", "").await, Some(200));

        first_of_the_last_run = next.get();
        let post_until_it_is_gone = async |_| loop {
            let number = next.replace(next.get() + 1);
            let body = format!("{number:0$}", if is_too_large(number) { 2000 } else { 0 });
            let Some(status) = request(address, "POST /events", &body).await else { return };
            assert_eq!(status, 200);
            acknowledged.borrow_mut().insert(number);
        };
        let enough = acknowledged.borrow().len() + 300;
        let stop = async {
            eventually("answers", async || acknowledged.borrow().len() >= enough).await;
            let kill = format!("kill -{signal} {}", child.id().unwrap());
            assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
            assert_eq!(child.wait().await.unwrap().success(), signal == "TERM");
        };
        let callers = join_all((0..16).map(&post_until_it_is_gone));
        within("the run", async { tokio::join!(callers, stop) }).await;
    }

    let mut stored = BTreeSet::new();
    for name in [&topic, &fallback] {
        for record in kafka.java().read(name).await {
            let number: u64 = record.text().trim().parse().unwrap();
            assert!(
                stored.insert(number) && is_too_large(number) == (*name == fallback),
                "{number}"
            );
        }
    }
    let acknowledged = acknowledged.into_inner();
    assert_eq!(Vec::from_iter(acknowledged.difference(&stored)), [&0; 0], "lost");
    let last_run = first_of_the_last_run..;
    assert!(stored.range(last_run.clone()).eq(acknowledged.range(last_run)), "a drain answers all");
}
