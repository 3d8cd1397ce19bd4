//! The two ways for a core to do I/O. Everything above them is the same.

use std::io::{self, IoSlice};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use rustix::net::{SendFlags, sendmsg};
use smallvec::SmallVec;
use tokio::io::Interest;
use tokio::runtime::Handle;

use crate::log::{DataDir, Disk, SegmentId, Write, segment_name};

/// `IOV_MAX`.
const SLICES_MAX: usize = 1024;
const RING_ENTRIES: u32 = 1024;
/// tokio-uring learns of a completion through epoll, which costs a small send more than the send does.
/// Large ones stay on the ring: it is submitted only when the thread parks, so they must let it park.
const SEND_AT_ONCE_BELOW_BYTES: usize = 64 << 10;
/// The ring gives a synced write to a kernel thread on the core's own CPU. That is quickest when the
/// core is idle, but a batch this large means that it is not, and the disk would wait for it.
const RING_WRITE_BELOW_BYTES: usize = 128 << 10;

pub trait Driver: 'static {
    type Socket;
    /// What it keeps between the writes of one log.
    type LogFile: Default;

    /// Runs a core's tasks on this thread.
    fn run(main: impl Future<Output = ()> + 'static) -> io::Result<()>;
    fn adopt(socket: TcpStream) -> io::Result<Self::Socket>;
    /// Takes a socket with no read or send under way off this core.
    fn release(socket: Self::Socket) -> io::Result<TcpStream>;
    /// Replaces the contents of `buffer`. It comes back empty at the end of the stream.
    /// The only way to end a read early is [`Self::shut_down`].
    async fn read(socket: &Self::Socket, buffer: Vec<u8>) -> io::Result<Vec<u8>>;
    /// Sends all of `slices`, and returns the emptied vector.
    async fn send(socket: &Self::Socket, slices: Vec<Bytes>) -> io::Result<Vec<Bytes>>;
    fn shut_down(socket: &Self::Socket, how: Shutdown);
    /// Writes a batch and syncs it.
    async fn write(
        file: &mut Self::LogFile,
        disk: &Arc<dyn Disk>,
        write: Write,
        pool: &Handle,
    ) -> io::Result<()>;
    /// Lets I/O and the other tasks go first.
    async fn give_way();
    /// Keeps a socket that always has more from having the core to itself.
    async fn after_read() {}
}

/// Takes `sent` bytes off the front of `slices`.
pub(super) fn advance(slices: &mut Vec<Bytes>, mut sent: usize) {
    let whole = slices
        .iter()
        .take_while(|slice| sent.checked_sub(slice.len()).map(|left| sent = left).is_some())
        .count();
    slices.drain(..whole);
    if let Some(first) = slices.first_mut() {
        first.advance(sent);
    }
}

/// Sends what the socket takes without waiting, and takes that off `slices`.
fn send_now(socket: BorrowedFd, slices: &mut Vec<Bytes>) -> io::Result<()> {
    let vectors: SmallVec<[_; 8]> =
        slices.iter().take(SLICES_MAX).map(|slice| IoSlice::new(slice)).collect();
    let sent = sendmsg(
        socket,
        &vectors,
        &mut Default::default(),
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    )?;
    drop(vectors);
    advance(slices, sent);
    Ok(())
}

async fn write_on_pool(disk: &Arc<dyn Disk>, write: Write, pool: &Handle) -> io::Result<()> {
    let (disk, Write { segment, offset, pieces }) = (disk.clone(), write);
    pool.spawn_blocking(move || disk.write(&segment_name(segment), offset, &pieces)).await?
}

fn length(slices: &[Bytes]) -> usize {
    slices.iter().map(Bytes::len).sum()
}

pub struct Uring;

impl Uring {
    fn builder(tuned: bool) -> tokio_uring::Builder {
        let (mut builder, mut ring) = (tokio_uring::builder(), tokio_uring::uring_builder());
        if tuned {
            ring.setup_coop_taskrun().setup_single_issuer();
        }
        builder.entries(RING_ENTRIES).uring_builder(&ring);
        builder
    }

    fn runtime() -> io::Result<tokio_uring::Runtime> {
        // Kernels before 6.0 lack the two flags.
        tokio_uring::Runtime::new(&Self::builder(true))
            .or_else(|_| tokio_uring::Runtime::new(&Self::builder(false)))
    }

    /// Whether this process may use io_uring.
    pub fn probe() -> io::Result<()> {
        Self::runtime()?.block_on(tokio_uring::no_op())
    }

