//! The entry points of the targets in `fuzz/`. Only `cargo fuzz` compiles them.
//!
//! Each takes any bytes, and panics only if it finds a bug.

mod conversation;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};

pub use conversation::conversation;

use crate::batch::{AbortFilter, BatchReader, Decoder, scan};
use crate::config::{AssignmentStrategy, Settings};
use crate::group::Assignors;
use crate::group::assignor::decode_assignment;
use crate::sasl::{Bearer, Exchange, Hash, Scram, Token};
use crate::util::{MIB, Pool};
use crate::wire::messages::{DECODERS, JoinGroupResponseMember};
use crate::wire::{self, Reader, Request};

/// In place of the settings' defaults, so that a tight memory cap shows what they do not bound.
const LIMIT: usize = MIB;

/// A kind of response, a version, and the response. What decodes must encode to what decodes alike.
pub fn response(input: &[u8]) {
    if let [kind, version, body @ ..] = input {
        DECODERS[usize::from(*kind) % DECODERS.len()](*version, Bytes::copy_from_slice(body));
    }
}

pub(crate) fn decode_response<R: Request>(version: u8, body: Bytes) {
    let mut versions = R::API.versions.clone().cycle();
    let format = R::API.format(versions.nth(version.into()).expect("a version"));
    let recode = |bytes: &Bytes, limit| {
        let read: Result<R::Response, _> =
            wire::Field::read(&mut Reader::new(bytes, format).with_memory(limit));
        // Invalid UTF-8 grows when it is replaced, and may then be too long for its length field.
        Some(wire::encode(&read.ok()?, format).ok()?.into_bytes())
    };
    if let Some(once) = recode(&body, LIMIT) {
        assert_eq!(recode(&once, usize::MAX), Some(once));
    }
}

/// Flags, a first offset, and what a fetch returned for one partition.
pub fn batch(input: &[u8]) {
    let [flags, from, bytes @ ..] = input else { return };
    let (checks_crcs, is_read_committed) = (flags & 1 != 0, flags & 2 != 0);
    let aborted = is_read_committed.then(|| AbortFilter::new(vec![(0, 0), (2, 1), (4, 0)]));
    let mut next = i64::from(*from);
    let mut reader = BatchReader::new(Bytes::copy_from_slice(bytes), next, aborted);
    let mut decoder = Decoder::new(Pool::new(0), LIMIT, checks_crcs);
    loop {
        let run = match reader.next_run(&mut decoder) {
            Ok(Some(run)) => run,
            Ok(None) => return assert!(reader.is_finished() && !scan(bytes).is_broken),
            Err(bad) => return assert!(bad.resume_at > next || next == i64::MAX),
        };
        for entry in run.entries() {
            assert!(entry.offset >= next, "offset {} comes again", entry.offset);
            next = entry.offset.saturating_add(1);
            black_box((run.key(entry), run.value(entry)));
            assert_eq!(run.headers(entry).len(), run.headers(entry).count());
        }
        assert!(run.next_offset() >= next);
        next = run.next_offset();
    }
}

/// An assignor, and what each member sent behind a length of one byte. The leader must still make
/// an assignment that everyone can read.
pub fn group(input: &[u8]) {
    use AssignmentStrategy::*;
    let mut input = Bytes::copy_from_slice(input);
    let Ok(choice) = input.try_get_u8() else { return };
    let strategy = [Range, RoundRobin, Sticky, CooperativeSticky][usize::from(choice % 4)];
    let mut members = Vec::new();
    while let Ok(length) = input.try_get_u8() {
        let metadata = input.split_to(input.len().min(length.into()));
        black_box(decode_assignment(&metadata).is_ok());
        let member_id = members.len().to_string();
        members.push(JoinGroupResponseMember { member_id, group_instance_id: None, metadata });
    }
    let name = crate::group::Assignor::name(&strategy);
    let assignors = Assignors::new(vec![Arc::new(strategy)]).expect("one assignor");
    let assignment = assignors.lead(name, &members).expect("a leader's assignment");
    let counts: BTreeMap<_, _> =
        assignment.topics().into_iter().zip((0..7).rev().cycle()).collect();
    for share in assignment.assign(&counts).expect("an assignment") {
        decode_assignment(&share.assignment).expect("a readable assignment");
    }
}

/// A mechanism, and the broker's messages with a line break between them. No login can succeed,
/// unless it is one that the broker has nothing to add to.
pub fn sasl(input: &[u8]) {
    const SECRET: &str = "what-no-fuzzer-guesses";
    let [choice, messages @ ..] = input else { return };
    let scram = |hash| Scram::with_nonce(hash, "user", SECRET.to_owned().into(), "nonce".into());
    let mut mechanism: Box<dyn Exchange> = match choice % 3 {
        0 => Box::new(scram(Hash::Sha256)),
        1 => Box::new(scram(Hash::Sha512)),
        _ => Box::new(Bearer::new(Token::new(SECRET, SystemTime::UNIX_EPOCH))),
    };
    for message in messages.split(|byte| *byte == b'\n') {
        match mechanism.answer(message) {
            Ok(Some(_)) => {}
            Ok(None) => return assert!(choice % 3 == 2 && message.is_empty()),
            Err(error) => return drop(black_box(error.to_string())),
        }
    }
}

/// A `.properties` file, which can hold a `sasl.jaas.config`.
pub fn properties(input: &[u8]) {
    let mut settings = Settings::default();
    let outcome = settings.set_from_content(input).and_then(|()| {
        settings.check()?;
        settings.check_protocol(false, false)?;
        settings.producer.check_together()?;
        settings.consumer.check_together()
    });
    black_box(format!("{outcome:?} {settings:?}"));
}
