//! A connection as the operator sees it, and the operator's own sends.

use std::net::SocketAddr;

use serde::Serialize;

use super::path::Path;
use super::{Connection, Context, LinkRole, Stage};
use crate::amqp::message::Summary;
use crate::broker::mail::Reply;
use crate::broker::outlet::Blocking;
use crate::broker::work::{Sender, Work};
use crate::broker::{ConnectionId, Refusal};
use crate::config::Address;

#[derive(Serialize)]
pub struct ConnectionRow {
    pub id: ConnectionId,
    pub core: usize,
    pub peer: Option<SocketAddr>,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub tls: bool,
    pub state: &'static str,
    pub producers: usize,
    pub consumers: usize,
    pub transactions: usize,
}

#[derive(Serialize)]
pub struct LinkRow {
    pub role: &'static str,
    /// `None` for a producer whose messages name their own.
    pub address: Option<Address>,
}

impl Connection {
    pub fn row(&self) -> ConnectionRow {
        let links = self.links.iter().flatten();
        ConnectionRow {
            id: self.id,
            core: self.id.core(),
            peer: self.peer.address,
            client_id: self.container_id.clone(),
            user: self.user.as_ref().map(|user| user.name.clone()),
            tls: self.peer.tls,
            state: match &self.container_id {
                _ if self.stage >= Stage::Closing => "closing",
                Some(_) => "open",
                None => "opening",
            },
            producers: links.filter(|link| matches!(link.role, LinkRole::Producer(_))).count(),
            consumers: self.consumers.len(),
            transactions: self.transactions.len(),
        }
    }

    pub fn link_rows(&self) -> impl Iterator<Item = LinkRow> {
        self.links.iter().flatten().map(|link| {
            let (role, address) = match &link.role {
                LinkRole::Producer(it) => ("producer", it.path.as_ref().map(|path| &path.address)),
                LinkRole::Consumer(it) => ("consumer", Some(&it.place.address)),
                LinkRole::Coordinator => ("coordinator", None),
            };
            LinkRow { role, address: address.cloned() }
        })
    }
}

impl Context {
    /// Sends a message as a client would. Returns how many times `reply` will be answered.
    pub fn send(&mut self, to: Address, message: &[u8], reply: &Reply) -> Result<usize, Refusal> {
        let summary =
            Summary::scan(message).map_err(|error| Refusal::invalid(error.to_string()))?;
        let (mut path, mut work) = (Path::new(to, None, self)?, Work::default());
        path.publish(&mut work, Sender::default(), message, &summary, Blocking::Impossible)?;
        Ok(work.submit(reply, &self.shared, &mut self.mail))
    }
}
