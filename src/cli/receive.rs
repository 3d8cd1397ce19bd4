//! `postino receive` and `postino browse`: print messages to standard output.
//!
//! A message is acknowledged only after it has been written, and credit never exceeds `--count`.

use std::borrow::Cow;
use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::connect::{ANSWER_TIMEOUT, Broker, block_on, within};
use crate::amqp::message::{Body, Scalar, View, to_json};
use crate::amqp::{DeliveryState, LinkId, Outcome, Source, capability};
use crate::client::{Address, Client, Delivery};
use crate::config::parse_duration;

/// The most messages that are fetched ahead of standard output.
const PREFETCH: u64 = 100;
/// The exit code when fewer messages came than `--count` asked for.
const TOO_FEW: u8 = 3;

/// Print messages, and acknowledge each once it is written
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 done, 1 failed, 2 bad usage, 3 fewer messages than --count.

Examples:
  postino receive orders --selector 'table = 7' --count 1
  postino receive topic://prices --follow --json")]
pub(super) struct Receive {
    #[command(flatten)]
    selection: Selection,
    /// Stop when no message has come for this long; 0 takes only what is there
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,
    /// Wait for messages until interrupted
    #[arg(short, long, conflicts_with = "timeout")]
    follow: bool,
}

/// Print the messages of a queue, and leave them there
#[derive(clap::Args)]
pub(super) struct Browse {
    #[command(flatten)]
    selection: Selection,
    /// How long to wait for each answer of the broker
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
struct Selection {
    /// A name, queue://NAME or topic://NAME
    address: Address,
    #[command(flatten)]
    broker: Broker,
    /// Only messages that match this JMS selector
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    selector: Option<String>,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Print each message as one line of JSON, with its headers and properties
    #[arg(long)]
    json: bool,
    #[arg(skip)]
    is_browsing: bool,
}

impl Receive {
    pub fn run(self) -> Exit {
        let patience = if self.follow { Duration::MAX } else { self.timeout };
        block_on(async {
            let count = self.selection.count;
            match (self.selection.print(patience, ANSWER_TIMEOUT).await?, count) {
                (Ending::NoMore { left }, Some(count)) => {
                    eprintln!("postino: received {} of {count} messages", count - left);
                    Ok(TOO_FEW.into())
                }
                (ending, _) => Ok(ending.exit_code()),
            }
        })
    }
}

impl Browse {
    pub fn run(mut self) -> Exit {
        if self.selection.address.is_topic() {
            return Err(
                "only a queue can be browsed; to watch a topic, use `postino receive`".into()
            );
        }
        self.selection.address.kind = Some(capability::QUEUE);
        let timeout = if self.timeout.is_zero() { ANSWER_TIMEOUT } else { self.timeout };
        self.selection.is_browsing = true;
        block_on(async { Ok(self.selection.print(Duration::ZERO, timeout).await?.exit_code()) })
    }
}

/// Why printing stopped.
enum Ending {
    /// `--count` was reached, or the reader of standard output has had enough.
    Done,
    NoMore {
        left: u64,
    },
    Signal(SignalKind),
}

impl Ending {
    fn exit_code(self) -> ExitCode {
        match self {
            Self::Signal(kind) => (128 + kind.as_raw_value() as u8).into(),
            _ => ExitCode::SUCCESS,
        }
    }
}

impl Selection {
    /// Prints until no message comes for `patience`. The broker has `timeout` for each answer.
    async fn print(&self, patience: Duration, timeout: Duration) -> Result<Ending, Box<dyn Error>> {
        let mut client = self.broker.connect(timeout).await?;
        let adjust = |source: &mut Source| {
            if self.is_browsing {
                (source.distribution_mode, source.default_outcome) =
                    (Some("copy".into()), Some(Outcome::Released));
            }
        };
        let receiver = client.receiver(&self.address, self.selector.as_deref(), adjust);
        let link = within(timeout, "the broker did not attach the link", receiver).await?;
        let (int, term) = (SignalKind::interrupt(), SignalKind::terminate());
        let (mut interrupts, mut terminations) = (signal(int)?, signal(term)?);
        let ending = tokio::select! {
            ending = self.print_from(&mut client, link, patience, timeout) => ending,
            _ = interrupts.recv() => Ok(Ending::Signal(int)),
            _ = terminations.recv() => Ok(Ending::Signal(term)),
        };
        let unconfirmed = "the broker did not confirm the acknowledgements";
        let closed = within(timeout, unconfirmed, client.close()).await;
        ending.and_then(|ending| closed.map(|()| ending))
    }

