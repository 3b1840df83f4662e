use bytes::Bytes;
use confluent_kafka::common::TopicPartition;
use confluent_kafka::common::serialization::{ByteArraySerializer, BytesDeserializer};
use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};
use confluent_kafka::producer::{KafkaProducer, Producer, ProducerConfig, ProducerRecord};
use std::collections::HashMap;
use std::time::{Duration, Instant};
use workload::{Latencies, Meter, R, Schedule, Work};

type Sender = KafkaProducer<Vec<u8>, Vec<u8>>;

/// The first `needed` settings, and the others unless the run is on defaults.
fn props(w: &Work, needed: usize, kv: &[(&str, &str)]) -> HashMap<String, String> {
    let used = if w.defaults { &kv[..needed] } else { kv };
    let tls = w.ca.iter().flat_map(|ca| {
        [
            ("security.protocol", "SSL"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", ca),
        ]
    });
    used.iter().copied().chain(tls).map(|(k, v)| (k.to_string(), v.to_string())).collect()
}

fn producer(w: &Work) -> R<Sender> {
    let config = ProducerConfig::new(&props(
        w,
        1,
        &[
            ("bootstrap.servers", &w.brokers),
            ("acks", &w.acks.to_string()),
            ("linger.ms", &w.linger.to_string()),
            ("batch.size", &w.batch.to_string()),
            ("compression.type", &w.codec),
            ("enable.idempotence", &w.idempotent().to_string()),
            ("send.buffer.bytes", "-1"),
            ("receive.buffer.bytes", "-1"),
        ],
    ))?;
    Ok(Sender::new(config, ByteArraySerializer::new(), ByteArraySerializer::new())?)
}

async fn send(p: &Sender, w: &Work, i: u64) -> R {
    let record = ProducerRecord::<&[u8], &[u8]>::with_partition_key(
        w.topic.clone(),
        Some(w.partition(i)),
        None,
        Some(w.value(i)),
    )
    .unwrap();
    let _ = p.send(record, None).await?;
    Ok(())
}

async fn consumer(w: &Work) -> R<KafkaConsumer<Bytes, Bytes>> {
    let config = ConsumerConfig::new(&props(
        w,
        4,
        &[
            ("bootstrap.servers", &w.brokers),
            ("group.protocol", "consumer"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", "read_uncommitted"),
            ("check.crcs", "true"),
            ("max.poll.records", "10000"),
            ("receive.buffer.bytes", "-1"),
        ],
    ))?;
    let mut c = KafkaConsumer::new(config, BytesDeserializer::new(), BytesDeserializer::new())?;
    c.assign((0..w.parts).map(|p| TopicPartition::new(w.topic.as_str(), p)).collect()).await?;
    Ok(c)
}

pub async fn produce(w: &Work) -> R {
    let p = producer(w)?;
    for i in 0..w.parts as u64 {
        send(&p, w, i).await?;
    }
    p.flush().await?;
    let meter = Meter::start();
    for i in 0..w.n {
        send(&p, w, i).await?;
    }
    p.flush().await?;
    meter.report(w, vec![]);
    Ok(p.close().await?)
}

pub async fn consume(w: &Work) -> R {
    let mut c = consumer(w).await?;
    let meter = Meter::start();
    let (mut n, mut bytes) = (0, 0);
    while n < w.n {
        for r in &c.poll(Duration::from_secs(1)).await? {
            bytes += r.value().map_or(0, |v| v.len());
            n += 1;
        }
    }
    assert_eq!(bytes as u64, n * w.size as u64);
    meter.report(w, vec![]);
    Ok(c.close().await?)
}

pub async fn latency(w: &Work) -> R {
    let (p, mut c) = (producer(w)?, consumer(w).await?);
    let (meter, mut micros) = (Meter::start(), vec![]);
    for i in 0..w.n {
        let sent = Instant::now();
        send(&p, w, i).await?;
        while c.poll(Duration::from_secs(1)).await?.is_empty() {}
        micros.push(sent.elapsed().as_micros() as u64);
    }
    meter.report(w, micros);
    p.close().await?;
    Ok(c.close().await?)
}

pub async fn sweep(w: &'static Work) -> R {
    let (p, mut c) = (producer(w)?, consumer(w).await?);
    for i in 0..w.parts as u64 {
        send(&p, w, i).await?;
    }
    p.flush().await?;
    let reader = tokio::spawn(async move {
        let mut latencies = Latencies::new(w);
        while latencies.wants_more() {
            for r in &c.poll(Duration::from_secs(1)).await? {
                latencies.note(r.partition(), r.offset());
            }
        }
        R::Ok(latencies)
    });
    let (schedule, meter) = (Schedule::after_a_pause(w), Meter::start());
    for i in schedule.paced() {
        send(&p, w, i).await?;
    }
    meter.report(w, reader.await??.micros(schedule));
    Ok(())
}
