//! Frames on their way out, as a list of slices for one vectored send.
//!
//! ```text
//! | size: u32 | data offset / 4: u8 | kind: u8 | channel: u16 | performative | payload |
//! ```
//!
//! Frames and small bodies are packed into a chunk, which is used again once the driver has dropped
//! its slices of it. Chunks grow with the traffic, and an idle connection holds none.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

/// Bodies of at least this size are sent from where they lie instead of being copied. Each takes two
/// of a send's 1,024 slices, so smaller ones would leave a send with less than a megabyte.
pub const ZERO_COPY_BYTES_MIN: usize = 2048;

pub(super) const FRAME_HEADER_BYTES: usize = 8;
pub(super) const AMQP_FRAME: u8 = 0;
pub(super) const SASL_FRAME: u8 = 1;

const CHUNK_BYTES_MIN: usize = 1024;
const CHUNK_BYTES_MAX: usize = 512 * 1024;
/// Enough for any frame of the hot paths, less its payload. A longer one makes the chunk grow.
const PERFORMATIVE_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct Output {
    ready: Vec<Bytes>,
    ready_bytes: usize,
    /// The unused end of the chunk, and what was written there since the last slice was cut off.
    buffer: BytesMut,
    chunk_bytes: usize,
    /// Whether output was taken since this was last cleared.
    pub was_taken: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.ready_bytes + self.buffer.len()
    }

    pub fn take(&mut self, slices: &mut Vec<Bytes>) {
        self.cut();
        self.was_taken |= self.ready_bytes > 0;
        self.ready_bytes = 0;
        slices.append(&mut self.ready);
    }

    /// Gives the memory back, unless output is waiting.
    pub fn shrink(&mut self) {
        if self.len() == 0 {
            *self = Self { was_taken: self.was_taken, ..Self::default() };
        }
    }

    /// The buffer, with room for `bytes` more.
    #[inline(always)]
    pub fn room(&mut self, bytes: usize) -> &mut BytesMut {
        if self.len() == 0 {
            // Going back to the start of the chunk keeps it in the cache. It fails, harmlessly,
            // while the driver is still sending from there.
            let _ = self.buffer.try_reclaim(self.chunk_bytes);
        }
        if self.buffer.capacity() - self.buffer.len() < bytes {
            self.next_chunk(bytes);
        }
        &mut self.buffer
    }

    #[cold]
    fn next_chunk(&mut self, bytes: usize) {
        self.cut();
        self.chunk_bytes = (2 * self.chunk_bytes).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX);
        self.buffer = BytesMut::with_capacity(self.chunk_bytes.max(bytes));
    }

    /// Appends a frame without its payload, whose length `performative` returns when it has
    /// written the rest. A frame longer than `bytes_max` is taken back, and its length returned.
    #[inline(always)]
    pub fn frame(
        &mut self,
        kind: u8,
        channel: u16,
        bytes_max: usize,
        performative: impl FnOnce(&mut BytesMut) -> usize,
    ) -> Result<(), usize> {
        let buffer = self.room(PERFORMATIVE_BYTES);
        let start = buffer.len();
        let [high, low] = channel.to_be_bytes();
        buffer.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
        let size = performative(buffer) + buffer.len() - start;
        if size > bytes_max {
            buffer.truncate(start);
            return Err(size);
        }
        buffer[start..start + 4].copy_from_slice(&(size as u32).to_be_bytes());
        Ok(())
    }

    /// Appends `head` and then `owner[body]`.
    #[inline(always)]
    pub fn payload(&mut self, head: &[u8], owner: &Bytes, body: Range<usize>) {
        if !head.is_empty() {
            self.room(head.len()).extend_from_slice(head);
        }
        if body.len() < ZERO_COPY_BYTES_MIN {
            self.room(body.len()).extend_from_slice(&owner[body]);
        } else {
            self.cut();
            self.ready_bytes += body.len();
            self.ready.push(owner.slice(body));
        }
    }

    #[inline]
    fn cut(&mut self) {
        if !self.buffer.is_empty() {
            self.ready_bytes += self.buffer.len();
            self.ready.push(self.buffer.split().freeze());
        }
    }
}
