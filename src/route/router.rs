//! One link's evaluator. Routing a message takes no lock, touches no atomic and allocates nothing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hashbrown::HashMap;

use super::{Route, Routes};
use crate::config::Address;
use crate::selector::Scratch;

/// Routes the messages sent to one address, following chains to their ends.
#[derive(Debug)]
pub struct Router {
    plan: Arc<Plan>,
    scratch: Scratch,
    /// Counts messages. A stage or target marked with it has been reached by the current one.
    serial: u64,
    stage_marks: Vec<u64>,
    target_marks: Vec<u64>,
    pending_stages: Vec<usize>,
    /// By index into `Plan::branches`: hits not yet flushed.
    hits: Vec<u64>,
    /// The indexes at which `hits` is not zero.
    unflushed: Vec<usize>,
}

impl Router {
    pub(super) fn new(plan: Arc<Plan>) -> Router {
        let mut scratch = Scratch::default();
        plan.stages.iter().for_each(|stage| stage.route.table.fit(&mut scratch));
        Router {
            scratch,
            serial: 0,
            stage_marks: vec![0; plan.stages.len()],
            target_marks: vec![0; plan.targets.len()],
            pending_stages: Vec::with_capacity(plan.stages.len()),
            hits: vec![0; plan.branches.len()],
            unflushed: Vec::with_capacity(plan.branches.len()),
            plan,
        }
    }

    /// Every final destination, each once. A message is stored there without being routed again.
    pub fn targets(&self) -> &[Address] {
        &self.plan.targets
    }

    /// Reports the message's destinations as indexes into `targets`: at least one, and none twice.
    #[inline]
    pub fn route(&mut self, message: &[u8], mut found: impl FnMut(usize)) {
        let plan = &*self.plan;
        self.serial += 1;
        let first_visit = |mark: &mut u64| std::mem::replace(mark, self.serial) != self.serial;
        let mut next = Some(0);
        while let Some(stage) = next.map(|index| &plan.stages[index]) {
            stage.route.choose(message, &mut self.scratch, |branch| {
                let branch = stage.first_branch + branch;
                if self.hits[branch] == 0 {
                    self.unflushed.push(branch);
                }
                self.hits[branch] += 1;
                for exit in &plan.exits[plan.branches[branch].exits.clone()] {
                    match *exit {
                        Exit::Target(index) if first_visit(&mut self.target_marks[index]) => {
                            found(index)
                        }
                        Exit::Stage(index) if first_visit(&mut self.stage_marks[index]) => {
                            self.pending_stages.push(index);
                        }
                        _ => {}
                    }
                }
            });
            next = self.pending_stages.pop();
        }
    }

    /// Adds this router's hits to those that [`Routes::hits`] reads. Call it once per batch.
    pub fn flush_hits(&mut self) {
        for branch in self.unflushed.drain(..) {
            let stage = &self.plan.stages[self.plan.branches[branch].stage];
            let hits = std::mem::take(&mut self.hits[branch]);
            stage.route.hits[branch - stage.first_branch].fetch_add(hits, Ordering::Relaxed);
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.flush_hits();
    }
}

/// The routes that can be reached from one address, with every address resolved to an index.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The first is where messages enter.
    stages: Vec<Stage>,
    branches: Vec<Branch>,
    exits: Vec<Exit>,
    targets: Vec<Address>,
}

#[derive(Debug)]
struct Stage {
    route: Arc<Route>,
    first_branch: usize,
}

#[derive(Debug)]
struct Branch {
    stage: usize,
    exits: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
enum Exit {
    Stage(usize),
    Target(usize),
}

impl Plan {
    pub fn new(routes: &Routes, start: usize) -> Plan {
        let mut plan = Plan::default();
        let mut reached = vec![start];
        let mut stages = HashMap::new();
        let mut targets = HashMap::new();
        while let Some(route) = reached.get(plan.stages.len()).map(|index| &routes.routes[*index]) {
            let stage = plan.stages.len();
            plan.stages.push(Stage { route: route.clone(), first_branch: plan.branches.len() });
            for branch in route.branches() {
                let first_exit = plan.exits.len();
                plan.exits.extend(branch.iter().map(|to| match routes.onward(route, to) {
                    Some(next) => Exit::Stage(
                        *stages.entry(next).or_insert_with(|| append(&mut reached, next)),
                    ),
                    None => Exit::Target(
                        *targets.entry(to).or_insert_with(|| append(&mut plan.targets, to.clone())),
                    ),
                }));
                plan.branches.push(Branch { stage, exits: first_exit..plan.exits.len() });
            }
        }
        plan
    }
}

/// Returns the new item's index.
fn append<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}
