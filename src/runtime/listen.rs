//! Listening, and sharing the clients out among the cores.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

use super::core::Inbound;
use super::socket::{Arrival, Client};
use super::{Broker, Tls};
use crate::broker::Peer;

/// The listener of a killed broker can outlive it for a moment.
const BIND_PATIENCE: Duration = Duration::from_secs(1);
/// What the kernel may queue for a socket beyond what is on the wire: one send. More would only leave the cache.
const UNSENT_BYTES: u32 = 1 << 20;
/// Descriptors that clients cannot take: for the logs, the cores and the admin port.
const RESERVED_DESCRIPTORS: usize = 64;
const RESERVED_DESCRIPTORS_PER_LOG: usize = 12;
/// Beyond this a connection stays where it is, so that the many clients of one destination share the cores.
const UNEVENNESS_MAX: usize = 2;

/// Binds without `SO_REUSEPORT`, so that a second broker cannot share the port unnoticed.
pub fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    let started = Instant::now();
    while let Err(error) = socket.bind(&address.into()) {
        if error.kind() != io::ErrorKind::AddrInUse || started.elapsed() > BIND_PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    socket.listen(4096)?;
    Ok(socket.into())
}

/// The options fail only on a socket that is already broken, which its first read shows.
fn tune(socket: SockRef, peer: SocketAddr) {
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
    let _ = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)));
    if peer.ip().to_canonical().is_loopback() {
        // Loopback has no congestion, and BBR would pace each send with a timer. Every kernel allows Reno.
        let _ = socket.set_tcp_congestion(b"reno");
    }
}

/// How many connections each core has, and how many there may be in all.
pub(super) struct Seats {
    taken: Vec<Arc<AtomicUsize>>,
    limit: usize,
}

/// One connection's place in that count.
pub struct Seat {
    pub core: usize,
    taken: Arc<AtomicUsize>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.taken.fetch_sub(1, Relaxed);
    }
}

impl Seats {
    /// Raises the process's limit on descriptors as far as it may.
    pub fn new(cores: usize, logs: usize) -> Self {
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        let _ = setrlimit(Resource::Nofile, files);
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
        let limit =
            files.saturating_sub(RESERVED_DESCRIPTORS + RESERVED_DESCRIPTORS_PER_LOG * logs);
        Self { taken: (0..cores).map(|_| Arc::default()).collect(), limit }
    }

    fn take(&self) -> Option<Seat> {
        if self.taken.iter().map(|taken| taken.load(Relaxed)).sum::<usize>() >= self.limit {
            return None;
        }
        (0..self.taken.len())
            .min_by_key(|&core| self.taken[core].load(Relaxed))
            .map(|core| self.seat(core))
    }

    /// A seat on `core` in place of this one, unless that core has too many connections more.
    pub fn change(&self, seat: Seat, core: usize) -> Seat {
        let has_room = self.taken[core].load(Relaxed) <= seat.taken.load(Relaxed) + UNEVENNESS_MAX;
        if has_room { self.seat(core) } else { seat }
    }

    fn seat(&self, core: usize) -> Seat {
        self.taken[core].fetch_add(1, Relaxed);
        Seat { core, taken: self.taken[core].clone() }
    }
}

impl Broker {
    /// Waits for the next client that there is a descriptor to spare for.
    pub async fn accept(
        &self,
        listener: &tokio::net::TcpListener,
    ) -> (tokio::net::TcpStream, SocketAddr, Seat) {
        let mut warned = false;
        loop {
            let problem = match listener.accept().await {
                Ok((socket, address)) => match self.seats.take() {
                    Some(seat) => {
                        tune(SockRef::from(&socket), address);
                        return (socket, address, seat);
                    }
                    None => format!(
                        "there are {}, as many as the limit on open files allows",
                        self.seats.limit
                    ),
                },
                Err(error) => {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    error.to_string()
                }
            };
            if !std::mem::replace(&mut warned, true) {
                tracing::warn!("refusing new connections: {problem}");
            }
        }
    }

    /// Serves plain AMQP on `listener` until dropped.
    pub async fn listen(
        &self,
        listener: std::net::TcpListener,
    ) -> io::Result<std::convert::Infallible> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (socket, address, seat) = self.accept(&listener).await;
            self.admit(Arrival {
                socket: socket.into_std()?,
                client: Client::New(Peer {
                    address: Some(address),
                    can_move: true,
                    ..Peer::default()
                }),
                tls: None,
                seat,
            });
        }
    }

    /// Serves AMQP over TLS on `listener` until dropped.
    pub async fn listen_tls(
        self: &Arc<Self>,
        listener: std::net::TcpListener,
        tls: &Arc<Tls>,
    ) -> io::Result<std::convert::Infallible> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (socket, address, seat) = self.accept(&listener).await;
            let (broker, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                let arrival = tls.accept(socket, address).await.and_then(|(socket, peer, tls)| {
                    let tls = Some(Box::new(tls.into()));
                    Ok(Arrival { socket: socket.into_std()?, client: Client::New(peer), tls, seat })
                });
                match arrival {
                    Ok(arrival) => broker.admit(arrival),
                    // As a load balancer's probe does.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                    Err(error) => tracing::info!(peer = %address, "TLS handshake failed: {error}"),
                }
            });
        }
    }

    pub fn admit(&self, arrival: Arrival) {
        self.post(arrival.seat.core, Inbound::Arrival(Box::new(arrival)));
    }

    /// A connection for a part of the broker itself. It speaks AMQP, and is allowed everything.
    pub fn connect(&self) -> io::Result<std::os::unix::net::UnixStream> {
        let seat = self
            .seats
            .take()
            .ok_or_else(|| io::Error::other("the broker has its limit of connections"))?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // The drivers only read, write and shut down, which any stream socket can.
        self.admit(Arrival {
            socket: std::os::fd::OwnedFd::from(ours).into(),
            client: Client::New(Peer::default()),
            tls: None,
            seat,
        });
        Ok(theirs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_on_loopback_gets_another_congestion_control() {
        let control = |peer: Option<&str>| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            peer.inspect(|peer| tune(SockRef::from(&socket), peer.parse().unwrap()));
            socket.tcp_congestion().unwrap()
        };
        for peer in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(control(Some(peer)).starts_with(b"reno"), "{peer}");
        }
        assert_eq!(control(Some("192.0.2.1:1")), control(None));
    }
}
