//! What the broker tells systemd. Without `NOTIFY_SOCKET` none of it does anything.

use std::time::Duration;

use sd_notify::NotifyState;

/// Each request for more time is for many of these, so a slow machine is not mistaken for a hang.
const EXTEND_INTERVAL: Duration = Duration::from_secs(5);
const EXTEND_MICROSECONDS: u32 = 60_000_000;

/// Ends the unit's start-up, if it is not over yet, and sets the line that `systemctl status` shows.
pub fn ready(status: &str) {
    notify(&[NotifyState::Ready], status);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping], "stopping");
}

/// Keeps the start-up from timing out for as long as `work` takes.
pub async fn patiently<T>(status: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        notify(&[NotifyState::ExtendTimeoutUsec(EXTEND_MICROSECONDS)], status);
        if let Ok(result) = tokio::time::timeout(EXTEND_INTERVAL, &mut work).await {
            return result;
        }
    }
}

fn notify(states: &[NotifyState], status: &str) {
    // A line break would start another assignment.
    let status = status.replace(char::is_control, " ");
    if let Err(error) = sd_notify::notify(&[states, &[NotifyState::Status(&status)]].concat()) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
