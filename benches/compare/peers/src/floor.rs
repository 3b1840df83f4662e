//! The limit: one broker, blocking sockets, requests encoded beforehand, records never parsed. For latency,
//! the broker has the same work as with a client: sequences to check, and a fetch session to keep.
use bytes::{Buf, BufMut};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;
use workload::{Meter, R, Work};

pub fn connect(w: &Work) -> R<TcpStream> {
    let socket = TcpStream::connect(&w.brokers)?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

pub fn frame(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut v = vec![];
    v.put_i32(body.len() as i32 + 10);
    v.put_i16(key);
    v.put_i16(version);
    v.put_i32(0);
    v.put_i16(0);
    v.put_slice(body);
    v
}

/// The reply after its correlation id.
pub fn reply<'a>(socket: &mut TcpStream, buffer: &'a mut Vec<u8>) -> R<&'a [u8]> {
    let mut size = [0; 4];
    socket.read_exact(&mut size)?;
    let size = i32::from_be_bytes(size) as usize;
    buffer.resize(size.max(buffer.len()), 0);
    socket.read_exact(&mut buffer[..size])?;
    Ok(&buffer[4..size])
}

fn varint(v: &mut Vec<u8>, n: i64) {
    let mut z = ((n << 1) ^ (n >> 63)) as u64;
    while z >= 0x80 {
        v.push(z as u8 | 0x80);
        z >>= 7;
    }
    v.push(z as u8);
}

/// `sequence` is a producer id and a first sequence number.
fn batch(w: &Work, count: u64, sequence: Option<(i64, i32)>) -> Vec<u8> {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut b = vec![];
    b.put_i16(0);
    b.put_i32(count as i32 - 1);
    b.put_i64(now);
    b.put_i64(now);
    let (id, epoch, first) = sequence.map_or((-1, -1, -1), |(id, first)| (id, 0, first));
    b.put_i64(id);
    b.put_i16(epoch);
    b.put_i32(first);
    b.put_i32(count as i32);
    for i in 0..count {
        let mut r = vec![0, 0];
        varint(&mut r, i as i64);
        varint(&mut r, -1);
        varint(&mut r, w.size as i64);
        r.put_slice(w.value(i));
        r.push(0);
        varint(&mut b, r.len() as i64);
        b.put_slice(&r);
    }
    let mut v = vec![0; 8];
    v.put_i32(b.len() as i32 + 9);
    v.put_i32(-1);
    v.put_u8(2);
    v.put_u32(crc32c::crc32c(&b));
    v.put_slice(&b);
    v
}

pub fn one_topic(v: &mut Vec<u8>, w: &Work, partitions: usize) {
    v.put_i32(1);
    v.put_i16(w.topic.len() as i16);
    v.put_slice(w.topic.as_bytes());
    v.put_i32(partitions as i32);
}

fn produce_request(w: &Work, partitions: &[i32], batch: &[u8]) -> Vec<u8> {
    let mut v = vec![];
    v.put_i16(-1);
    v.put_i16(w.acks);
    v.put_i32(30_000);
    one_topic(&mut v, w, partitions.len());
    for &p in partitions {
        v.put_i32(p);
        v.put_i32(batch.len() as i32);
        v.put_slice(batch);
    }
    frame(0, 3, &v)
}

fn check_produce(mut r: &[u8], w: &Work) {
    r.advance(6 + w.topic.len());
    for _ in 0..r.get_i32() {
        r.advance(4);
        assert_eq!(r.get_i16(), 0);
        r.advance(16);
    }
}

fn fetch_request(w: &Work, offsets: &[i64]) -> Vec<u8> {
    let mut v = vec![];
    [-1, 500, 1, 50 << 20].into_iter().for_each(|n| v.put_i32(n));
    v.put_u8(0);
    one_topic(&mut v, w, offsets.len());
    for (p, &offset) in offsets.iter().enumerate() {
        v.put_i32(p as i32);
        v.put_i64(offset);
        v.put_i32(1 << 20);
    }
    frame(1, 4, &v)
}

fn advance(mut r: &[u8], w: &Work, offsets: &mut [i64]) {
    r.advance(10 + w.topic.len());
    for _ in 0..r.get_i32() {
        let p = r.get_i32() as usize;
        assert_eq!(r.get_i16(), 0);
        r.advance(20);
        let size = r.get_i32().max(0) as usize;
        let mut set = &r[..size];
        r.advance(size);
        while set.len() >= 61 && set.len() >= 12 + (&set[8..]).get_i32() as usize {
            offsets[p] = (&set[..]).get_i64() + (&set[23..]).get_i32() as i64 + 1;
            set.advance(12 + (&set[8..]).get_i32() as usize);
        }
    }
}

