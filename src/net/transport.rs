//! Kafka's request and response headers, over frames.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;

use super::dial::Socket;
use super::frames::{FrameReader, FrameWriter, Incoming, WriteProgress, network_error};
use crate::error::{Error, Result};
use crate::wire::{self, Field, Malformed, Reader, Request, Segments};

/// A request's body, with what its header needs.
pub(super) struct Encoded {
    pub(super) api: &'static wire::Api,
    pub(super) version: i16,
    body: Segments,
}

impl Encoded {
    pub(super) fn new<R: Request>(request: &R, version: i16) -> Result<Self> {
        let body = wire::encode(request, R::API.format(version)).map_err(|cause| {
            Error::config(format!("cannot send {}", R::API.name)).caused_by(cause)
        })?;
        Ok(Self { api: R::API, version, body })
    }
}

/// Decodes what follows the correlation id in the response to `R`, into at most `memory` bytes.
pub(super) fn decode_response<R: Request>(
    frame: &Bytes,
    version: i16,
    memory: usize,
) -> Result<R::Response> {
    let decode = || -> Result<_, Malformed> {
        let mut reader = Reader::new(frame, R::API.format(version)).with_memory(memory);
        if R::API.response_header_has_tags(version) {
            reader.tagged_fields(&mut |_, _| Ok(()))?;
        }
        R::Response::read(&mut reader)
    };
    decode().map_err(|cause| {
        let fault = if cause == Malformed::TooMuchMemory { "too large" } else { "malformed" };
        Error::protocol(format!("its {} v{version} response is {fault}", R::API.name))
            .caused_by(cause)
    })
}

/// A socket that requests are queued on and responses are read from.
pub(super) struct Transport {
    socket: Box<dyn Socket>,
    reader: FrameReader,
    writer: FrameWriter,
    client_id: Arc<str>,
    next_correlation_id: i32,
    /// `max.decoded.response.bytes`.
    pub(super) max_decoded: usize,
    /// Whether a request has gone out that wants no response. Azure Event Hubs sends one anyway.
    pub(super) tolerates_strays: bool,
}

impl Transport {
    pub(super) fn new(
        socket: Box<dyn Socket>,
        reader: FrameReader,
        client_id: Arc<str>,
        max_decoded: usize,
    ) -> Self {
        let writer = FrameWriter::default();
        Self {
            socket,
            reader,
            writer,
            client_id,
            next_correlation_id: 0,
            max_decoded,
            tolerates_strays: false,
        }
    }

    /// Queues a request for [`poll_write`](Self::poll_write), and returns its correlation id.
    pub(super) fn queue(&mut self, request: Encoded) -> i32 {
        let id = self.next_correlation_id;
        self.next_correlation_id = id.wrapping_add(1) & i32::MAX;
        let no_tags: &[u8] = if request.api.format(request.version).flexible { &[0] } else { &[] };
        let header_size = 10 + self.client_id.len() + no_tags.len();
        let mut header = Vec::with_capacity(4 + header_size);
        header.put_i32((header_size + request.body.len()) as i32);
        header.put_i16(request.api.key);
        header.put_i16(request.version);
        header.put_i32(id);
        header.put_i16(self.client_id.len() as i16);
        header.put_slice(self.client_id.as_bytes());
        header.put_slice(no_tags);
        self.writer.extend([header.into()].into_iter().chain(request.body));
        id
    }

    /// Ready once every queued request has been written.
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.writer.poll_write(cx, &mut self.socket).map_err(network_error)
    }

    pub(super) fn write_progress(&self) -> WriteProgress {
        self.writer.progress()
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        admitted: usize,
    ) -> Poll<Result<Incoming>> {
        self.reader.poll_frame(cx, &mut self.socket, admitted)
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<(i32, Bytes)>> {
        match ready!(self.poll_frame(cx, usize::MAX))? {
            Incoming::Frame(frame) => Poll::Ready(split_header(frame)),
            Incoming::Oversize(_) => unreachable!("every size was admitted"),
        }
    }

    /// Sends a request and waits for the undecoded response. Nothing else may be in flight.
    pub(super) async fn exchange(&mut self, request: Encoded) -> Result<Bytes> {
        let expected = self.queue(request);
        if let Err(broken) = poll_fn(|cx| self.poll_write(cx)).await {
            // A broker that refuses the client's certificate says so before it hangs up.
            let last_word = poll_fn(|cx| self.poll_response(cx)).now_or_never();
            return Err(last_word.and_then(Result::err).unwrap_or(broken));
        }
        loop {
            match poll_fn(|cx| self.poll_response(cx)).await? {
                (id, frame) if id == expected => return Ok(frame),
                _ if self.tolerates_strays => {}
                (id, _) => return Err(unexpected_response(id)),
            }
        }
    }

    /// Like [`exchange`](Self::exchange), with encoding and decoding.
    pub(super) async fn round_trip<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        let frame = self.exchange(Encoded::new(request, version)?).await?;
        decode_response::<R>(&frame, version, self.max_decoded)
    }
}

/// A response's correlation id, and what follows it.
pub(super) fn split_header(mut frame: Bytes) -> Result<(i32, Bytes)> {
    let id = frame.try_get_i32().map_err(|_| Error::protocol("a response has no header"))?;
    Ok((id, frame))
}

pub(super) fn unexpected_response(correlation_id: i32) -> Error {
    Error::protocol(format!(
        "it sent a response with correlation id {correlation_id}, which was not due"
    ))
}
