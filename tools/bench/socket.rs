//! A non-blocking TCP connection with its buffers.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use postino::amqp::Engine;
use postino::client::{Endpoint, Error, advance};

const READ_BYTES_MIN: usize = 8 * 1024;
const READ_BYTES_MAX: usize = 512 * 1024;
const SLICES_PER_WRITE_MAX: usize = 1024;

pub struct Socket {
    pub stream: TcpStream,
    taken: Vec<Bytes>,
    unsent: VecDeque<Bytes>,
}

/// Bytes read and not yet consumed. The buffer grows while reads fill it.
#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    filled: usize,
}

impl Socket {
    pub fn connect(endpoint: &Endpoint, timeout: Duration) -> Result<Self, Error> {
        let connect = || {
            let mut stream = Err(ErrorKind::AddrNotAvailable.into());
            for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
                stream =
                    stream.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeout));
            }
            let stream = stream?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            Ok(Self { stream, taken: Vec::new(), unsent: VecDeque::new() })
        };
        connect().map_err(|cause| Error::Connect { endpoint: endpoint.to_string(), cause })
    }

    /// Whether the kernel has yet to take some output.
    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Writes as much of the engine's output as the kernel takes.
    pub fn write(&mut self, engine: &mut Engine) -> Result<(), Error> {
        engine.take_output(&mut self.taken);
        self.unsent.extend(self.taken.drain(..));
        while self.is_blocked() {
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

    /// Reads once.
    pub fn read(&mut self, input: &mut Input, engine: &Engine) -> Result<(), Error> {
        let size = engine.bytes_wanted(input.bytes()).max(input.filled + READ_BYTES_MIN);
        if input.buffer.len() < size {
            input.buffer.resize(size, 0);
        }
        match self.stream.read(&mut input.buffer[input.filled..]) {
            Ok(0) => return Err(Error::HungUp),
            Ok(length) => input.filled += length,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(cause) => return Err(Error::Io(cause)),
        }
        if input.filled == input.buffer.len() && input.filled < READ_BYTES_MAX {
            input.buffer.resize(2 * input.filled, 0);
        }
        Ok(())
    }
}

impl Input {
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
