//! The two tasks that carry one connection's bytes between its socket and the shard.

use std::cell::RefCell;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::rc::Rc;

use bytes::Bytes;
use tokio::sync::Notify;

use super::core::Core;
use super::driver::Driver;
use super::listen::Seat;
use super::tls::Session;
use crate::broker::{ConnectionId, Peer};

/// A pending read owns its buffer, so that starts small and follows the traffic.
const READ_BYTES_MIN: usize = 2 << 10;
const READ_BYTES_MAX: usize = 512 << 10;
/// Records are decrypted in pieces that stay in the cache until the shard has read them.
const OPEN_BYTES: usize = 128 << 10;

thread_local! {
    /// Decrypted bytes on their way to the shard. One serves all the connections of a core.
    static PLAIN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// A client that has been accepted, on its way to a core.
pub struct Arrival {
    pub socket: TcpStream,
    pub peer: Peer,
    pub tls: Option<Box<RefCell<Session>>>,
    pub seat: Seat,
}

pub(super) struct Socket<D: Driver> {
    pub io: D::Socket,
    tls: Option<Box<RefCell<Session>>>,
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
    let Arrival { socket, peer, tls, seat } = arrival;
    let io = match D::adopt(socket) {
        Ok(io) => io,
        Err(error) => return tracing::warn!("cannot serve a connection: {error}"),
    };
    let socket =
        Rc::new(Socket::<D> { io, tls, may_read: Notify::new(), may_write: Notify::new() });
    let id = core.with_shard(|shard| shard.connect(peer));
    core.sockets.borrow_mut().insert(id, socket.clone());
    let reader = tokio::task::spawn_local(read(core.clone(), id, socket.clone()));
    write(&core, id, &socket).await;
    core.with_shard(|shard| shard.disconnect(id));
    core.sockets.borrow_mut().remove(&id);
    D::shut_down(&socket.io, Shutdown::Both);
    socket.may_read.notify_one();
    let _ = reader.await;
    drop(seat);
}

async fn read<D: Driver>(core: Rc<Core<D>>, id: ConnectionId, socket: Rc<Socket<D>>) {
    let mut buffer = Vec::with_capacity(READ_BYTES_MIN);
    // The client's first bytes may have come with the end of its TLS handshake.
    let mut is_open = socket.tls.is_none() || deliver(&core, id, &socket, &[]);
    while is_open {
        while !core.shard.borrow().wants_input(id) {
            socket.may_read.notified().await;
        }
        buffer = D::read(&socket.io, buffer).await.unwrap_or_default();
        is_open = !buffer.is_empty() && deliver(&core, id, &socket, &buffer);
        let (read, size) = (buffer.len(), buffer.capacity());
        if read == size && size < READ_BYTES_MAX || read < size / 16 && size > READ_BYTES_MIN {
            buffer = Vec::with_capacity(
                (read * 4).next_power_of_two().clamp(READ_BYTES_MIN, READ_BYTES_MAX),
            );
        }
        D::after_read().await;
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

/// Ends when the connection is finished or the socket is broken.
async fn write<D: Driver>(core: &Core<D>, id: ConnectionId, socket: &Socket<D>) {
    let mut slices = Vec::new();
    loop {
        if core.shard.borrow_mut().take_output(id, &mut slices) {
            core.wake.notify_one();
        }
        if !slices.is_empty() || socket.tls.as_ref().is_some_and(|tls| tls.borrow().has_output()) {
            let Ok(emptied) = socket.send(slices).await else { return };
            slices = emptied;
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
