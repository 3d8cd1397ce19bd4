//! `postino send`: one message, from an argument or standard input.

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::connect::{ANSWER_TIMEOUT, Broker, block_on, within};
use super::{Exit, Property};
use crate::amqp::codec::Value;
use crate::amqp::message::{Builder, JMS_DESTINATION, JMS_REPLY_TO};
use crate::client::Address;
use crate::config::parse_duration;

/// More than any broker takes, and little enough to hold in memory.
const BODY_BYTES_MAX: u64 = 1 << 30;

/// Send one message, and wait until the broker has accepted it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postino send orders 'two pizzas' --property table=7 --property vegan=true
  postino send topic://reports --content-type application/pdf < report.pdf")]
pub(super) struct Send {
    /// A name, queue://NAME or topic://NAME
    address: Address,
    /// The body [default: all of standard input]
    body: Option<OsString>,
    #[command(flatten)]
    broker: Broker,
    /// A property for selectors. 7, 1.5 and true get their own type; KEY:TYPE=VALUE names one of
    /// string, boolean, byte, short, int, long, float and double
    #[arg(short, long = "property", value_name = "KEY=VALUE")]
    properties: Vec<Property>,
    /// Send a BytesMessage, even if the body is UTF-8 and would make a TextMessage
    #[arg(long)]
    bytes: bool,
    /// Let the message be lost if the broker stops
    #[arg(long)]
    non_persistent: bool,
    /// From 0 to 9; higher goes first
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: u8,
    /// Let the message expire after this long; 0 is never
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// Hold the message back for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// JMSCorrelationID
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// JMSReplyTo
    #[arg(long, value_name = "ADDRESS")]
    reply_to: Option<Address>,
    /// JMSType
    #[arg(long = "type", value_name = "TEXT")]
    jms_type: Option<String>,
    /// JMSXGroupID
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// The MIME type of the body
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// How long to wait for each answer of the broker
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Send {
    pub fn run(mut self) -> Exit {
        let body = match self.body.take() {
            Some(body) => body.into_vec(),
            None => read_stdin()?,
        };
        let message = self.message(body)?;
        block_on(async {
            let mut client = self.broker.connect(self.timeout).await?;
            let sender = client.sender(&self.address);
            let link = within(self.timeout, "the broker did not attach the link", sender).await?;
            let full = "nothing was sent: the destination is full, and the broker gave no credit";
            let id = within(self.timeout, full, client.start_send(link, message.into())).await?;
            let unknown = "the message may or may not be stored: the broker did not answer";
            within(self.timeout, unknown, client.accepted(id)).await?;
            // The message is accepted; a failure now would only make the caller send it twice.
            let _ = tokio::time::timeout(ANSWER_TIMEOUT, client.close()).await;
            Ok(ExitCode::SUCCESS)
        })
    }

    fn message(&self, body: Vec<u8>) -> Result<Vec<u8>, Box<dyn Error>> {
        if self.content_type.as_ref().is_some_and(|name| !name.is_ascii()) {
            return Err("--content-type must be ASCII".into());
        }
        let now_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let kind = |address: &Address| Value::Byte(address.is_topic().into());
        let ttl_ms = self.ttl.unwrap_or_default().as_nanos().div_ceil(1_000_000) as u64;
        let mut message = Builder::jms(&self.address.name, now_ms, ttl_ms)
            .durable(!self.non_persistent)
            .priority(self.priority);
        if self.address.kind.is_some() {
            message = message.annotation(JMS_DESTINATION, kind(&self.address));
        }
        if let Some(delay) = self.delay {
            message = message.delivery_time(now_ms + delay.as_millis() as u64);
        }
        if let Some(address) = &self.reply_to {
            message = message.reply_to(&address.name).annotation(JMS_REPLY_TO, kind(address));
        }
        message = self.correlation_id.iter().cloned().fold(message, Builder::correlation_id);
        message = self.jms_type.as_deref().into_iter().fold(message, Builder::subject);
        message = self.group.as_deref().into_iter().fold(message, Builder::group_id);
        message = self.content_type.as_deref().into_iter().fold(message, Builder::content_type);
        for Property { name, value } in &self.properties {
            message = message.property(name, value.clone());
        }
        let message = match String::from_utf8(body) {
            Ok(text) if self.bytes => message.data(text),
            Ok(text) => message.text(text),
            Err(binary) => message.data(binary.into_bytes()),
        };
        Ok(message.build())
    }
}

fn read_stdin() -> Result<Vec<u8>, String> {
    if io::stdin().is_terminal() {
        eprintln!("Type the body, and end it with Ctrl-D.");
    }
    let mut body = Vec::new();
    match io::stdin().take(BODY_BYTES_MAX + 1).read_to_end(&mut body) {
        Ok(length) if length as u64 > BODY_BYTES_MAX => Err("the body is over 1 GiB".into()),
        Ok(_) => Ok(body),
        Err(cause) => Err(format!("cannot read standard input: {cause}")),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::{Cli, Command};

    #[test]
    fn content_type_must_be_ascii() {
        for (name, is_valid) in [("text/plain", true), ("text/caffè", false)] {
            let cli = Cli::parse_from(["postino", "send", "q", "--content-type", name]);
            let Command::Send(send) = cli.command else { panic!("not a send") };
            assert_eq!(send.message(Vec::new()).is_ok(), is_valid, "{name}");
        }
    }
}
