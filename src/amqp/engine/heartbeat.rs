//! Idle timeouts in both directions (section 2.4.5).
//!
//! Frames only set flags, so that no clock is read for them. `tick` looks at the flags four times
//! per timeout, which keeps our own silences within half of the peer's.

use super::{Engine, Fault, Phase};
use crate::amqp::{Error, condition};

/// However short a timeout the peer names, we do not wake more often than this.
const CHECK_INTERVAL_MS_MIN: u64 = 10;
/// How often an idle connection's buffer is given back when neither end has a timeout.
const CHECK_INTERVAL_MS_MAX: u64 = 15_000;

#[derive(Debug, Default)]
pub(super) struct Pulse {
    pub has_heard: bool,
    /// The length of the partial frame last seen: a slow large frame is a sign of life too.
    leftover_bytes: usize,
    heard_at_ms: Option<u64>,
    checked_at_ms: Option<u64>,
}

impl Pulse {
    #[inline]
    pub fn note_leftover(&mut self, bytes: usize) {
        self.has_heard |= bytes != self.leftover_bytes;
        self.leftover_bytes = bytes;
    }
}

impl Engine {
    /// Sends a heartbeat if one is due, frees an idle connection's buffer, and returns the time by
    /// which to call again. Also call it at the start, and after [`super::Event::Open`], which may
    /// bring that time forward. An error ends the connection, as from `next_event`.
    pub fn tick(&mut self, now_ms: u64) -> Result<u64, Error> {
        if let Some(error) = self.unreported.take() {
            return Err(*error);
        }
        self.check_silence(now_ms)?;
        let interval_ms = [self.limits.idle_timeout_ms, self.peer.idle_timeout_ms]
            .into_iter()
            .filter(|timeout_ms| *timeout_ms > 0)
            .fold(CHECK_INTERVAL_MS_MAX, |ms, timeout_ms| ms.min(u64::from(timeout_ms) / 4))
            .max(CHECK_INTERVAL_MS_MIN);
        let due_ms = *self.pulse.checked_at_ms.get_or_insert(now_ms) + interval_ms;
        if now_ms < due_ms {
            return Ok(due_ms);
        }
        self.pulse.checked_at_ms = Some(now_ms);
        if !std::mem::take(&mut self.output.was_taken) && self.output.len() == 0 {
            self.output.shrink();
            if self.peer.idle_timeout_ms > 0 && self.phase != Phase::OpenAnswer {
                self.write(0, |_| {});
            }
        }
        Ok(now_ms + interval_ms)
    }

    /// Counts the peer as heard from, for while the caller is not reading what it sends.
    pub fn excuse_silence(&mut self) {
        self.pulse.has_heard = true;
    }

    fn check_silence(&mut self, now_ms: u64) -> Result<(), Error> {
        let is_excused = match self.phase {
            // A JMS client that has logged in sends its open only when it is first used.
            Phase::SecondHeader | Phase::Open if self.handshake.is_authenticated => true,
            Phase::SaslAnswer | Phase::OpenAnswer | Phase::Finished => true,
            // Logging in and answering a close are each allowed one timeout in all.
            Phase::Opened => std::mem::take(&mut self.pulse.has_heard) && !self.is_closed,
            _ => false,
        };
        if is_excused {
            self.pulse.heard_at_ms = Some(now_ms);
        }
        let silence_ms = now_ms.saturating_sub(*self.pulse.heard_at_ms.get_or_insert(now_ms));
        let timeout_ms = u64::from(self.limits.idle_timeout_ms);
        if timeout_ms == 0 || silence_ms < timeout_ms {
            return Ok(());
        }
        let description = format!("the peer was silent past the idle timeout of {timeout_ms} ms");
        Err(self.fail(Fault::new(condition::RESOURCE_LIMIT_EXCEEDED, description)))
    }
}
