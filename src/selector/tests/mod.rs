//! Tables from the specification, and generated comparisons with a plain evaluator.

mod agreement;
mod reference;
mod specification;

use super::Selector;

fn selector(text: &str) -> Selector {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).expect("not blank")
}
