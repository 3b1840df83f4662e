//! How the application is told that a transaction, or its producer, has failed.

use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::Failure;

/// Whether a request that failed like this may have gone through. A coordinator can fail after it
/// has written the decision down, so only the codes that are known to be refusals rule that out.
pub(super) fn may_have_taken_effect(failure: &Failure) -> bool {
    let is_refusal = |code: ErrorCode| {
        code.disowns_producer()
            || matches!(
                code,
                ErrorCode::CONCURRENT_TRANSACTIONS
                    | ErrorCode::TRANSACTION_ABORTABLE
                    | ErrorCode::UNKNOWN_PRODUCER_ID
                    | ErrorCode::SASL_AUTHENTICATION_FAILED
            )
    };
    failure.maybe_received || failure.error.code().is_some_and(|code| !is_refusal(code))
}

/// What can have made a coordinator fence the producer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FencingCause {
    Successor,
    /// That, or the transaction outlasted its timeout.
    Timeout,
    /// That, or the request for a new epoch was a repeat. Only the coordinator that granted the first
    /// one can tell it from a request of a fenced producer.
    RepeatedInit,
}

pub(super) fn is_fencing(error: &Error) -> bool {
    // Under version 2, the third is how a commit learns of an abort that was not its own.
    matches!(
        error.code(),
        Some(
            ErrorCode::PRODUCER_FENCED
                | ErrorCode::INVALID_PRODUCER_EPOCH
                | ErrorCode::INVALID_TXN_STATE
        )
    )
}

/// Says why a coordinator has ended the producer, and what to do.
pub(super) fn explain(error: Error, cause: FencingCause) -> Error {
    const SUCCESSOR: &str = "another producer has the same transactional.id";
    const ADVICE: &str = "if none has, make a new one";
    let alternative = match error.code() {
        Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT) => {
            return error
                .hint("transaction.timeout.ms is above the broker's transaction.max.timeout.ms");
        }
        Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING) => {
            "the broker's transactional.id.expiration.ms passed without a transaction"
        }
        Some(ErrorCode::INVALID_TXN_STATE) => "the transaction outlasted transaction.timeout.ms",
        _ if !is_fencing(&error) => return error,
        _ => match cause {
            FencingCause::Successor => return error.with_kind(ErrorKind::Fenced).hint(SUCCESSOR),
            FencingCause::Timeout => "the transaction outlasted transaction.timeout.ms",
            FencingCause::RepeatedInit => "the coordinator moved while it raised the epoch",
        },
    };
    let error = if is_fencing(&error) { error.with_kind(ErrorKind::Fenced) } else { error };
    error.hint(format_args!("{alternative}, or {SUCCESSOR}; {ADVICE}"))
}

pub(super) fn aborted() -> Error {
    Error::new(ErrorKind::Aborted, "the transaction was aborted")
}

/// Whatever became of the failed part, none of the transaction will be seen.
pub(super) fn aborted_by(cause: Error) -> Error {
    let would_recur = match cause.kind() {
        ErrorKind::Config
        | ErrorKind::Authorization
        | ErrorKind::Authentication
        | ErrorKind::RecordTooLarge
        | ErrorKind::Unsupported
        | ErrorKind::Fenced => true,
        ErrorKind::UnknownTopic => !cause.is_retriable(),
        _ => matches!(
            cause.code(),
            Some(
                ErrorCode::INVALID_RECORD
                    | ErrorCode::INVALID_TIMESTAMP
                    | ErrorCode::INVALID_TOPIC_EXCEPTION
            )
        ),
    };
    let mut error = aborted().with_code_of(&cause).caused_by(cause);
    if error.code() == Some(ErrorCode::INVALID_PRODUCER_ID_MAPPING) {
        error = error.hint("the transactional.id may have expired, and is claimed again");
    }
    if would_recur { error } else { error.retriable() }
}

pub(super) fn unknown_outcome(error: Error) -> Error {
    error.outcome_unknown().context("the transaction may or may not be committed")
}

/// Fails unless a prepared transaction has ended as the application has decided.
pub(super) fn as_decided(commit: bool, is_committed: bool) -> Result<()> {
    match (commit, is_committed) {
        (true, false) => Err(aborted().hint(
            "it outlasted transaction.timeout.ms, a new producer took its transactional.id, or an abort came first",
        )),
        (false, true) => Err(Error::new(ErrorKind::Committed, "the transaction has been committed")),
        _ => Ok(()),
    }
}

pub(super) fn too_old(why: &str) -> Error {
    Error::new(ErrorKind::Expired, format_args!("the token is too old: {why}"))
}

pub(super) fn another_cluster() -> Error {
    Error::config("the token is from another cluster")
}
