//! Moves messages between two open ends, many at a time, and takes each outcome back to the source.
//!
//! The source gets credit only for what the target has room for, so a backlog stays at the source.
//! Messages that the target refuses for now are kept and offered again, since some brokers count
//! every return as a delivery attempt.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::ends::{CLOSE_PATIENCE, End, Failure};
use super::mark::{Marker, Unfit};
use super::retry::BackOff;
use crate::amqp::message::View;
use crate::amqp::{DeliveryState, Error, Outcome, condition};
use crate::client::{Delivery, reason};
use crate::runtime::{BridgeEntry, BridgeState};

/// The most messages that a bridge holds, and so the most that one failure can repeat.
const WINDOW_MAX: usize = 2048;
/// While it holds more than this, it does not read from the source.
const HELD_BYTES_MAX: usize = 16 << 20;

/// The conditions that blame the message. Any other may pass, so it is no reason to give one up.
const MESSAGE_FAULTS: [&str; 6] = [
    condition::DECODE_ERROR,
    condition::INVALID_FIELD,
    condition::MESSAGE_SIZE_EXCEEDED,
    condition::NOT_ALLOWED,
    condition::NOT_IMPLEMENTED,
    condition::PRECONDITION_FAILED,
];

pub(super) struct Relay {
    source: End,
    target: End,
    marker: Marker,
    entry: BridgeEntry,
    /// In the source's order: `refused`, then `sent`, then `waiting`. The messages are marked.
    refused: Vec<Delivery>,
    /// With the target's delivery id.
    sent: VecDeque<(u32, Delivery)>,
    waiting: VecDeque<Delivery>,
    held_bytes: usize,
    /// The size of the latest message, from which credit is worked out.
    recent_bytes: usize,
    /// How many may be in `sent`. One after a refusal, so that later messages do not overtake.
    window: usize,
    resume_at: Option<Instant>,
    back_off: BackOff,
}

/// What the target's outcome means for a message.
#[derive(Debug, PartialEq)]
enum Verdict {
    Taken,
    Later(Error),
    Never(Error),
}

impl Relay {
    pub fn new(source: End, target: End, marker: Marker, entry: BridgeEntry) -> Self {
        Self {
            source,
            target,
            marker,
            entry,
            refused: Vec::new(),
            sent: VecDeque::new(),
            waiting: VecDeque::new(),
            held_bytes: 0,
            recent_bytes: HELD_BYTES_MAX,
            window: WINDOW_MAX,
            resume_at: None,
            back_off: BackOff::default(),
        }
    }

    /// Relays until an end fails. It may be cancelled.
    pub async fn run(&mut self) -> Failure {
        loop {
            self.collect_outcomes();
            self.take_deliveries();
            self.send_waiting();
            self.grant_credit();
            self.report();
            if let Err(failure) = self.progress().await {
                return failure;
            }
        }
    }

    /// Settles what the target has answered or still does, and gives the rest back to the source.
    pub async fn close(mut self) {
        self.source.client.set_credit(self.source.link, 0);
        let last_outcomes = async {
            while !self.sent.is_empty() && self.target.client.progress().await.is_ok() {
                self.collect_outcomes();
            }
        };
        let _ = timeout(CLOSE_PATIENCE, last_outcomes).await;
        self.collect_outcomes();
        let sent = self.sent.iter().map(|(_, delivery)| delivery);
        for delivery in self.refused.iter().chain(sent).chain(&self.waiting) {
            self.source.client.settle(delivery, &DeliveryState::RELEASED);
        }
        tokio::join!(self.source.close(), self.target.close());
    }

    async fn progress(&mut self) -> Result<(), Failure> {
        let (source, target) = (&mut self.source.client, &mut self.target.client);
        source.set_reading(self.held_bytes <= HELD_BYTES_MAX);
        tokio::select! {
            result = source.progress() => result.map_err(Failure::Source),
            result = target.progress() => result.map_err(Failure::Target),
            () = sleep_until(self.resume_at.unwrap_or_else(Instant::now)),
                if self.resume_at.is_some() =>
            {
                self.resume_at = None;
                Ok(())
            }
        }
    }

    fn take_deliveries(&mut self) {
        while let Some(mut delivery) = self.source.client.try_receive() {
            let size_max = self.target.message_bytes_max;
            match self.marker.mark(&delivery.message) {
                Ok(message) if message.len() as u64 > size_max => {
                    let why = format!("{} bytes is over the target's {size_max}", message.len());
                    self.reject(&delivery, Error::new(condition::MESSAGE_SIZE_EXCEEDED, why));
                    self.entry.status().rejected += 1;
                }
                Ok(message) => {
                    self.held_bytes += message.len();
                    self.recent_bytes = message.len();
                    delivery.message = Bytes::from(message);
                    self.waiting.push_back(delivery);
                }
                Err(unfit @ Unfit::Looped) => {
                    self.reject(&delivery, Error::new(condition::NOT_ALLOWED, unfit.to_string()));
                    self.entry.status().looped += 1;
                }
                Err(unfit @ Unfit::Malformed(_)) => {
                    self.reject(&delivery, Error::new(condition::DECODE_ERROR, unfit.to_string()));
                    self.entry.status().rejected += 1;
                }
            }
        }
    }

