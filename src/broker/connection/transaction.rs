//! Local transactions. One is held here, in memory, until its discharge makes it a single commit.
//!
//! Its id means something only on this connection, so no other can reach it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::producer::Incoming;
use super::{Connection, Context};
use crate::amqp::{DeliveryState, LinkId, Role, SessionId, TxnId, TxnRequest, condition};
use crate::broker::Refusal;
use crate::broker::limits::{TRANSACTION_BYTES_MAX, TRANSACTIONS_MAX};
use crate::broker::mail::{Command, Outcome};
use crate::broker::work::Work;

/// A transaction takes memory from the broker's allowance in steps of this size, past its first step.
const RESERVE_BYTES: usize = 4 << 10;

pub(super) struct Transaction {
    coordinator: LinkId,
    pub work: Work,
    /// Counted in [`crate::broker::Shared::transaction_bytes`].
    reserved: usize,
    /// Why it cannot commit. A client may commit without waiting to hear that its sends were taken.
    doomed: Option<Refusal>,
}

pub(super) fn find(
    transactions: &mut BTreeMap<u64, Transaction>,
    id: TxnId,
) -> Result<&mut Transaction, Refusal> {
    let unknown = || {
        Refusal::new(condition::TRANSACTION_UNKNOWN_ID, "this connection has no such transaction")
    };
    id.as_u64().and_then(|id| transactions.get_mut(&id)).ok_or_else(unknown)
}

impl Transaction {
    /// Adds a message of `bytes` through `publish`, if there is room for it.
    pub fn add(
        &mut self,
        bytes: usize,
        context: &mut Context,
        publish: impl FnOnce(&mut Work, &mut Context) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(refusal) = &self.doomed {
            return Err(refusal.clone());
        }
        let total = self.work.bytes() + bytes;
        if total > TRANSACTION_BYTES_MAX {
            return Err(Refusal::limit(format!(
                "the transaction is over the limit of {TRANSACTION_BYTES_MAX} bytes"
            )));
        }
        if total > self.reserved + RESERVE_BYTES {
            let (more, allowance) =
                ((total - self.reserved) as u64, context.shared.options.memory_limit / 4);
            let taken = context.shared.transaction_bytes.fetch_update(Relaxed, Relaxed, |used| {
                Some(used + more).filter(|&used| used <= allowance)
            });
            taken.map_err(|_| Refusal::limit(format!("open transactions hold {allowance} bytes, a quarter of the broker's memory limit")))?;
            self.reserved = total;
        }
        self.work.expected_bytes = self.work.bytes();
        publish(&mut self.work, context)
    }
}

impl Connection {
    /// Makes the commit of a transaction fail.
    pub(super) fn doom(&mut self, txn: Option<TxnId>, refusal: &Refusal) {
        if let Some(transaction) = txn.and_then(|txn| find(&mut self.transactions, txn).ok()) {
            transaction.doomed.get_or_insert_with(|| refusal.clone());
        }
    }

    /// The engine discards what is still on its way on a link that we have detached, so any of the
    /// session's transactions may be missing a message.
    pub(super) fn doom_all(&mut self, session: SessionId) {
        let of_session = |it: &&mut Transaction| self.engine.session_of(it.coordinator) == session;
        for transaction in self.transactions.values_mut().filter(of_session) {
            transaction.doomed.get_or_insert_with(|| {
                Refusal::new(
                    condition::DETACH_FORCED,
                    "the broker ended a link that it may have sent on",
                )
            });
        }
    }

    /// Handles a message to a coordinator.
    pub(super) fn on_request(&mut self, incoming: Incoming, message: &[u8], context: &mut Context) {
        self.submit(context);
        let incoming = Incoming { txn: None, ..incoming };
        let result = match TxnRequest::decode(message) {
            Err(error) => Err(Refusal::new(
                condition::DECODE_ERROR,
                format!("the message is neither a declare nor a discharge: {error}"),
            )),
            Ok(TxnRequest::Declare { global: true }) => Err(Refusal::new(
                condition::NOT_IMPLEMENTED,
                "distributed transactions are not supported",
            )),
            Ok(TxnRequest::Declare { .. }) => self.declare(incoming),
            Ok(TxnRequest::Discharge { txn, fail }) => self.discharge(incoming, txn, fail, context),
        };
        if result.is_err() {
            self.issue_receipts([incoming.into()].into(), &result);
        }
    }

    fn declare(&mut self, incoming: Incoming) -> Result<(), Refusal> {
        if self.transactions.len() >= TRANSACTIONS_MAX {
            return Err(Refusal::limit(format!(
                "the connection has its limit of {TRANSACTIONS_MAX} open transactions"
            )));
        }
        self.serial += 1;
        self.transactions.insert(
            self.serial,
            Transaction {
                coordinator: incoming.link,
                work: Work::default(),
                reserved: 0,
                doomed: None,
            },
        );
        let (id, state) = (incoming.delivery_id, DeliveryState::Declared(self.serial.into()));
        self.engine.settle(incoming.session, Role::Receiver, id, id, &state);
        self.refill(incoming.link);
        Ok(())
    }

    fn discharge(
        &mut self,
        incoming: Incoming,
        txn: TxnId,
        fail: bool,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let doomed = find(&mut self.transactions, txn)?.doomed.take();
        let id = txn.as_u64().expect("it was found");
        let work = self.take_transaction(id, context);
        let work = if fail || doomed.is_some() {
            self.roll_back(work, context);
            Work::default()
        } else {
            work
        };
        if let Some(refusal) = doomed.filter(|_| !fail) {
            return Err(refusal);
        }
        // Settlements outside the transaction, and the failures that a rollback counts, are synced with it.
        let stores = std::mem::take(&mut self.unflushed);
        self.wait_for([incoming.into()].into(), work.bytes(), context, |reply, context| {
            stores
                .iter()
                .for_each(|&store| context.mail.command(store, Command::Flush(reply.clone())));
            stores.len() + work.submit(reply, &context.shared, &mut context.mail)
        });
        Ok(())
    }

    fn take_transaction(&mut self, id: u64, context: &Context) -> Work {
        let transaction = self.transactions.remove(&id).expect("the caller found it");
        if transaction.reserved > 0 {
            context.shared.transaction_bytes.fetch_sub(transaction.reserved as u64, Relaxed);
        }
        transaction.work
    }

    fn roll_back(&mut self, work: Work, context: &mut Context) {
        // Enlisted messages belong to no consumer.
        let nobody = 0;
        for (backlog, ranges) in work.abandon() {
            ranges
                .into_iter()
                .for_each(|seqs| self.settle(backlog, nobody, seqs, Outcome::RolledBack, context));
        }
    }

    /// Rolls back the transactions of a coordinator link that is gone.
    pub(super) fn roll_back_all(&mut self, coordinator: LinkId, context: &mut Context) {
        let ids: Vec<_> = self
            .transactions
            .iter()
            .filter(|(_, it)| it.coordinator == coordinator)
            .map(|(&id, _)| id)
            .collect();
        for id in ids {
            let work = self.take_transaction(id, context);
            self.roll_back(work, context);
        }
    }
}
