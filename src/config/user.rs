//! A `[[user]]` and its rights. What no pattern grants is denied, to an admin too.

use std::fmt;
use std::str::FromStr;

use argon2::password_hash::phc;
use argon2::{Algorithm, Params, Version};
use serde::{Deserialize, Deserializer};

use super::values::{self, ValueError};
use super::{Address, Kind, NameError, Pattern, check_name};

/// Bounds on a hash's cost, so that a mistyped one cannot exhaust the broker at a login.
const HASH_MEMORY_KIB_MAX: u32 = 2 << 20;
const HASH_PASSES_MAX: u32 = 100;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `name`")]
pub struct User {
    #[serde(deserialize_with = "name")]
    pub name: String,
    /// Without one, the user can log in by client certificate only.
    pub password_hash: Option<PasswordHash>,
    #[serde(default, deserialize_with = "values::one_or_many")]
    pub send: Vec<Grant>,
    #[serde(default, deserialize_with = "values::one_or_many")]
    pub receive: Vec<Grant>,
    #[serde(default)]
    pub admin: bool,
}

impl User {
    pub fn may_send(&self, address: &Address) -> bool {
        permits(&self.send, address)
    }

    /// A wildcard subscription needs one pattern that covers every topic it could match.
    pub fn may_receive(&self, address: &Address) -> bool {
        permits(&self.receive, address)
    }
}

fn permits(grants: &[Grant], address: &Address) -> bool {
    let mut grants = grants.iter().filter(|grant| grant.kind.is_none_or(|k| k == address.kind));
    if address.kind == Kind::Topic && Pattern::is_pattern(&address.name) {
        let wanted = Pattern::new(&address.name);
        grants.any(|grant| grant.pattern.covers(&wanted))
    } else {
        grants.any(|grant| grant.pattern.matches(&address.name))
    }
}

fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    values::parsed(input, |name| check_name(name).map(|()| name.to_owned()))
}

/// The destinations that one item of `send` or `receive` opens: of one kind, or of both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub kind: Option<Kind>,
    pub pattern: Pattern,
}

impl FromStr for Grant {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let (kind, pattern) = Address::split(text);
        check_name(pattern)?;
        Ok(Self { kind, pattern: Pattern::new(pattern) })
    }
}

impl<'de> Deserialize<'de> for Grant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        values::parsed(deserializer, str::parse)
    }
}

/// A complete argon2id hash in PHC form, of bounded cost. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash(String);

impl PasswordHash {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PasswordHash {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let params = (phc::PasswordHash::new(text).ok())
            .filter(|hash| hash.algorithm == Algorithm::Argon2id.ident() && hash.hash.is_some())
            .filter(|hash| hash.version.is_none_or(|version| Version::try_from(version).is_ok()))
            .and_then(|hash| Params::try_from(&hash).ok())
            .ok_or_else(|| {
                ValueError::expected("the whole $argon2id$... line that `postino user hash` prints")
            })?;
        if params.m_cost() > HASH_MEMORY_KIB_MAX || params.t_cost() > HASH_PASSES_MAX {
            return Err(ValueError::expected("a hash that takes at most 2GiB and 100 passes"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(..)")
    }
}

impl<'de> Deserialize<'de> for PasswordHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        values::parsed(deserializer, str::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(keys: &str) -> User {
        toml::from_str(&format!("name = 'u'\n{keys}")).unwrap()
    }

    #[test]
    fn admin_alone_may_neither_send_nor_receive() {
        let (admin, queue) = (user("admin = true"), Address::queue("a"));
        assert!(!admin.may_send(&queue) && !admin.may_receive(&queue));
    }

    #[test]
    fn grant_opens_its_direction_and_kind_only() {
        let user = user("send = ['a.#', 'queue://b']");
        assert!(user.may_send(&Address::queue("a.x")) && user.may_send(&Address::topic("a.x")));
        assert!(user.may_send(&Address::queue("b")) && !user.may_send(&Address::topic("b")));
        assert!(!user.may_send(&Address::queue("ab")) && !user.may_receive(&Address::queue("b")));
    }

    #[test]
    fn wildcard_subscription_cannot_reach_past_its_grant() {
        let user = user("receive = 'prices.*'");
        assert!(user.may_receive(&Address::topic("prices.*")));
        assert!(!user.may_receive(&Address::topic("prices.#")));
        assert!(!user.may_receive(&Address::topic("*.eu")));
    }

    #[test]
    fn only_a_whole_argon2id_hash_of_bounded_cost_is_taken() {
        let good = "$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAA";
        assert_eq!(format!("{:?}", good.parse::<PasswordHash>().unwrap()), "PasswordHash(..)");
        let changes = [
            ("2id", "2i"),
            ("v=19", "v=20"),
            ("m=8", "m=1"),
            ("m=8", "m=4000000000"),
            ("t=1", "t=101"),
            ("p=1", "p=4000000000"),
            ("c2FsdHNhbHQ", "c2E"),
            ("$AAAAAAAAAAAAAAAAAAAAAA", ""),
        ];
        for (old, new) in changes {
            assert!(good.replace(old, new).parse::<PasswordHash>().is_err(), "{new}");
        }
    }
}
