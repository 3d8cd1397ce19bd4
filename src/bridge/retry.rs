//! A bridge's life: connect, relay until an end fails, close the other in order, wait, and repeat.
//!
//! Nothing is carried from one attempt to the next. The source takes back what was unsettled and
//! sends it again in its order, so an outage holds no message and uses up no delivery attempt.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::ends::{Ends, Failure};
use super::relay::Relay;
use crate::runtime::{BridgeEntry, BridgeState};

const DELAY_MIN: Duration = Duration::from_millis(50);
const DELAY_MAX: Duration = Duration::from_secs(10);

/// Waits that double.
#[derive(Default)]
pub(super) struct BackOff(Duration);

impl BackOff {
    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(DELAY_MIN, DELAY_MAX);
        self.0
    }
}

pub(super) async fn run(ends: Ends, entry: BridgeEntry, mut stop: watch::Receiver<bool>) {
    let mut back_off = BackOff::default();
    loop {
        let (started, forwarded) = (Instant::now(), entry.status().forwarded);
        let Err(failure) = attempt(&ends, &entry, &mut stop).await else { return };
        let has_worked = {
            let mut status = entry.status();
            let was_up = matches!(status.state, BridgeState::Running | BridgeState::Blocked);
            let error = Some(failure.to_string());
            if was_up || status.last_error != error {
                tracing::warn!(bridge = status.name, "{failure}; trying again");
            }
            (status.state, status.last_error, status.in_flight) = (BridgeState::Retrying, error, 0);
            status.failures += 1;
            status.forwarded > forwarded || was_up && started.elapsed() > DELAY_MAX
        };
        if has_worked {
            back_off = BackOff::default();
        }
        tokio::select! {
            () = sleep(back_off.next()) => {}
            () = stopped(&mut stop) => return,
        }
    }
}

/// Returns `Ok` when told to stop.
async fn attempt(
    ends: &Ends,
    entry: &BridgeEntry,
    stop: &mut watch::Receiver<bool>,
) -> Result<(), Failure> {
    let connect = async {
        // The source comes first, so that its subscription collects while the target is down.
        let mut source = ends.source().await?;
        match source.client.during(ends.target()).await.map_err(Failure::Source)? {
            Ok(target) => Ok(Relay::new(source, target, ends.marker(), entry.clone())),
            Err(failure) => {
                source.close().await;
                Err(failure)
            }
        }
    };
    let mut relay = tokio::select! {
        relay = connect => relay?,
        () = stopped(stop) => return Ok(()),
    };
    tracing::info!(bridge = ends.config.name, "connected");
    let result = tokio::select! {
        failure = relay.run() => Err(failure),
        () = stopped(stop) => Ok(()),
    };
    relay.close().await;
    result
}

async fn stopped(stop: &mut watch::Receiver<bool>) {
    // An error means that nobody supervises the bridge any more.
    let _ = stop.wait_for(|stop| *stop).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit() {
        let mut back_off = BackOff::default();
        let waits: Vec<_> = (0..10).map(|_| back_off.next().as_millis()).collect();
        assert_eq!(waits, [50, 100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]);
    }
}
