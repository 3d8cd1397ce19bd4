//! The broker's fixed limits. `docs/limits.md` lists them for users.

pub const MESSAGE_BYTES_MAX: usize = 128 << 20;
/// Of the messages sent in one transaction, which are held in memory until it commits.
pub const TRANSACTION_BYTES_MAX: usize = 256 << 20;
/// Open at once on one connection.
pub const TRANSACTIONS_MAX: usize = 16_384;
pub const DESTINATIONS_MAX: usize = 1_000_000;
/// From accepting a socket to the end of the login.
pub const HANDSHAKE_MS: u64 = 15_000;
