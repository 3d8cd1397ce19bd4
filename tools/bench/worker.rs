//! One thread of the bench: an epoll loop over its connections, steered by the main thread.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use hdrhistogram::Histogram;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::fd::OwnedFd;

use crate::Failure;
use crate::connection::{Connection, Part};
use crate::plan::Plan;
use crate::report::{Counts, Findings};
use crate::socket::Dialer;
use crate::stamp::{Stamp, padding};

/// How long a worker may take to notice an order.
const WAIT_MAX: Duration = Duration::from_millis(2);
const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// What the main thread and the workers tell each other.
pub struct Board {
    pub run: u32,
    pub start: OnceLock<Instant>,
    pub must_stop_sending: AtomicBool,
    pub must_close: AtomicBool,
    pub must_abort: AtomicBool,
    /// One for each worker.
    pub counts: Vec<Mutex<Counts>>,
}

/// What the producers and consumers of one thread share.
pub struct Context<'a> {
    pub plan: &'a Plan,
    pub run: u32,
    pub padding: Bytes,
    pub counts: Counts,
    pub has_started: bool,
    pub is_sending: bool,
    pub is_closing: bool,
    /// From the start, as last read.
    pub now_ns: u64,
    start: Instant,
    start_epoch_ns: u64,
    delay_ns: u64,
    /// When the first producer that waits for its pace is due.
    wake_ns: u64,
    latencies_ns: Histogram<u64>,
}

impl Context<'_> {
    pub fn read_clock(&mut self) {
        self.now_ns = self.start.elapsed().as_nanos() as u64;
    }

    pub fn wake_by(&mut self, due_ns: u64) {
        self.wake_ns = self.wake_ns.min(due_ns);
    }

    #[inline]
    pub fn delivery_time_ms(&self, sent_ns: u64) -> u64 {
        (self.start_epoch_ns + sent_ns + self.delay_ns).div_ceil(1_000_000)
    }

    #[inline]
    pub fn record_latency(&mut self, stamp: Stamp) {
        self.latencies_ns
            .saturating_record(stamp.age_ns(self.now_ns).saturating_sub(self.delay_ns));
    }
}

pub struct Worker<'a> {
    board: &'a Board,
    context: Context<'a>,
    epoll: OwnedFd,
    /// Each with the events that epoll watches it for; none once it is finished.
    connections: Vec<(Connection, epoll::EventFlags)>,
    unfinished: usize,
}

impl<'a> Worker<'a> {
    /// Runs these connections until all are closed or the run is aborted.
    pub fn run(
        plan: &'a Plan,
        board: &'a Board,
        number: usize,
        connections: Vec<Vec<Part>>,
    ) -> Result<Findings, Failure> {
        let mut worker = Self::new(plan, board)?;
        let dialer = Dialer::new(plan)?;
        for parts in connections {
            let connection = Connection::new(&dialer, parts)?;
            let (index, flags) = (worker.connections.len(), epoll::EventFlags::IN);
            let data = epoll::EventData::new_u64(index as u64);
            epoll::add(&worker.epoll, &connection.socket.stream, data, flags)?;
            worker.connections.push((connection, flags));
            worker.unfinished += 1;
            worker.pump(index)?;
        }
        worker.turn_until_done(number)?;
        let mut findings = Findings::new();
        findings.latencies_ns = worker.context.latencies_ns;
        worker.connections.into_iter().for_each(|(connection, _)| connection.report(&mut findings));
        Ok(findings)
    }

