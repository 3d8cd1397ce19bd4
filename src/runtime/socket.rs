//! The two tasks that carry one connection's bytes between its socket and the shard.

use std::net::{Shutdown, TcpStream};
use std::rc::Rc;

use tokio::sync::Notify;

use super::core::Core;
use super::driver::Driver;
use super::listen::Seat;
use crate::broker::{ConnectionId, Peer};

/// A pending read owns its buffer, so that starts small and follows the traffic.
const READ_BYTES_MIN: usize = 2 << 10;
const READ_BYTES_MAX: usize = 512 << 10;

/// A client that has been accepted, on its way to a core.
pub struct Arrival {
    pub socket: TcpStream,
    pub peer: Peer,
    pub seat: Seat,
}

pub(super) struct Socket<D: Driver> {
    pub io: D::Socket,
    pub may_read: Notify,
    pub may_write: Notify,
}

pub(super) async fn serve<D: Driver>(core: Rc<Core<D>>, Arrival { socket, peer, seat }: Arrival) {
    let io = match D::adopt(socket) {
        Ok(io) => io,
        Err(error) => return tracing::warn!("cannot serve a connection: {error}"),
    };
    let socket = Rc::new(Socket::<D> { io, may_read: Notify::new(), may_write: Notify::new() });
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
    loop {
        while !core.shard.borrow().wants_input(id) {
            socket.may_read.notified().await;
        }
        buffer = D::read(&socket.io, buffer).await.unwrap_or_default();
        if buffer.is_empty() {
            return core.with_shard(|shard| shard.end_of_input(id));
        }
        core.with_shard(|shard| shard.receive(id, &buffer));
        let (read, size) = (buffer.len(), buffer.capacity());
        if read == size && size < READ_BYTES_MAX || read < size / 16 && size > READ_BYTES_MIN {
            buffer = Vec::with_capacity(
                (read * 4).next_power_of_two().clamp(READ_BYTES_MIN, READ_BYTES_MAX),
            );
        }
        D::after_read().await;
    }
}

/// Ends when the connection is finished or the socket is broken.
async fn write<D: Driver>(core: &Core<D>, id: ConnectionId, socket: &Socket<D>) {
    let mut slices = Vec::new();
    loop {
        if core.shard.borrow_mut().take_output(id, &mut slices) {
            core.wake.notify_one();
        }
        if !slices.is_empty() {
            let Ok(emptied) = D::send(&socket.io, slices).await else { return };
            slices = emptied;
        } else if core.shard.borrow().is_finished(id) {
            return;
        } else {
            slices.shrink_to(16);
            socket.may_write.notified().await;
        }
    }
}
