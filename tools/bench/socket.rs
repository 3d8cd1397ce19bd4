//! A non-blocking TCP connection, plain or with TLS, and its buffers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use postino::amqp::Engine;
use postino::client::{Endpoint, Error, Tls, advance};
use postino::runtime::Session;
use rustls::{ClientConfig, ClientConnection};

use crate::Failure;
use crate::plan::Plan;

const READ_BYTES_MIN: usize = 8 * 1024;
const READ_BYTES_MAX: usize = 512 * 1024;
/// Less, so that the records and their plain text fit in the cache together.
const READ_RECORD_BYTES_MAX: usize = 256 * 1024;
const SLICES_PER_WRITE_MAX: usize = 1024;

pub struct Socket {
    pub stream: TcpStream,
    tls: Option<Cipher>,
    /// From the engine, and not yet encrypted.
    taken: Vec<Bytes>,
    unsent: VecDeque<Bytes>,
}

struct Cipher {
    session: Session,
    records: Input,
}

/// Bytes read and not yet consumed. The buffer grows while reads fill it.
#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    filled: usize,
}

/// Makes the sockets of one thread.
pub struct Dialer {
    pub endpoint: Endpoint,
    tls: Option<Arc<ClientConfig>>,
    timeout: Duration,
}

impl Dialer {
    pub fn new(plan: &Plan) -> Result<Self, Failure> {
        let files = Tls { ca_file: plan.ca_file.clone(), identity: None };
        let endpoint = plan.url.parse::<Endpoint>()?.with_tls(files);
        let tls = endpoint.tls.as_ref().map(Tls::config).transpose()?;
        Ok(Self { endpoint, tls, timeout: plan.timeout })
    }

    pub fn connect(&self) -> Result<Socket, Error> {
        let Self { endpoint, timeout, .. } = self;
        let connect = || {
            let mut stream = Err(ErrorKind::AddrNotAvailable.into());
            for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
                stream =
                    stream.or_else(|_: io::Error| TcpStream::connect_timeout(&address, *timeout));
            }
            let mut stream = stream?;
            stream.set_nodelay(true)?;
            let tls = self.tls.clone().map(|tls| self.shake_hands(tls, &mut stream)).transpose()?;
            stream.set_nonblocking(true)?;
            Ok(Socket { stream, tls, taken: Vec::new(), unsent: VecDeque::new() })
        };
        connect().map_err(|cause| Error::Connect { endpoint: endpoint.to_string(), cause })
    }

    fn shake_hands(&self, tls: Arc<ClientConfig>, stream: &mut TcpStream) -> io::Result<Cipher> {
        let name = self.endpoint.host.clone().try_into().map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(tls, name).map_err(io::Error::other)?;
        stream.set_read_timeout(Some(self.timeout))?;
        connection.complete_io(stream)?;
        if connection.is_handshaking() {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(Cipher { session: Session::new(connection), records: Input::default() })
    }
}

impl Socket {
    /// Whether the kernel has yet to take some output.
    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Writes as much of the engine's output as the kernel takes.
    pub fn write(&mut self, engine: &mut Engine) -> Result<(), Error> {
        engine.take_output(&mut self.taken);
        while self.refill().map_err(Error::Io)? {
            let slices = self.unsent.iter().take(SLICES_PER_WRITE_MAX);
            let slices: Vec<_> = slices.map(|bytes| IoSlice::new(bytes)).collect();
            match self.stream.write_vectored(&slices) {
                Ok(written) => advance(&mut self.unsent, written),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                Err(cause) => return Err(Error::Io(cause)),
            }
        }
        Ok(())
    }

    /// Returns whether there is anything to write.
    fn refill(&mut self) -> io::Result<bool> {
        match &mut self.tls {
            None => self.unsent.extend(self.taken.drain(..)),
            Some(tls) if self.unsent.is_empty() && !self.taken.is_empty() => {
                self.unsent.extend(tls.session.seal(&mut self.taken)?);
            }
            Some(_) => {}
        }
        Ok(self.is_blocked())
    }

    /// Reads once.
    pub fn read(&mut self, input: &mut Input, engine: &Engine) -> Result<(), Error> {
        let Some(Cipher { session, records }) = &mut self.tls else {
            return input.read(
                &mut self.stream,
                engine.bytes_wanted(input.bytes()),
                READ_BYTES_MAX,
            );
        };
        records.read(&mut self.stream, 0, READ_RECORD_BYTES_MAX)?;
        input.buffer.truncate(input.filled);
        // A peer that ends the session also ends the stream, which the next read shows.
        session.open(records.bytes(), &mut input.buffer).map_err(Error::Io)?;
        (input.filled, records.filled) = (input.buffer.len(), 0);
        Ok(())
    }
}

impl Input {
    fn read(&mut self, stream: &mut TcpStream, wanted: usize, grow_to: usize) -> Result<(), Error> {
        let size = wanted.max(self.filled + READ_BYTES_MIN);
        if self.buffer.len() < size {
            self.buffer.resize(size, 0);
        }
        match stream.read(&mut self.buffer[self.filled..]) {
            Ok(0) => return Err(Error::HungUp),
            Ok(length) => self.filled += length,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(cause) => return Err(Error::Io(cause)),
        }
        if self.filled == self.buffer.len() && self.filled < grow_to {
            self.buffer.resize(2 * self.filled, 0);
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    /// Drops all but the last `length` bytes.
    pub fn keep(&mut self, length: usize) {
        if length < self.filled {
            self.buffer.copy_within(self.filled - length..self.filled, 0);
            self.filled = length;
        }
    }
}
