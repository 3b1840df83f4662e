use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer};
use krafka::producer::{Acks, Producer};
use krafka::{Compression, Kafka, Record};
use std::time::{Duration, Instant};
use workload::{Latencies, Meter, R, Schedule, Work};

async fn connect(w: &Work) -> R<Kafka> {
    let mut builder = Kafka::builder(w.brokers.clone());
    if let Some(ca) = &w.ca {
        builder = builder.security(AuthConfig::ssl(TlsConfig::new().with_ca_cert(ca)));
    }
    Ok(builder.connect().await?)
}

async fn producer(w: &Work) -> R<Producer> {
    // krafka charges each record more than its wire size; scale to get the same batches.
    let scale = |b: usize| b * (w.size + 78 + w.topic.len()) / (w.size + 9);
    let builder = connect(w).await?.producer();
    if w.defaults {
        return Ok(builder.build().await?);
    }
    Ok(builder
        .acks(match w.acks {
            0 => Acks::None,
            1 => Acks::Leader,
            _ => Acks::All,
        })
        .idempotent(w.idempotent())
        .linger(Duration::from_millis(w.linger))
        .batch_size(scale(w.batch))
        .buffer_memory(scale(32 << 20))
        .compression(match w.codec.as_str() {
            "gzip" => Compression::Gzip,
            "snappy" => Compression::Snappy,
            "lz4" => Compression::Lz4,
            "zstd" => Compression::Zstd,
            _ => Compression::None,
        })
        .metrics_push(false)
        .build()
        .await?)
}

async fn send(p: &Producer, w: &Work, i: u64) -> R {
    let record = Record::new(w.topic.as_str(), bytes::Bytes::from_static(w.value(i)));
    drop(p.enqueue(record.partition(w.partition(i))).await?);
    Ok(())
}

async fn consumer(w: &Work) -> R<Consumer> {
    let builder = connect(w).await?.consumer_without_group();
    let mut builder =
        builder.enable_auto_commit(false).auto_offset_reset(AutoOffsetReset::Earliest);
    if !w.defaults {
        builder = builder.max_poll_records(-1).max_buffered_records(0).metrics_push(false);
    }
    Ok(builder.build().await?)
}

pub async fn produce(w: &Work) -> R {
    let p = producer(w).await?;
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
    Ok(())
}

pub async fn consume(w: &Work) -> R {
    let c = consumer(w).await?;
    let meter = Meter::start();
    c.assign(&w.topic, (0..w.parts).collect()).await?;
    let (mut n, mut bytes) = (0, 0);
    while n < w.n {
        for r in c.poll(Duration::from_secs(1)).await? {
            bytes += r.value.as_ref().map_or(0, |v| v.len());
            n += 1;
        }
    }
    assert_eq!(bytes as u64, n * w.size as u64);
    meter.report(w, vec![]);
    Ok(())
}

pub async fn latency(w: &Work) -> R {
    let (p, c) = (producer(w).await?, consumer(w).await?);
    c.assign(&w.topic, (0..w.parts).collect()).await?;
    let (meter, mut micros) = (Meter::start(), vec![]);
    for i in 0..w.n {
        let sent = Instant::now();
        send(&p, w, i).await?;
        while c.poll(Duration::from_secs(1)).await?.is_empty() {}
        micros.push(sent.elapsed().as_micros() as u64);
    }
    meter.report(w, micros);
    Ok(())
}

pub async fn sweep(w: &'static Work) -> R {
    let (p, c) = (producer(w).await?, consumer(w).await?);
    c.assign(&w.topic, (0..w.parts).collect()).await?;
    for i in 0..w.parts as u64 {
        send(&p, w, i).await?;
    }
    p.flush().await?;
    let reader = tokio::spawn(async move {
        let mut latencies = Latencies::new(w);
        while latencies.wants_more() {
            for r in c.poll(Duration::from_secs(1)).await? {
                latencies.note(r.partition, r.offset);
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
