//! Who a connection is, and what it may do.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Connection, Context, LinkRole, Peer, Stage};
use crate::amqp::message::Value;
use crate::amqp::{Error, LinkId, Open, SaslCode, SaslInit, capability, condition};
use crate::broker::directory::TEMPORARY_PREFIX;
use crate::broker::work::Sender;
use crate::broker::{ConnectionId, Refusal};
use crate::config::{Address, Config, User};

const EXTERNAL: &str = "EXTERNAL";
/// If there is a user of this name, clients without a login get its permissions.
const ANONYMOUS_USER: &str = "anonymous";

/// A password that is too slow to check on the shard.
pub struct Login {
    pub connection: ConnectionId,
    pub address: IpAddr,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    Send,
    Receive,
}

pub(super) fn mechanisms(peer: &Peer, context: &Context) -> Vec<&'static str> {
    let certified = peer
        .certificate_user
        .as_ref()
        .is_some_and(|name| context.rules.config.user(name).is_some());
    let offers = [
        (EXTERNAL, certified),
        (SaslInit::PLAIN, true),
        (SaslInit::ANONYMOUS, needs_no_login(peer, context)),
    ];
    offers.into_iter().filter(|offer| offer.1).map(|offer| offer.0).collect()
}

fn needs_no_login(peer: &Peer, context: &Context) -> bool {
    peer.address.is_none()
        || context.shared.options.allow_anonymous
        || !context.rules.config.has_users()
}

/// Temporary destinations are outside the patterns: anyone who has learnt the name may send, and
/// only the connection that made one may receive.
pub(super) fn check(user: Option<&User>, right: Right, address: &Address) -> Result<(), Refusal> {
    let Some(user) = user.filter(|_| !address.name.starts_with(TEMPORARY_PREFIX)) else {
        return Ok(());
    };
    match right {
        Right::Send if !user.may_send(address) => {
            Err(Refusal::unauthorized(format!("user {:?} may not send to {address}", user.name)))
        }
        Right::Receive if !user.may_receive(address) => Err(Refusal::unauthorized(format!(
            "user {:?} may not receive from {address}",
            user.name
        ))),
        _ => Ok(()),
    }
}

impl Connection {
    pub(super) fn on_sasl(&mut self, init: &SaslInit, context: &mut Context) {
        let config = &context.rules.config;
        let (user, anonymous) =
            match (init.mechanism.as_str(), self.peer.address, init.credentials()) {
                (SaslInit::PLAIN, Some(address), Some((user, password))) if config.has_users() => {
                    let (user, password) = (user.to_owned(), password.to_owned());
                    self.deadline = None;
                    return context.logins.push_back(Login {
                        connection: self.id,
                        address: address.ip(),
                        user,
                        password,
                    });
                }
                (EXTERNAL, ..) => {
                    let own = |name: &&String| {
                        init.response.is_empty() || init.response == name.as_bytes()
                    };
                    (
                        self.peer
                            .certificate_user
                            .as_ref()
                            .filter(own)
                            .and_then(|name| config.user(name)),
                        false,
                    )
                }
                // Without users there is nothing to check a password against, and a program that has one still works.
                (SaslInit::PLAIN, _, Some(_)) => (None, true),
                (SaslInit::ANONYMOUS, ..) => (None, needs_no_login(&self.peer, context)),
                _ => (None, false),
            };
        self.end_sasl(user, anonymous, context);
    }

    pub fn login_done(&mut self, user: Option<Arc<User>>, context: &mut Context) {
        if self.stage == Stage::Unknown {
            // The rules may have changed while the password was checked.
            self.end_sasl(
                user.and_then(|user| context.rules.config.user(&user.name)),
                false,
                context,
            );
            self.receive(&[], context);
        }
    }

    fn end_sasl(&mut self, user: Option<Arc<User>>, anonymous: bool, context: &Context) {
        if user.is_none() && !anonymous {
            tracing::info!(connection = self.id.0, peer = ?self.peer.address, "login refused");
            self.deadline = Some(context.now.mono + super::LINGER_MS);
            return self.engine.sasl_outcome(SaslCode::Auth);
        }
        // A JMS client that has logged in sends its open only when it is first used.
        (self.stage, self.user, self.deadline) = (Stage::LoggedIn { anonymous }, user, None);
        self.engine.sasl_outcome(SaslCode::Ok);
    }