    fn send_waiting(&mut self) {
        while !self.is_pausing()
            && self.sent.len() < self.window
            && let Some(next) = self.waiting.front()
            && let Some(id) = self.target.client.try_send(self.target.link, &next.message)
        {
            self.sent.extend(self.waiting.pop_front().map(|delivery| (id, delivery)));
        }
    }

    fn collect_outcomes(&mut self) {
        let mut forwarded = 0;
        while let Some(state) =
            self.sent.front().and_then(|(id, _)| self.target.client.try_outcome(*id))
            && let Some((_, delivery)) = self.sent.pop_front()
        {
            match Verdict::of(&state, &delivery.message) {
                Verdict::Taken => {
                    self.source.client.settle(&delivery, &DeliveryState::ACCEPTED);
                    self.window = WINDOW_MAX.min(self.window + 1);
                    self.back_off = BackOff::default();
                    forwarded += 1;
                }
                Verdict::Never(error) => {
                    self.reject(&delivery, error);
                    self.entry.status().rejected += 1;
                }
                Verdict::Later(error) => {
                    if self.refused.is_empty() {
                        self.note(format!("target: refuses messages for now: {error}"));
                    }
                    self.refused.push(delivery);
                    continue;
                }
            }
            self.held_bytes -= delivery.message.len();
        }
        self.entry.status().forwarded += forwarded;
        if self.sent.is_empty() && !self.refused.is_empty() {
            self.refused.drain(..).rev().for_each(|delivery| self.waiting.push_front(delivery));
            (self.window, self.resume_at) = (1, Some(Instant::now() + self.back_off.next()));
        }
    }

    fn grant_credit(&mut self) {
        let window = (HELD_BYTES_MAX / self.recent_bytes.max(1)).clamp(1, self.window);
        let room = self.target.client.credit(self.target.link) as usize;
        let due = window.saturating_sub(self.held()).min(room.saturating_sub(self.waiting.len()));
        // Credit is renewed in large steps, and never taken back.
        if due > 2 * self.source.client.credit(self.source.link) as usize && !self.is_pausing() {
            self.source.client.set_credit(self.source.link, due as u32);
        }
    }

    fn report(&self) {
        let is_starved = self.sent.is_empty() && self.target.client.credit(self.target.link) == 0;
        let is_blocked = is_starved || self.is_pausing() || self.window == 1;
        let mut status = self.entry.status();
        status.state = if is_blocked { BridgeState::Blocked } else { BridgeState::Running };
        status.in_flight = self.held() as u64;
    }

    fn is_pausing(&self) -> bool {
        self.resume_at.is_some() || !self.refused.is_empty()
    }

    fn held(&self) -> usize {
        self.refused.len() + self.sent.len() + self.waiting.len()
    }

    fn reject(&mut self, delivery: &Delivery, error: Error) {
        self.note(format!("rejected a message at the source: {error}"));
        self.source.client.settle(delivery, &DeliveryState::rejected(error));
    }

    /// Shows a problem in the status, and logs it unless it repeats the last one.
    fn note(&self, problem: String) {
        let mut status = self.entry.status();
        if status.last_error.as_ref() != Some(&problem) {
            tracing::warn!(bridge = status.name, "{problem}");
            status.last_error = Some(problem);
        }
    }
}

impl Verdict {
    fn of(state: &DeliveryState, message: &[u8]) -> Self {
        let blames_message = |error: &Error| match error.condition.as_str() {
            // No login may speak for another user, whatever rights it is given.
            condition::UNAUTHORIZED_ACCESS => View::new(message).property("JMSXUserID").is_some(),
            other => MESSAGE_FAULTS.contains(&other),
        };
        match state.outcome() {
            Some(Outcome::Accepted) => Self::Taken,
            Some(Outcome::Rejected(error)) => match reason(error.clone()) {
                error if blames_message(&error) => Self::Never(error),
                error => Self::Later(error),
            },
            Some(Outcome::Modified { undeliverable_here: true, .. }) => {
                Self::Never(Error::new(condition::NOT_ALLOWED, "undeliverable at the target"))
            }
            _ => Self::Later(Error::new(condition::NOT_ALLOWED, "it released one")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_is_given_up_only_when_the_target_blames_it() {
        let rejected = |condition| DeliveryState::rejected(Error::new(condition, ""));
        let modified = |undeliverable_here| {
            DeliveryState::Outcome(Outcome::Modified { delivery_failed: true, undeliverable_here })
        };
        for state in [
            rejected(condition::RESOURCE_LIMIT_EXCEEDED),
            rejected(condition::UNAUTHORIZED_ACCESS),
            rejected("failed"),
            DeliveryState::Outcome(Outcome::Rejected(None)),
            DeliveryState::RELEASED,
            modified(false),
        ] {
            assert!(matches!(Verdict::of(&state, &[]), Verdict::Later(_)), "{state:?}");
        }
        for state in [rejected(condition::DECODE_ERROR), modified(true)] {
            assert!(matches!(Verdict::of(&state, &[]), Verdict::Never(_)), "{state:?}");
        }
    }
}
