//! `postino-bench`: loads any AMQP 1.0 broker, and checks every message that comes back.
//!
//! Worker threads drive the connections. This thread starts the clock once every link is attached,
//! shows progress, decides when the run is over, and gives the verdict.

mod check;
mod connection;
mod consumer;
mod plan;
mod producer;
mod report;
mod socket;
mod stamp;
mod transaction;
mod worker;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use connection::Part;
use plan::Plan;
use report::{Counts, Findings};
use stamp::Stamp;
use worker::{Board, Worker};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Failure = Box<dyn std::error::Error + Send + Sync>;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long to go on listening after the last message, for any that the broker repeats.
const LINGER: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    match run(&Plan::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(io::stderr(), "postino-bench: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn run(plan: &Plan) -> Result<(), Failure> {
    plan.check()?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let connections = connections(plan);
    let threads = connections.len().min(plan.threads as usize);
    let board = &Board {
        run: uuid::Uuid::new_v4().as_u128() as u32 & Stamp::RUN_MASK,
        start: OnceLock::new(),
        must_stop_sending: AtomicBool::new(false),
        must_close: AtomicBool::new(false),
        must_abort: AtomicBool::new(false),
        counts: (0..threads).map(|_| Default::default()).collect(),
    };
    let mut watch = Watch::new(plan, board)?;
    let (outcome, findings) = thread::scope(|scope| {
        let spawn = |number| {
            let share = connections.iter().skip(number).step_by(threads).cloned().collect();
            scope.spawn(move || {
                Worker::run(plan, board, number, share)
                    .inspect_err(|_| board.must_abort.store(true, Relaxed))
            })
        };
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        let outcome = watch.steer(connections.len(), || workers.iter().all(|it| it.is_finished()));
        board.must_abort.store(true, Relaxed);
        let mut findings = workers.into_iter().map(|it| it.join().expect("no thread panics"));
        (outcome, findings.try_fold(Findings::new(), |all, one| one.map(|one| all.plus(one))))
    });
    watch.clear_progress();
    let (Findings { streams, ledger, latencies_ns }, counts) = (findings?, watch.counts());
    outcome?;
    if plan.producers > 0 {
        let owed = |(stream, length)| ((board.run, stream), length, plan.audiences(stream));
        ledger.verify(streams.into_iter().map(owed))?;
    } else {
        ledger.verify_unbroken()?;
        if let Some(wanted) = plan.messages.filter(|wanted| *wanted != counts.received) {
            return Err(format!("{} messages came, not {wanted}", counts.received).into());
        }
    }
    Ok(io::stdout().write_all(report::render(plan, counts, &latencies_ns).as_bytes())?)
}

/// The parts that each connection plays.
fn connections(plan: &Plan) -> Vec<Vec<Part>> {
    let share = |count: u32, part: fn(u32) -> Part| {
        let connections = count.min(plan.connections.unwrap_or(count));
        (0..connections).map(move |n| (n..count).step_by(connections as usize).map(part).collect())
    };
    share(plan.consumers, Part::Consumer).chain(share(plan.producers, Part::Producer)).collect()
}

/// The main thread's view of a run.
struct Watch<'a> {
    plan: &'a Plan,
    board: &'a Board,
    is_interrupted: Arc<AtomicBool>,
    /// When progress was last shown, and how it stood.
    shown: (Instant, Counts),
}

impl<'a> Watch<'a> {
    /// The first Ctrl-C ends the sending, so that nothing is left behind; the second, the process.
    fn new(plan: &'a Plan, board: &'a Board) -> io::Result<Self> {
        use signal_hook::{consts::SIGINT, flag};
        let is_interrupted = Arc::new(AtomicBool::new(false));
        flag::register_conditional_default(SIGINT, is_interrupted.clone())?;
        flag::register(SIGINT, is_interrupted.clone())?;
        Ok(Self { plan, board, is_interrupted, shown: (Instant::now(), Counts::default()) })
    }

    fn steer(
        &mut self,
        connections: usize,
        have_workers_ended: impl Fn() -> bool,
    ) -> Result<(), Failure> {
        let (plan, board) = (self.plan, self.board);
        let stalled = |what: &str| Err(format!("for {:?} the broker {what}", plan.timeout).into());
        if !self.wait(plan.timeout, |counts| counts.connections_ready == connections as u64) {
            return stalled("did not answer while links were being attached");
        }
        let start = *board.start.get_or_init(Instant::now);
        self.shown.0 = start;
        let pause = plan.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate as u32);
        let patience = plan.timeout + pause + plan.delay.unwrap_or_default();
        let is_interrupted = self.is_interrupted.clone();
        let has_sent_all = self.wait(patience, |counts| {
            let is_time_up = plan.duration.is_some_and(|duration| start.elapsed() >= duration);
            board.must_stop_sending.store(is_time_up || is_interrupted.load(Relaxed), Relaxed);
            counts.producers_done == u64::from(plan.producers)
        });
        if !has_sent_all {
            let Counts { sent, confirmed, owed, received, .. } = self.counts();
            return stalled(&format!(
                "made no progress: it has confirmed {confirmed} of {sent} messages, and made \
                 {received} of {owed} deliveries"
            ));
        }
        // If these never come, the ledger says what is missing.
        let backlog = plan.messages.unwrap_or(u64::MAX);
        self.wait(patience, |counts| {
            counts.received >= if plan.producers == 0 { backlog } else { counts.owed }
        });
        self.wait(LINGER, |_| false);
        board.must_close.store(true, Relaxed);
        match self.wait(plan.timeout, |_| have_workers_ended()) {
            true => Ok(()),
            false => stalled("did not answer while the connections were being closed"),
        }
    }

    /// Returns whether `is_done` came true before nothing had changed for `patience`.
    fn wait(&mut self, patience: Duration, is_done: impl Fn(Counts) -> bool) -> bool {
        let (mut changed, mut last) = (Instant::now(), self.counts());
        while !self.board.must_abort.load(Relaxed) {
            let counts = self.counts();
            if is_done(counts) {
                return true;
            }
            if counts != last {
                (changed, last) = (Instant::now(), counts);
            } else if changed.elapsed() >= patience {
                break;
            }
            self.show_progress(counts);
            thread::sleep(POLL_INTERVAL);
        }
        false
    }

    fn counts(&self) -> Counts {
        let counts = self.board.counts.iter().map(|it| *it.lock().expect("no thread panics"));
        counts.fold(Counts::default(), Counts::plus)
    }

    fn show_progress(&mut self, counts: Counts) {
        let (shown_at, before) = self.shown;
        let Some(start) = self.board.start.get() else { return };
        if shown_at.elapsed() < PROGRESS_INTERVAL {
            return;
        }
        let rate = |count: u64| count as f64 / shown_at.elapsed().as_secs_f64();
        self.clear_progress();
        let _ = write!(
            io::stderr(),
            "{:>4} s  sent {} ({:.0}/s)  received {} ({:.0}/s){}",
            start.elapsed().as_secs(),
            counts.confirmed,
            rate(counts.confirmed - before.confirmed),
            counts.received,
            rate(counts.received - before.received),
            if io::stderr().is_terminal() { "" } else { "\n" },
        );
        self.shown = (Instant::now(), counts);
    }

    fn clear_progress(&self) {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