    /// Looks the connection's user up in the rules now in force.
    fn refresh_user(&mut self, context: &Context) -> Result<(), Refusal> {
        let config = &context.rules.config;
        if self.stage == (Stage::LoggedIn { anonymous: false }) {
            let user = self.user.as_ref().and_then(|user| config.user(&user.name));
            self.user =
                Some(user.ok_or_else(|| Refusal::unauthorized("the user has been removed"))?);
        } else if needs_no_login(&self.peer, context) {
            self.user = self.peer.address.and_then(|_| config.user(ANONYMOUS_USER));
        } else {
            return Err(Refusal::unauthorized("this broker needs a user name and password"));
        }
        Ok(())
    }

    pub(super) fn on_open(&mut self, open: &Open, context: &mut Context) {
        let sole = open.desired_capabilities.iter().any(|name| name == capability::SOLE_CONNECTION);
        let refusal = match self.refresh_user(context) {
            Err(refusal) => Some(refusal.into()),
            Ok(()) if context.shared.directory().connect(&open.container_id, sole) => None,
            Ok(()) => {
                let reason = format!(
                    "the client ID {:?} is in use by another connection",
                    open.container_id
                );
                Some(
                    Error::new(condition::INVALID_FIELD, reason)
                        .with_info("invalid-field", Value::symbol("container-id")),
                )
            }
        };
        if refusal.is_some() {
            (self.stage, self.deadline) =
                (Stage::Closing, Some(context.now.mono + super::LINGER_MS));
            return self.engine.close(refusal);
        }
        if self.stage == Stage::Unknown {
            self.stage = Stage::LoggedIn { anonymous: true };
        }
        let client = xxhash_rust::xxh3::xxh3_64(open.container_id.as_bytes());
        self.sender = Sender { connection: Some(self.id), client, moved: false };
        (self.container_id, self.deadline) = (Some(open.container_id.clone()), None);
        self.engine.open(&own_open(&context.rules.config));
    }

    /// Takes away what the rules now in force no longer allow.
    pub fn reload(&mut self, context: &mut Context) {
        if !matches!(self.stage, Stage::LoggedIn { .. }) {
            return;
        }
        if let Err(refusal) = self.refresh_user(context) {
            return self.close(refusal, context);
        }
        self.transactions.values_mut().for_each(|transaction| transaction.work.close_records());
        for link in (0..self.links.len() as u32).map(LinkId) {
            let user = self.user.clone();
            let allowed = match self.link(link) {
                Some(LinkRole::Consumer(consumer)) => {
                    check(user.as_deref(), Right::Receive, &consumer.place.address)
                }
                Some(LinkRole::Producer(producer)) => producer.reload(user.as_deref(), context),
                _ => Ok(()),
            };
            allowed.unwrap_or_else(|refusal| self.drop_link(link, refusal, context));
        }
    }
}

fn own_open(config: &Config) -> Open {
    let mut properties = vec![
        ("product".into(), "postino".into()),
        ("version".into(), env!("CARGO_PKG_VERSION").into()),
    ];
    if !config.failover_servers.is_empty() {
        let servers = config.failover_servers.iter().map(|url| {
            let host = || Value::from(url.host());
            let fields = [
                ("network-host", host()),
                ("hostname", host()),
                ("port", Value::Int(url.port().into())),
                ("scheme", url.scheme().into()),
            ];
            Value::Map(fields.into_iter().map(|(key, value)| (Value::symbol(key), value)).collect())
        });
        properties.push(("failover-server-list".into(), Value::List(servers.collect())));
    }
    let offered = [
        capability::SOLE_CONNECTION,
        capability::ANONYMOUS_RELAY,
        capability::DELAYED_DELIVERY,
        capability::SHARED_SUBS,
    ];
    Open {
        container_id: "postino".into(),
        offered_capabilities: offered.map(String::from).into(),
        properties,
        ..Open::default()
    }
}