    #[allow(unsafe_code)]
    fn descriptor(socket: &tokio_uring::net::TcpStream) -> BorrowedFd<'_> {
        // SAFETY: the stream owns the descriptor, and closes it only when it is dropped.
        unsafe { BorrowedFd::borrow_raw(socket.as_raw_fd()) }
    }

    /// Repeats a vectored write, which is told how much has gone before, until all is written.
    async fn write_all(
        mut slices: Vec<Bytes>,
        write: impl AsyncFn(Vec<Bytes>, u64) -> tokio_uring::BufResult<usize, Vec<Bytes>>,
    ) -> io::Result<Vec<Bytes>> {
        let mut done = 0;
        while !slices.is_empty() {
            let rest = slices.split_off(slices.len().min(SLICES_MAX));
            let (result, returned) = write(slices, done).await;
            let written = result?;
            (slices, done) = (returned, done + written as u64);
            slices.extend(rest);
            advance(&mut slices, written);
        }
        Ok(slices)
    }
}

impl Driver for Uring {
    type Socket = tokio_uring::net::TcpStream;
    type LogFile = Option<(SegmentId, tokio_uring::fs::File)>;

    fn run(main: impl Future<Output = ()> + 'static) -> io::Result<()> {
        Self::runtime()?
            .block_on(async { tokio_uring::spawn(main).await })
            .map_err(io::Error::other)
    }

    fn adopt(socket: TcpStream) -> io::Result<Self::Socket> {
        socket.set_nonblocking(false)?;
        Ok(Self::Socket::from_std(socket))
    }

    fn release(socket: Self::Socket) -> io::Result<TcpStream> {
        Ok(Self::descriptor(&socket).try_clone_to_owned()?.into())
    }

    async fn read(socket: &Self::Socket, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        buffer.clear();
        let (result, buffer) = socket.read(buffer).await;
        result.map(|_| buffer)
    }

    async fn send(socket: &Self::Socket, mut slices: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        if length(&slices) < SEND_AT_ONCE_BELOW_BYTES {
            // A failure comes again on the ring, which can also wait for room.
            let _ = send_now(Self::descriptor(socket), &mut slices);
        }
        Self::write_all(slices, async |slices, _| socket.writev(slices).await).await
    }

    fn shut_down(socket: &Self::Socket, how: Shutdown) {
        // It fails only if the peer has gone already.
        let _ = socket.shutdown(how);
    }

    async fn write(
        file: &mut Self::LogFile,
        disk: &Arc<dyn Disk>,
        write: Write,
        pool: &Handle,
    ) -> io::Result<()> {
        if length(&write.pieces) >= RING_WRITE_BELOW_BYTES {
            return write_on_pool(disk, write, pool).await;
        }
        let file = match file {
            Some((segment, file)) if *segment == write.segment => file,
            _ => {
                let opened =
                    DataDir::open_for_synced_writes(&disk.path(&segment_name(write.segment)))?;
                &mut file.insert((write.segment, tokio_uring::fs::File::from_std(opened))).1
            }
        };
        Self::write_all(write.pieces, async |slices, done| {
            file.writev_at(slices, write.offset + done).await
        })
        .await
        .map(drop)
    }

    async fn give_way() {
        // The ring is submitted only when the thread parks, which a plain yield never lets it do.
        let _ = tokio_uring::no_op().await;
    }
}

pub struct Epoll;

impl Driver for Epoll {
    type Socket = tokio::net::TcpStream;
    type LogFile = ();

    fn run(main: impl Future<Output = ()> + 'static) -> io::Result<()> {
        let (runtime, tasks) = (
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            tokio::task::LocalSet::new(),
        );
        tasks.block_on(&runtime, tasks.spawn_local(main)).map_err(io::Error::other)
    }

    fn adopt(socket: TcpStream) -> io::Result<Self::Socket> {
        socket.set_nonblocking(true)?;
        Self::Socket::from_std(socket)
    }

    fn release(socket: Self::Socket) -> io::Result<TcpStream> {
        socket.into_std()
    }

    async fn read(socket: &Self::Socket, mut buffer: Vec<u8>) -> io::Result<Vec<u8>> {
        buffer.clear();
        loop {
            socket.readable().await?;
            match socket.try_read_buf(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(|_| buffer),
            }
        }
    }

    async fn send(socket: &Self::Socket, mut slices: Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        while !slices.is_empty() {
            socket.writable().await?;
            match socket.try_io(Interest::WRITABLE, || send_now(socket.as_fd(), &mut slices)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => sent?,
            }
        }
        Ok(slices)
    }

    fn shut_down(socket: &Self::Socket, how: Shutdown) {
        let _ = socket2::SockRef::from(socket).shutdown(how);
    }

    async fn write(
        (): &mut (),
        disk: &Arc<dyn Disk>,
        write: Write,
        pool: &Handle,
    ) -> io::Result<()> {
        write_on_pool(disk, write, pool).await
    }

    async fn give_way() {
        tokio::task::yield_now().await;
    }

    async fn after_read() {
        Self::give_way().await;
    }
}
