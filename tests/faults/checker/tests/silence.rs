//! Each sort of work that waits, with and without a word from its client.

use super::*;
use crate::history::Patience;

/// Whether there is a silent stall if `process` is healthy until `until`.
fn is_silent(story: &Story, process: ProcessId, until: u32) -> bool {
    let mut history = story.0.clone();
    history.patience = Patience { sends: SECOND * 3, reads: SECOND * 3 };
    history.green_spells.push((process, Time::ZERO..SECOND * until));
    check(&history).anomalies().contains(&SilentStall)
}

#[test]
fn a_delivery_that_waits() {
    let story = Story::new().ok(WRITER, [send(X, 0, 10)]).edit(|it| {
        it.promise = SECOND * 20;
        (it.operations[0].deadline, it.operations[0].ended) = (Some(it.promise), Some(SECOND * 9));
    });
    assert_eq!([3, 4].map(|until| is_silent(&story, WRITER, until)), [false, true]);
    // A flush may have been waiting for another partition.
    assert!(!is_silent(&story.edit(|it| it.operations[0].is_flush = true), WRITER, 4));
}

#[test]
fn a_record_that_is_not_read() {
    let story = Story::new().each(WRITER, [send(X, 0, 10), send(X, 1, 11)]);
    let story = story.ok(READER, [poll(X, &[(0, 10)])]).wait(9).ok(READER, [poll(X, &[(1, 11)])]);
    assert_eq!([5, 6].map(|until| is_silent(&story, READER, until)), [false, true]);
}

#[test]
fn a_commit_that_does_not_follow_the_polls() {
    let polls = (0..9).map(|offset| poll(X, &[(offset, 10)]));
    assert!(is_silent(&Story::new().each(MEMBER, polls.clone()), MEMBER, 9));
    let committing = |story: Story, (offset, poll)| story.ok(MEMBER, [poll]).commit(offset);
    assert!(!is_silent(&(1..).zip(polls).fold(Story::new(), committing), MEMBER, 9));
}

#[test]
fn only_the_record_that_held_a_commit_back_gives_it_more_time() {
    let finishing = |offset| {
        let story = Story::new().ok(MEMBER, [poll(X, &[(0, 10), (1, 11)])]).wait(9);
        story.ok(MEMBER, [finish(&[offset])]).ok(MEMBER, [poll(X, &[(2, 12)])])
    };
    assert_eq!([0, 1].map(|offset| is_silent(&finishing(offset), MEMBER, 20)), [false, true]);
}

#[test]
fn a_copy_that_keeps_being_aborted() {
    let start = Story::new().edit(|it| it.processes[TRANSACTOR].role = Role::Copier(0));
    let story = (0..9).fold(start, |story, _| story.add(TRANSACTOR, Fail, [poll(X, &[(0, 10)])]));
    assert_eq!([3, 4].map(|until| is_silent(&story, TRANSACTOR, until)), [false, true]);
}

#[test]
fn a_client_that_complains_with_nothing_left_to_do() {
    let story = Story::new().edit(|it| it.last_complaints.push((READER, "stuck".into())));
    assert_eq!(check(&story.0).anomalies(), [FalseAlarm]);
}