pub fn produce(w: &Work) -> R {
    let per_batch = (w.batch / (w.size + 10)).max(1) as u64;
    let batch = batch(w, per_batch, None);
    let all: Vec<i32> = (0..w.parts).collect();
    let requests: Vec<_> = all
        .chunks(((1 << 20) / batch.len()).max(1))
        .map(|c| (produce_request(w, c, &batch), c.len() as u64 * per_batch))
        .collect();
    let (mut socket, mut buffer) = (connect(w)?, vec![]);
    let (meter, mut sent, mut in_flight) = (Meter::start(), 0, 0);
    for (request, records) in requests.iter().cycle() {
        socket.write_all(request)?;
        (sent, in_flight) = (sent + records, in_flight + 1);
        while in_flight > if sent < w.n { 4 } else { 0 } {
            check_produce(reply(&mut socket, &mut buffer)?, w);
            in_flight -= 1;
        }
        if sent >= w.n {
            break;
        }
    }
    meter.report(w, vec![]);
    Ok(())
}

pub fn consume(w: &Work) -> R {
    let (mut socket, mut buffer, mut offsets) = (connect(w)?, vec![], vec![0; w.parts as usize]);
    let meter = Meter::start();
    while (offsets.iter().sum::<i64>() as u64) < w.n {
        socket.write_all(&fetch_request(w, &offsets))?;
        advance(reply(&mut socket, &mut buffer)?, w, &mut offsets);
    }
    meter.report(w, vec![]);
    Ok(())
}

/// Fetch version 7, for the only partition. Epoch 0 opens a session.
fn fetch_in_session(w: &Work, (session, epoch): (i32, i32), offset: i64) -> Vec<u8> {
    let mut v = vec![];
    [-1, 500, 1, 50 << 20].into_iter().for_each(|n| v.put_i32(n));
    v.put_u8(1); // read_committed
    v.put_i32(session);
    v.put_i32(epoch);
    one_topic(&mut v, w, 1);
    v.put_i32(0);
    v.put_i64(offset);
    v.put_i64(-1);
    v.put_i32(1 << 20);
    v.put_i32(0);
    frame(1, 7, &v)
}

/// The session's id, and whether the response has records.
fn read_session(mut r: &[u8], w: &Work) -> (i32, bool) {
    r.advance(4);
    assert_eq!(r.get_i16(), 0);
    (r.get_i32(), r.len() > w.topic.len() + 61 + w.size)
}

fn producer_id(socket: &mut TcpStream, buffer: &mut Vec<u8>) -> R<i64> {
    const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
    loop {
        socket.write_all(&frame(22, 1, &[0xff, 0xff, 0x7f, 0xff, 0xff, 0xff]))?;
        let mut r = &reply(socket, buffer)?[4..];
        match r.get_i16() {
            0 => return Ok(r.get_i64()),
            code => assert_eq!(code, COORDINATOR_LOAD_IN_PROGRESS),
        }
    }
}

pub fn latency(w: &Work) -> R {
    let (mut out, mut back, mut buffer) = (connect(w)?, connect(w)?, vec![]);
    let (id, mut session) = (producer_id(&mut out, &mut buffer)?, (0, 0));
    let (meter, mut micros) = (Meter::start(), vec![]);
    for offset in 0..w.n as i64 {
        let fetch = fetch_in_session(w, session, offset);
        let produce = produce_request(w, &[0], &batch(w, 1, Some((id, offset as i32))));
        // A client, too, sends its next fetch as its application gets the last record.
        let sent = Instant::now();
        back.write_all(&fetch)?;
        out.write_all(&produce)?;
        loop {
            let (number, has_records) = read_session(reply(&mut back, &mut buffer)?, w);
            session = (number, session.1 + 1);
            if has_records {
                break;
            }
            assert!(sent.elapsed().as_secs() < 10, "the record never came");
            back.write_all(&fetch_in_session(w, session, offset))?;
        }
        micros.push(sent.elapsed().as_micros() as u64);
        check_produce(reply(&mut out, &mut buffer)?, w);
    }
    meter.report(w, micros);
    Ok(())
}
