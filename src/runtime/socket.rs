//! The two tasks that carry one connection's bytes between its socket and the shard.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Shutdown, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::Notify;

use super::core::Core;
use super::driver::Driver;
use super::listen::Seat;
use super::pace::Pace;
use super::tls::Session;
use crate::broker::{ConnectionId, Peer, Traveller};

/// A pending read owns its buffer, so that starts small and follows the traffic.
const READ_BYTES_MIN: usize = 2 << 10;
/// Half of what one send takes, so that a consumer can catch up with a producer on its core.
const READ_BYTES_MAX: usize = 512 << 10;
/// Records are decrypted in pieces that stay in the cache until the shard has read them.
const OPEN_BYTES: usize = 128 << 10;

thread_local! {
    /// Decrypted bytes on their way to the shard. One serves all the connections of a core.
    static PLAIN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A client on its way to a core, from a listener or from another core.
pub struct Arrival {
    pub socket: TcpStream,
    pub client: Client,
    pub tls: Option<Box<RefCell<Session>>>,
    pub seat: Seat,
}

pub enum Client {
    New(Peer),
    Moving(Traveller),
}

pub(super) struct Socket<D: Driver> {
    pub io: D::Socket,
    tls: Option<Box<RefCell<Session>>>,
    /// Whether the reader waits for `may_read`.
    pub is_unread: Cell<bool>,
    pub may_read: Notify,
    pub may_write: Notify,
}

impl<D: Driver> Socket<D> {
    /// Sends all of `slices`, and returns the emptied vector.
    async fn send(&self, mut slices: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        let Some(session) = &self.tls else { return D::send(&self.io, slices).await };
        loop {
            let records = session.borrow_mut().seal(&mut slices)?;
            if records.is_empty() {
                // A session that is closed takes nothing more.
                return slices.is_empty().then_some(slices).ok_or(io::ErrorKind::WriteZero.into());
            }
            D::send(&self.io, records).await?;
            if slices.is_empty() {
                return Ok(slices);
            }
        }
    }
}

pub(super) async fn serve<D: Driver>(core: Rc<Core<D>>, arrival: Arrival) {
    let Arrival { socket, client, tls, seat } = arrival;
    let id = core.with_shard(|shard| match client {
        Client::New(peer) => shard.connect(peer),
        Client::Moving(traveller) => shard.adopt(traveller),
    });
    let result = async {
        let socket = Socket::<D> {
            io: D::adopt(socket)?,
            tls,
            is_unread: Cell::new(false),
            may_read: Notify::new(),
            may_write: Notify::new(),
        };
        let Some((to, Socket { io, tls, .. })) = carry(&core, id, socket).await else {
            return io::Result::Ok(());
        };
        let socket = D::release(io)?;
        let client = Client::Moving(core.with_shard(|shard| shard.release(id)));
        let seat = core.broker.seats.change(seat, to);
        core.broker.admit(Arrival { socket, client, tls, seat });
        Ok(())
    };
    if let Err(error) = result.await {
        tracing::warn!("cannot serve a connection: {error}");
        core.with_shard(|shard| shard.disconnect(id));
    }
}

/// Runs until the connection ends, or is to move. Then it returns the core, and the socket with nothing under way.
async fn carry<D: Driver>(
    core: &Rc<Core<D>>,
    id: ConnectionId,
    socket: Socket<D>,
) -> Option<(usize, Socket<D>)> {
    let socket = Rc::new(socket);
    core.sockets.borrow_mut().insert(id, socket.clone());
    let reader = tokio::task::spawn_local(read(core.clone(), id, socket.clone()));
    write(core, id, &socket).await;
    core.sockets.borrow_mut().remove(&id);
    let moving_to = core.shard.borrow().moving_to(id);
    if moving_to.is_none() {
        core.with_shard(|shard| shard.disconnect(id));
        D::shut_down(&socket.io, Shutdown::Both);
    }
    socket.may_read.notify_one();
    let _ = reader.await;
    moving_to.zip(Rc::into_inner(socket))
}

async fn read<D: Driver>(core: Rc<Core<D>>, id: ConnectionId, socket: Rc<Socket<D>>) {
    let mut buffer = Vec::with_capacity(READ_BYTES_MIN);
    let mut pace = (!core.broker.low_latency).then(|| Pace::new(Instant::now()));
    // The client's first bytes may have come with the end of its TLS handshake.
    let mut is_open = socket.tls.is_none() || deliver(&core, id, &socket, &[]);
    while is_open {
        while !core.shard.borrow().wants_input(id) {
            if core.shard.borrow().moving_to(id).is_some() {
                return;
            }
            socket.is_unread.set(true);
            socket.may_read.notified().await;
            socket.is_unread.set(false);
        }
        buffer = D::read(&socket.io, buffer).await.unwrap_or_default();
        is_open = !buffer.is_empty() && deliver(&core, id, &socket, &buffer);
        let (read, size) = (buffer.len(), buffer.capacity());
        if read == size && size < READ_BYTES_MAX || read < size / 16 && size > READ_BYTES_MIN {
            buffer = Vec::with_capacity(
                (read * 4).next_power_of_two().clamp(READ_BYTES_MIN, READ_BYTES_MAX),
            );
        }
        if is_open
            && pace.as_mut().is_some_and(|pace| pace.after_read(read, read == size, Instant::now()))
        {
            // Tokio's timer rounds up to its next millisecond, so all of a core's paused sockets wake together.
            tokio::time::sleep(Duration::from_micros(1)).await;
        } else {
            D::after_read().await;
        }
    }
    core.with_shard(|shard| shard.end_of_input(id));
}

/// Gives the shard what was read. Returns whether the peer may send more.
fn deliver<D: Driver>(core: &Core<D>, id: ConnectionId, socket: &Socket<D>, bytes: &[u8]) -> bool {
    let Some(session) = &socket.tls else {
        core.with_shard(|shard| shard.receive(id, bytes));
        return true;
    };
    let (mut session, mut rest) = (session.borrow_mut(), bytes);
    let opened = PLAIN.with_borrow_mut(|plain| {
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(OPEN_BYTES));
            plain.clear();
            let opened = session.open(piece, plain);
            if !plain.is_empty() {
                core.with_shard(|shard| shard.receive(id, plain));
            }
            if rest.is_empty() || !matches!(opened, Ok(true)) {
                return opened;
            }
        }
    });
    if session.has_output() {
        socket.may_write.notify_one();
    }
    opened.unwrap_or_else(|error| {
        tracing::info!(connection = id.0, "closed: TLS failed: {error}");
        false
    })
}

/// Ends when the connection is finished or moving, or the socket is broken.
async fn write<D: Driver>(core: &Core<D>, id: ConnectionId, socket: &Socket<D>) {
    let mut slices = Vec::new();
    loop {
        if core.shard.borrow_mut().take_output(id, &mut slices) {
            core.wake.notify_one();
        }
        if !slices.is_empty() || socket.tls.as_ref().is_some_and(|tls| tls.borrow().has_output()) {
            let Ok(emptied) = socket.send(slices).await else { return };
            slices = emptied;
        } else if core.shard.borrow().moving_to(id).is_some() {
            return;
        } else if core.shard.borrow().is_finished(id) {
            if let Some(session) = &socket.tls {
                session.borrow_mut().close();
                let _ = socket.send(slices).await;
            }
            return;
        } else {
            slices.shrink_to(16);
            socket.may_write.notified().await;
        }
    }
}
