//! What rdkafka's tests import from its bindings. The raw calls only let their file compile: a test that
//! makes one fails.

use std::ffi::c_char;

use klamm_rdkafka::ClientContext;
use klamm_rdkafka::client::Client;
pub use klamm_rdkafka::types::{self, RDKafkaErrorCode};

pub trait NativePointer {
    fn native_ptr(&self) {}
}

impl<C: ClientContext> NativePointer for Client<C> {}

/// # Safety
///
/// It only has librdkafka's signature.
pub unsafe fn rd_kafka_test_fatal_error((): (), _: types::RDKafkaRespErr, _: *const c_char) {
    panic!("klamm-rdkafka has no raw pointers");
}
