//! The commands that the tests run against a broker, in its directory.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::support::{Broker, POSTINO, wait_for};

pub const PASSWORD: &str = "open-sesame";
pub static HASH: LazyLock<String> =
    LazyLock::new(|| postino::auth::hash_password(PASSWORD.as_bytes()).unwrap());

/// A `[[user]]` with [`PASSWORD`], who may send and receive everywhere.
pub fn user(name: &str) -> String {
    format!("[[user]]\nname = '{name}'\npassword_hash = '{}'\nsend = '#'\nreceive = '#'\n", *HASH)
}

/// Its standard output or, if it fails, its standard error.
pub fn run(broker: &Broker, program: &str, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(broker.dir()).stdin(Stdio::null());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Sends one message to the queue `q`. `login` is empty, or `user:password@`.
pub fn send(broker: &Broker, scheme: &str, login: &str, options: &str) -> Result<String, String> {
    let url = format!("{scheme}://{login}{}", broker.address_of(scheme));
    run(broker, POSTINO, &format!("send q hello --url {url} {options}"))
}

pub fn send_as(broker: &Broker, user: &str) -> Result<String, String> {
    send(broker, "amqp", &format!("{user}:{PASSWORD}@"), "")
}

pub fn check_config(broker: &Broker) -> Result<String, String> {
    run(broker, POSTINO, "serve --config postino.toml --check-config")
}

/// Sends SIGHUP, and returns what the broker logs up to its verdict.
pub fn reload(broker: &Broker) -> Result<String, String> {
    let logged = broker.log().len();
    broker.hang_up();
    wait_for("the end of the reload", || {
        let log = broker.log().split_off(logged);
        match (log.ends_with('\n'), log.contains("reloaded"), log.contains("cannot reload")) {
            (true, true, _) => Some(Ok(log)),
            (true, _, true) => Some(Err(log)),
            _ => None,
        }
    })
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in: {text}");
}
