//! The operator's ways into a shard's connections.

use super::Shard;
use crate::broker::connection::{ConnectionRow, LinkRow};
use crate::broker::mail::Reply;
use crate::broker::{ConnectionId, Refusal};
use crate::config::Address;

impl Shard {
    pub fn connections(&self) -> impl ExactSizeIterator<Item = ConnectionId> {
        self.connections.keys().copied()
    }

    pub fn connection_row(&self, id: ConnectionId) -> Option<ConnectionRow> {
        Some(self.connections.get(&id)?.row())
    }

    pub fn link_rows(&self, id: ConnectionId) -> impl Iterator<Item = LinkRow> {
        self.connections.get(&id).into_iter().flat_map(|connection| connection.link_rows())
    }

    /// Sends a message as a client would. Returns how many times `reply` will be answered.
    pub fn send(&mut self, to: Address, message: &[u8], reply: &Reply) -> Result<usize, Refusal> {
        self.context.send(to, message, reply)
    }
}