    async fn print_from(
        &self,
        client: &mut Client,
        link: LinkId,
        patience: Duration,
        timeout: Duration,
    ) -> Result<Ending, Box<dyn Error>> {
        let mut left = self.count.unwrap_or(u64::MAX);
        while left > 0 {
            let mut batch = take_all(client);
            if batch.is_empty() {
                let credit = |client: &Client| {
                    (left - u64::from(client.is_receiving(link))).min(PREFETCH) as u32
                };
                if !patience.is_zero() {
                    client.set_credit(link, credit(client));
                    if let Ok(readable) = tokio::time::timeout(patience, client.readable()).await {
                        readable?;
                        continue;
                    }
                }
                // Silence is no proof: only a drain says that the broker has nothing more.
                let drain = client.drain(link, credit(client));
                within(timeout, "the broker did not finish sending", drain).await?;
                batch = take_all(client);
            }
            if batch.is_empty() {
                return Ok(Ending::NoMore { left });
            }
            left = left.saturating_sub(batch.len() as u64);
            match self.print_batch(client, batch).await? {
                Ok(()) => {}
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => break,
                Err(cause) => {
                    return Err(format!("cannot write to standard output: {cause}").into());
                }
            }
        }
        Ok(Ending::Done)
    }

    /// Accepts the messages that it could write, and releases the rest. A browser settles none.
    async fn print_batch(
        &self,
        client: &mut Client,
        batch: Vec<Delivery>,
    ) -> Result<io::Result<()>, Box<dyn Error>> {
        let (json, messages) = (self.json, batch.clone());
        let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
        // On a thread of its own, so that a slow reader does not stop the heartbeats.
        tokio::task::spawn_blocking(move || {
            for delivery in messages {
                let written = write_message(&delivery.message, json);
                let has_failed = written.is_err();
                if report.send(written).is_err() || has_failed {
                    break;
                }
            }
        });
        let mut written = Ok(());
        for delivery in &batch {
            if written.is_ok() {
                written = client.during(reports.recv()).await?.ok_or("the printer stopped")?;
            }
            match written {
                // RabbitMQ agrees to send copies and then removes what is accepted.
                _ if self.is_browsing => {}
                Ok(()) => client.settle(delivery, &DeliveryState::ACCEPTED),
                Err(_) => client.settle(delivery, &DeliveryState::RELEASED),
            }
        }
        Ok(written)
    }
}

fn take_all(client: &mut Client) -> Vec<Delivery> {
    std::iter::from_fn(|| client.try_receive()).collect()
}

fn write_message(message: &[u8], json: bool) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(&render(message, json, stdout.is_terminal()))?;
    stdout.flush()
}

/// Text ends in a newline and bytes are left as they are, except that a terminal is never sent
/// control characters. Any other body is shown as JSON.
fn render(message: &[u8], json: bool, is_terminal: bool) -> Cow<'_, [u8]> {
    let mut text = match View::new(message).body() {
        _ if json => to_json(message).to_string(),
        Body::Data(bytes) if !is_terminal => return bytes,
        Body::Value(Scalar::Binary(bytes)) if !is_terminal => return bytes.into(),
        Body::Data(bytes) => String::from_utf8_lossy(&bytes).into(),
        Body::Value(Scalar::Binary(bytes)) => String::from_utf8_lossy(bytes).into(),
        Body::Value(Scalar::String(text)) => text.into(),
        Body::Value(Scalar::Null) => String::new(),
        Body::None if View::new(message).body_item().is_null() => String::new(),
        _ => match to_json(message) {
            json if json.get("body").is_some() => json["body"].to_string(),
            json => json.to_string(),
        },
    };
    if !text.ends_with('\n') {
        text.push('\n');
    }
    if !is_terminal {
        return text.into_bytes().into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        match c.is_control() && !matches!(c, '\n' | '\t') {
            true => shown.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => shown.push(c),
        }
    }
    shown.into_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::message::Builder;

    fn shown(message: Builder, is_terminal: bool) -> Vec<u8> {
        render(&message.build(), false, is_terminal).into()
    }

    #[test]
    fn pipe_gets_text_as_a_line_and_bytes_unchanged() {
        assert_eq!(shown(Builder::new().text("a\x1b"), false), b"a\x1b\n");
        assert_eq!(shown(Builder::new().text("a\n"), false), b"a\n");
        assert_eq!(shown(Builder::new().data([0xff, 0]), false), [0xff, 0]);
        assert_eq!(shown(Builder::new().map(vec![("a".into(), 1.into())]), false), b"{\"a\":1}\n");
    }

    #[test]
    fn terminal_gets_no_control_character() {
        assert_eq!(shown(Builder::new().text("\x1b[2J\u{9b}"), true), b"\\u001b[2J\\u009b\n");
        assert_eq!(shown(Builder::new().data(*b"\x07"), true), b"\\u0007\n");
    }
}