    fn new(plan: &'a Plan, board: &'a Board) -> Result<Self, Failure> {
        // Otherwise the kernel may add 50 µs to each paced send, and so to each latency.
        rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
        let context = Context {
            plan,
            run: board.run,
            padding: padding(plan),
            counts: Counts::default(),
            has_started: false,
            is_sending: true,
            is_closing: false,
            now_ns: 0,
            start: Instant::now(),
            start_epoch_ns: 0,
            delay_ns: plan.delay.unwrap_or_default().as_nanos() as u64,
            wake_ns: u64::MAX,
            latencies_ns: Findings::new().latencies_ns,
        };
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { board, context, epoll, connections: Vec::new(), unfinished: 0 })
    }

    fn turn_until_done(&mut self, number: usize) -> Result<(), Failure> {
        let mut events = Vec::with_capacity(256);
        let (born, mut next_tick) = (Instant::now(), Duration::ZERO);
        while self.unfinished > 0 && !self.board.must_abort.load(Relaxed) {
            self.wait(&mut events)?;
            self.follow_orders()?;
            for event in events.drain(..) {
                let index = event.data.u64() as usize;
                if { event.flags } != epoll::EventFlags::OUT
                    && !self.connections[index].1.is_empty()
                {
                    self.connections[index].0.read(&mut self.context)?;
                }
                self.pump(index)?;
            }
            self.context.read_clock();
            if self.context.wake_ns <= self.context.now_ns {
                self.context.wake_ns = u64::MAX;
                self.for_each(|connection, _| {
                    connection.wake_all(true);
                    Ok(())
                })?;
            }
            if let now = born.elapsed()
                && now >= next_tick
            {
                next_tick = now + TICK_INTERVAL;
                self.for_each(|connection, _| connection.tick(now.as_millis() as u64))?;
            }
            *self.board.counts[number].lock().expect("no thread panics") = self.context.counts;
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Vec<epoll::Event>) -> Result<(), Failure> {
        let until_due =
            Duration::from_nanos(self.context.wake_ns.saturating_sub(self.context.now_ns));
        let mut timeout = Timespec::try_from(until_due.min(WAIT_MAX))?;
        if until_due < WAIT_MAX {
            // The timeout of epoll itself is in whole milliseconds.
            let mut epoll = [PollFd::new(&self.epoll, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut epoll, Some(&timeout)))?;
            timeout = Timespec::default();
        }
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.epoll, rustix::buffer::spare_capacity(events), Some(&timeout))
        })?;
        Ok(())
    }

    fn follow_orders(&mut self) -> Result<(), Failure> {
        let (board, context) = (self.board, &mut self.context);
        let before = (context.has_started, context.is_sending, context.is_closing);
        let start = board.start.get().filter(|_| !context.has_started);
        if let Some(start) = start {
            (context.has_started, context.start) = (true, *start);
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(start.elapsed());
            context.start_epoch_ns = since_epoch.as_nanos() as u64;
        }
        context.is_sending = !board.must_stop_sending.load(Relaxed);
        context.is_closing = board.must_close.load(Relaxed);
        if before == (context.has_started, context.is_sending, context.is_closing) {
            return Ok(());
        }
        self.for_each(|connection, plan| {
            if start.is_some() && plan.producers == 0 {
                connection.grant_credit(plan);
            }
            connection.wake_all(false);
            Ok(())
        })
    }

    fn for_each(
        &mut self,
        act: impl Fn(&mut Connection, &Plan) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        for index in 0..self.connections.len() {
            act(&mut self.connections[index].0, self.context.plan)?;
            self.pump(index)?;
        }
        Ok(())
    }

    /// Lets a connection send, and has epoll watch it for what it now waits for.
    fn pump(&mut self, index: usize) -> Result<(), Failure> {
        let (connection, watched) = &mut self.connections[index];
        if watched.is_empty() {
            return Ok(());
        }
        if connection.is_finished() {
            (*watched, self.unfinished) = (epoll::EventFlags::empty(), self.unfinished - 1);
            return Ok(epoll::delete(&self.epoll, &connection.socket.stream)?);
        }
        if connection.wants_to_write() {
            self.context.read_clock();
        }
        connection.pump(&mut self.context)?;
        let mut wanted = epoll::EventFlags::IN;
        wanted.set(epoll::EventFlags::OUT, connection.wants_to_write());
        if std::mem::replace(watched, wanted) != wanted {
            let data = epoll::EventData::new_u64(index as u64);
            epoll::modify(&self.epoll, &connection.socket.stream, data, wanted)?;
        }
        Ok(())
    }
}
