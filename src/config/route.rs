//! A content-based route, as the file and the HTTP API both write it.
//!
//! Reading one checks its addresses and selectors. Cycles span routes and are the router's to find.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Address, Pattern, values};
use crate::selector::Selector;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `from` and `rules`")]
pub struct RouteConfig {
    #[serde(deserialize_with = "source")]
    pub from: Address,
    #[serde(default)]
    pub rules: Vec<RuleConfig>,
    #[serde(default, rename = "match")]
    pub mode: RouteMode,
    /// Where a message goes when no rule matches. If empty, it stays on `from`.
    #[serde(default, deserialize_with = "targets")]
    pub otherwise: Vec<Address>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `when` and `to`")]
pub struct RuleConfig {
    /// A valid selector. A blank one matches every message.
    #[serde(deserialize_with = "selector")]
    pub when: String,
    #[serde(deserialize_with = "some_targets")]
    pub to: Vec<Address>,
}

/// Whether the first matching rule takes the message, or every matching rule gets a copy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RouteMode {
    #[default]
    First,
    All,
}

/// An address in a place where a pattern would be taken for a name, and so is refused.
#[derive(Debug, Clone)]
pub(super) struct Target(pub Address);

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        values::parsed(input, |text| match text.parse::<Address>() {
            Ok(address) if !Pattern::is_pattern(&address.name) => Ok(Self(address)),
            Ok(_) => Err("expected the name of one destination, not a pattern".to_owned()),
            Err(error) => Err(error.to_string()),
        })
    }
}

fn source<'de, D: Deserializer<'de>>(input: D) -> Result<Address, D::Error> {
    Ok(Target::deserialize(input)?.0)
}

fn targets<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    Ok(values::one_or_many(input)?.into_iter().map(|Target(address)| address).collect())
}

fn some_targets<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    Some(targets(input)?)
        .filter(|targets| !targets.is_empty())
        .ok_or_else(|| D::Error::custom("expected at least one destination"))
}

pub(super) fn selector<'de, D: Deserializer<'de>, T: From<String>>(
    input: D,
) -> Result<T, D::Error> {
    values::parsed(input, |text| Selector::parse(text).map(|_| text.to_owned().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn route_survives_json() {
        let json = r#"{"from": "in", "match": "all", "otherwise": "rest",
            "rules": [{"when": "a = 1", "to": ["x", "topic://y"]}]}"#;
        let route: RouteConfig = serde_json::from_str(json).unwrap();
        let to = vec![Address::queue("x"), Address::topic("y")];
        let expected = RouteConfig {
            from: Address::queue("in"),
            rules: vec![RuleConfig { when: "a = 1".into(), to }],
            mode: RouteMode::All,
            otherwise: vec![Address::queue("rest")],
        };
        assert_eq!(route, expected);
        let written = serde_json::to_string(&route).unwrap();
        assert_eq!(serde_json::from_str::<RouteConfig>(&written).unwrap(), expected);
    }
}
