//! A session that always has a transaction open, used as a JMS client uses one: the discharge and
//! the next declare go out together, and work resumes when both are answered.

use bytes::Bytes;
use postino::amqp::{
    Attach, Coordinator, DeliveryState, Engine, LinkId, SessionId, Source, TargetKind, TxnId,
    TxnRequest, capability,
};
use postino::client::unique_name;

use crate::Failure;

pub struct Transactions {
    link: LinkId,
    size: u64,
    open: Option<TxnId>,
    /// The work in the open transaction, or in the one that is committing.
    count: u64,
    declare_id: Option<u32>,
    discharge_id: Option<u32>,
}

impl Transactions {
    pub fn attach(engine: &mut Engine, session: SessionId, size: u64) -> Result<Self, Failure> {
        let capabilities = vec![capability::LOCAL_TRANSACTIONS.into()];
        let attach = Attach {
            name: unique_name(),
            source: Some(Source::default()),
            target: Some(TargetKind::Coordinator(Coordinator { capabilities })),
            ..Attach::default()
        };
        let link = engine.attach(session, attach)?;
        Ok(Self { link, size, open: None, count: 0, declare_id: None, discharge_id: None })
    }

    /// The transaction that has room for more work now. A full one is committed first.
    #[inline]
    pub fn current(&mut self, engine: &mut Engine) -> Option<TxnId> {
        if self.count >= self.size {
            self.commit(engine);
        }
        if self.open.is_none() && self.declare_id.is_none() && engine.credit(self.link) > 0 {
            self.declare_id = Some(self.request(engine, TxnRequest::write_declare));
        }
        self.open.filter(|_| self.discharge_id.is_none() && self.count < self.size)
    }

    #[inline]
    pub fn add_one(&mut self) {
        self.count += 1;
    }

    /// Whether all the work is committed.
    pub fn is_settled(&self) -> bool {
        self.count == 0
    }

    /// Commits the work that there is, unless a commit is under way or the link has no credit.
    pub fn commit(&mut self, engine: &mut Engine) {
        let can_commit =
            self.count > 0 && self.discharge_id.is_none() && engine.credit(self.link) > 0;
        if let Some(txn) = self.open.take_if(|_| can_commit) {
            let id = self.request(engine, |out| TxnRequest::write_discharge(out, txn, false));
            self.discharge_id = Some(id);
        }
    }

    /// Takes note of a successful outcome, and returns the work that it committed.
    pub fn on_outcome(&mut self, first: u32, last: u32, state: &DeliveryState) -> u64 {
        let is_named = |id: &mut u32| id.wrapping_sub(first) <= last.wrapping_sub(first);
        if let DeliveryState::Declared(txn) = state
            && self.declare_id.take_if(is_named).is_some()
        {
            self.open = Some(*txn);
        }
        self.discharge_id.take_if(is_named).map_or(0, |_| std::mem::take(&mut self.count))
    }

    fn request(&self, engine: &mut Engine, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let mut message = Vec::with_capacity(64);
        write(&mut message);
        engine.send(self.link, false, None, &message, &Bytes::new(), 0..0)
    }
}
