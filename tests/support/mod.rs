//! The real `postino serve`, on free loopback ports and in a temporary directory.
//!
//! The process is killed on drop, and its log is shown if the test is failing. A test directory
//! includes this with `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

pub const POSTINO: &str = env!("CARGO_BIN_EXE_postino");
pub const BENCH: &str = env!("CARGO_BIN_EXE_postino-bench");
/// How long anything may take before a test calls it a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Each is passed unless the test gives that flag itself.
const DEFAULT_FLAGS: [(&str, &str); 4] = [
    ("--listen", "127.0.0.1:0"),
    ("--admin-listen", "127.0.0.1:0"),
    ("--segment-size", "1MiB"),
    ("--data-dir", "data"),
];

pub struct Broker {
    /// Read at each launch.
    pub flags: Vec<String>,
    /// A program and its arguments that go before `postino serve`, and must `exec` it.
    pub wrapper: Vec<String>,
    dir: TempDir,
    process: Option<Child>,
    launches: usize,
}

impl Broker {
    /// Starts a broker and waits until it listens. Relative paths start at [`Self::dir`].
    pub fn start(flags: &[&str], toml: &str) -> Self {
        let mut broker = Self::prepare(flags, toml);
        broker.restart();
        broker
    }

    /// Makes the directory and the configuration file, and starts nothing.
    pub fn prepare(flags: &[&str], toml: &str) -> Self {
        let broker = Self {
            flags: flags.iter().map(ToString::to_string).collect(),
            wrapper: Vec::new(),
            dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            process: None,
            launches: 0,
        };
        broker.configure(toml);
        broker
    }

    /// Replaces the configuration file, for the next launch or reload.
    pub fn configure(&self, toml: &str) {
        fs::write(self.dir().join("postino.toml"), toml).unwrap();
    }

    /// Sets a flag for the next launch, in place of any earlier value.
    pub fn set_flag(&mut self, flag: &str, value: &str) {
        match self.flags.iter().position(|given| given == flag) {
            Some(at) => self.flags[at + 1] = value.into(),
            None => self.flags.extend([flag.into(), value.into()]),
        }
    }

    /// Kills the process if there is one, and starts another without waiting for it.
    pub fn launch(&mut self) {
        self.kill();
        self.launches += 1;
        let defaults = DEFAULT_FLAGS
            .into_iter()
            .filter(|(flag, _)| !self.flags.iter().any(|given| given == flag))
            .flat_map(<[_; 2]>::from);
        let mut words = (self.wrapper.iter().map(String::as_str))
            .chain([POSTINO, "serve", "--config", "postino.toml"])
            .chain(defaults)
            .chain(self.flags.iter().map(String::as_str));
        let process = Command::new(words.next().unwrap())
            .args(words)
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stderr(File::create(self.log_path(self.launches)).unwrap())
            .spawn();
        self.process = Some(process.unwrap());
    }

    /// Kills the process if there is one, starts another, and waits until it listens.
    pub fn restart(&mut self) {
        self.launch();
        self.address();
    }

    pub fn restart_on_the_same_port(&mut self) {
        self.set_flag("--listen", &self.address().to_string());
        self.restart();
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Waits for the process to end by itself.
    pub fn wait(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("a launched broker");
        let status = wait_for("the broker to exit", || process.try_wait().unwrap());
        self.process = None;
        status
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a launched broker").id()
    }

    pub fn is_running(&self) -> bool {
        let stat = |process: &Child| fs::read_to_string(format!("/proc/{}/stat", process.id()));
        self.process.as_ref().is_some_and(|process| !stat(process).unwrap().contains(") Z "))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn address(&self) -> SocketAddr {
        self.address_of("amqp")
    }

    /// Waits for the latest launch to log its `amqp`, `amqps`, `http` or `https` address.
    pub fn address_of(&self, scheme: &str) -> SocketAddr {
        let prefix = format!(" {scheme}://");
        self.find_in_log(&prefix, |log| {
            let after = log.split(&prefix).skip(1);
            after
                .filter_map(|rest| rest.split([' ', '\n', '/', ',', '"']).next()?.parse().ok())
                .next()
        })
    }

    pub fn url(&self) -> String {
        self.url_of("amqp")
    }

    pub fn url_of(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address_of(scheme))
    }

    /// [`POSTINO`] or [`BENCH`] with `arguments` and this broker's `--url`.
    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).args(["--url", &self.url()]).stdin(Stdio::null());
        command
    }

    /// What the latest launch has written to standard error.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path(self.launches)).unwrap()
    }

    pub fn wait_for_log(&self, text: &str) {
        self.find_in_log(text, |log| log.contains(text).then_some(()));
    }

    fn find_in_log<T>(&self, what: &str, find: impl Fn(&str) -> Option<T>) -> T {
        wait_for(&format!("`{what}` in the broker's log"), || {
            let (running, log) = (self.is_running(), self.log());
            let found = find(log.rsplit_once('\n').map_or("", |(whole_lines, _)| whole_lines));
            assert!(running || found.is_some(), "the broker ended without logging `{what}`");
            found
        })
    }

    fn log_path(&self, launch: usize) -> PathBuf {
        self.dir().join(format!("stderr.{launch}"))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            for launch in 1..=self.launches {
                let log = fs::read_to_string(self.log_path(launch)).unwrap_or_default();
                eprintln!("--- broker log, launch {launch} ---\n{log}");
            }
        }
    }
}

/// Polls until `attempt` gives a value, and fails the test after [`PATIENCE`].
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
