//! Content-based routes: which destinations get a message that is sent to an address.
//!
//! Routes never form a cycle, and every message gets at least one destination. [`Routes`] is fixed
//! once built and shared by all cores; each producer's link makes its own [`Router`] from it.

mod cycle;
mod explain;
mod router;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use serde::Serialize;

pub use explain::{Explanation, Hop, TriedRule};
use router::Plan;
pub use router::Router;

use crate::config::{Address, RouteConfig, RouteMode};
use crate::selector::{Scratch, Selector, SelectorError, Table};

/// A checked and compiled set of routes.
#[derive(Debug, Default)]
pub struct Routes {
    /// In the order given.
    routes: Vec<Arc<Route>>,
    /// For each route, made when its first router is.
    plans: Vec<OnceLock<Arc<Plan>>>,
    by_from: HashMap<Address, usize>,
}

/// Why routes were refused. Rules are numbered from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RouteError {
    #[error("route from {}, rule {rule}: {error}", quoted(.from))]
    Selector { from: Address, rule: usize, error: SelectorError },
    #[error("route from {}, rule {rule}: `to` names no destination", quoted(.from))]
    NoTarget { from: Address, rule: usize },
    #[error("there are two routes from {}; put their rules in one", quoted(.0))]
    Duplicate(Address),
    /// The addresses along the cycle, the first repeated at the end.
    #[error("routes form a cycle: {}", .0.iter().map(quoted).collect::<Vec<_>>().join(" -> "))]
    Cycle(Vec<Address>),
}

fn quoted(address: &Address) -> String {
    format!("{:?}", address.to_string())
}

/// How many messages each rule of a route has taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Hits {
    pub rules: Vec<u64>,
    /// Those that no rule took, whether they went to `otherwise` or stayed.
    pub otherwise: u64,
}

impl Routes {
    pub fn new(configs: &[RouteConfig]) -> Result<Routes, RouteError> {
        Routes::default().reconfigured(configs)
    }

    /// Like `new`, but a route that is the same in `self` goes on with its hit counts, including
    /// those that older routers have yet to flush.
    pub fn reconfigured(&self, configs: &[RouteConfig]) -> Result<Routes, RouteError> {
        let mut new = Routes::default();
        for config in configs {
            if new.by_from.insert(config.from.clone(), new.routes.len()).is_some() {
                return Err(RouteError::Duplicate(config.from.clone()));
            }
            new.routes.push(match self.get(&config.from) {
                Some(old) if old.config == *config => old.clone(),
                _ => Arc::new(Route::compile(config)?),
            });
            new.plans.push(OnceLock::new());
        }
        cycle::find(&new).map_or(Ok(new), |cycle| Err(RouteError::Cycle(cycle)))
    }

    /// The routes, in the order given.
    pub fn configs(&self) -> impl Iterator<Item = &RouteConfig> {
        self.routes.iter().map(|route| &route.config)
    }

    /// An evaluator for messages sent to `from`, if a route starts there.
    pub fn router(&self, from: &Address) -> Option<Router> {
        let start = *self.by_from.get(from)?;
        Some(Router::new(
            self.plans[start].get_or_init(|| Arc::new(Plan::new(self, start))).clone(),
        ))
    }

    /// The counts that routers have flushed so far.
    pub fn hits(&self, from: &Address) -> Option<Hits> {
        let mut rules: Vec<u64> =
            self.get(from)?.hits.iter().map(|hits| hits.load(Ordering::Relaxed)).collect();
        rules.pop().map(|otherwise| Hits { rules, otherwise })
    }

    fn get(&self, from: &Address) -> Option<&Arc<Route>> {
        self.by_from.get(from).map(|index| &self.routes[*index])
    }

    /// The index of the route that takes over when `route` sends to `to`. If none, `to` is final.
    fn onward(&self, route: &Route, to: &Address) -> Option<usize> {
        self.by_from.get(to).copied().filter(|_| *to != route.config.from)
    }
}

/// One route. Its branches are its rules, in order, and then the branch for no match.
#[derive(Debug)]
struct Route {
    config: RouteConfig,
    /// By rule. A blank `when` has none, and matches every message.
    selectors: Vec<Option<Selector>>,
    table: Table,
    /// By branch.
    hits: Box<[AtomicU64]>,
}

impl Route {
    fn compile(config: &RouteConfig) -> Result<Route, RouteError> {
        let from = || config.from.clone();
        let mut selectors = Vec::new();
        let mut table = Table::default();
        for (index, rule) in config.rules.iter().enumerate() {
            if rule.to.is_empty() {
                return Err(RouteError::NoTarget { from: from(), rule: index + 1 });
            }
            let selector = Selector::parse(&rule.when).map_err(|error| RouteError::Selector {
                from: from(),
                rule: index + 1,
                error,
            })?;
            table.insert(index as u32, selector.clone());
            selectors.push(selector);
        }
        let hits = (0..=selectors.len()).map(|_| AtomicU64::new(0)).collect();
        Ok(Route { config: config.clone(), selectors, table, hits })
    }

    fn unmatched_branch(&self) -> usize {
        self.config.rules.len()
    }

    /// Where a branch sends; never nowhere.
    fn branch(&self, branch: usize) -> &[Address] {
        match self.config.rules.get(branch) {
            Some(rule) => &rule.to,
            None if self.config.otherwise.is_empty() => std::slice::from_ref(&self.config.from),
            None => &self.config.otherwise,
        }
    }

    fn branches(&self) -> impl Iterator<Item = &[Address]> {
        (0..=self.unmatched_branch()).map(|branch| self.branch(branch))
    }

    /// Reports each branch that the message takes: at least one.
    #[inline]
    fn choose(&self, message: &[u8], scratch: &mut Scratch, mut take: impl FnMut(usize)) {
        let mut matched = false;
        let mut take_rule = |rule: u32| {
            matched = true;
            take(rule as usize);
        };
        match self.config.mode {
            RouteMode::First => self.table.first(message, scratch).into_iter().for_each(take_rule),
            RouteMode::All => self.table.matching(message, scratch, &mut take_rule),
        }
        if !matched {
            take(self.unmatched_branch());
        }
    }
}
