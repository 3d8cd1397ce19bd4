//! Finds a cycle among routes, without recursion, since a chain may be any length.

use super::Routes;
use crate::config::Address;

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    /// At this depth of the current path.
    OnPath(usize),
    Cleared,
}

/// The addresses along some cycle, the first repeated at the end.
pub(super) fn find(routes: &Routes) -> Option<Vec<Address>> {
    let successors = |index: usize| {
        let route = &routes.routes[index];
        route.branches().flatten().filter_map(move |to| routes.onward(route, to))
    };
    let mut marks = vec![Mark::Unseen; routes.routes.len()];
    let mut starts = 0..routes.routes.len();
    let mut path = Vec::new();
    loop {
        let next = match path.last_mut() {
            Some((_, rest)) => Iterator::next(rest),
            None => Some(starts.next()?),
        };
        match next.map(|index| (index, marks[index])) {
            Some((index, Mark::Unseen)) => {
                marks[index] = Mark::OnPath(path.len());
                path.push((index, successors(index)));
            }
            Some((index, Mark::OnPath(depth))) => {
                let cycle = path[depth..].iter().map(|(index, _)| *index).chain([index]);
                return Some(cycle.map(|index| routes.routes[index].config.from.clone()).collect());
            }
            Some((_, Mark::Cleared)) => {}
            None => marks[path.pop()?.0] = Mark::Cleared,
        }
    }
}
