//! Moves bytes between an engine and an async stream, and keeps the engine's time.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, sleep_until};

use super::Error;
use crate::amqp::Engine;

const READ_BYTES_MIN: usize = 64 * 1024;
const SLICES_PER_WRITE_MAX: usize = 256;

pub(super) struct Transport<S> {
    stream: S,
    /// Read, and not yet consumed by the engine.
    pub input: BytesMut,
    output: VecDeque<Bytes>,
    /// Whether the stream may still buffer something that it was given.
    needs_flush: bool,
    pub is_reading: bool,
    started: Instant,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Transport<S> {
    pub fn new(stream: S) -> Self {
        let (input, output) = Default::default();
        Self {
            stream,
            input,
            output,
            needs_flush: false,
            is_reading: true,
            started: Instant::now(),
        }
    }

    pub fn is_flushed(&self, engine: &Engine) -> bool {
        engine.output_len() == 0 && !self.needs_flush
    }

    /// Waits until input has come, the output is all sent, or the engine wants the time.
    /// It may be cancelled without losing anything.
    pub async fn turn(&mut self, engine: &mut Engine) -> Result<(), Error> {
        let now_ms = self.started.elapsed().as_millis() as u64;
        if !self.is_reading {
            engine.excuse_silence();
        }
        let due_ms = engine.tick(now_ms).map_err(Error::Connection)?;
        let mut timer = pin!(sleep_until(self.started + Duration::from_millis(due_ms)));
        let mut slices = Vec::new();
        engine.take_output(&mut slices);
        self.needs_flush |= !slices.is_empty();
        self.output.extend(slices);
        let missing = engine.bytes_wanted(&self.input).saturating_sub(self.input.len());
        self.input.reserve(missing.max(READ_BYTES_MIN));
        poll_fn(|context| {
            let written = if self.needs_flush { self.poll_write(context) } else { Poll::Pending };
            // Input comes before a failed write, since it may hold the broker's reason.
            let read = match self.is_reading {
                true => pin!(self.stream.read_buf(&mut self.input)).poll(context),
                false => Poll::Pending,
            };
            match read {
                Poll::Ready(Ok(0)) => Poll::Ready(Err(Error::HungUp)),
                Poll::Ready(read) => Poll::Ready(read.map(drop).map_err(Error::Io)),
                Poll::Pending if written.is_ready() => written.map_err(Error::Io),
                Poll::Pending => timer.as_mut().poll(context).map(Ok),
            }
        })
        .await
    }

    fn poll_write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let slices = self.output.iter().take(SLICES_PER_WRITE_MAX);
            let slices: Vec<_> = slices.map(|bytes| IoSlice::new(bytes)).collect();
            match ready!(Pin::new(&mut self.stream).poll_write_vectored(context, &slices))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => advance(&mut self.output, written),
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.needs_flush = false;
        Poll::Ready(Ok(()))
    }
}

/// Drops the first `written` bytes of a list of slices.
pub fn advance(slices: &mut VecDeque<Bytes>, mut written: usize) {
    while let Some(first) = slices.front_mut() {
        if written < first.len() {
            return first.advance(written);
        }
        written -= first.len();
        slices.pop_front();
    }
}
