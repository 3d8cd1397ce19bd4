//! A trace of where a message would go, and why.

use std::collections::VecDeque;

use hashbrown::HashSet;
use serde::Serialize;

use super::{Route, Routes};
use crate::config::{Address, RouteConfig, RouteMode};
use crate::selector::{Evaluation, Scratch, Truth};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Explanation {
    /// Each route that the message passes, once. Empty if none starts at its address.
    pub hops: Vec<Hop>,
    /// Where it ends up.
    pub targets: Vec<Address>,
}

/// What one route does with the message.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Hop {
    pub from: Address,
    #[serde(rename = "match")]
    pub mode: RouteMode,
    /// In order, up to the rule that takes the message if only the first does.
    pub rules: Vec<TriedRule>,
    /// If not, `to` is `otherwise`, or else `from`.
    pub matched: bool,
    pub to: Vec<Address>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TriedRule {
    /// Counted from 1.
    pub rule: usize,
    pub when: String,
    pub to: Vec<Address>,
    #[serde(flatten)]
    pub evaluation: Evaluation,
}

impl Routes {
    /// Traces `message` as if it were sent to `from`, and counts no hits.
    pub fn explain(&self, from: &Address, message: &[u8]) -> Explanation {
        let Some(start) = self.get(from) else {
            return Explanation { hops: Vec::new(), targets: vec![from.clone()] };
        };
        let (mut hops, mut targets) = (Vec::new(), Vec::new());
        let mut pending = VecDeque::from([start]);
        let mut reached = HashSet::new();
        while let Some(route) = pending.pop_front() {
            let hop = route.explain(message);
            for to in &hop.to {
                match self.onward(route, to) {
                    Some(next) => pending.extend(reached.insert(next).then(|| &self.routes[next])),
                    None => targets.push(to.clone()),
                }
            }
            hops.push(hop);
        }
        Explanation { hops, targets: distinct(&targets) }
    }
}

impl Route {
    /// The decision is the router's own; the rules are then run one by one to show their values.
    fn explain(&self, message: &[u8]) -> Hop {
        let mut taken = Vec::new();
        self.choose(message, &mut Scratch::default(), |branch| taken.push(branch));
        taken.sort_unstable();
        let RouteConfig { from, rules, mode, .. } = &self.config;
        let tried = if *mode == RouteMode::First { taken[0] + 1 } else { rules.len() };
        let rules =
            (1..=tried).zip(rules).zip(&self.selectors).map(|((number, rule), selector)| {
                TriedRule {
                    rule: number,
                    when: rule.when.clone(),
                    to: rule.to.clone(),
                    evaluation: match selector {
                        Some(selector) => selector.explain(message),
                        None => Evaluation { result: Truth::True, values: Default::default() },
                    },
                }
            });
        Hop {
            from: from.clone(),
            mode: *mode,
            rules: rules.collect(),
            matched: taken[0] != self.unmatched_branch(),
            to: distinct(taken.iter().flat_map(|branch| self.branch(*branch))),
        }
    }
}

fn distinct<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Vec<Address> {
    let mut seen = HashSet::new();
    addresses.into_iter().filter(|address| seen.insert(*address)).cloned().collect()
}
