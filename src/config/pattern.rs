//! Patterns over destination names: `.` separates words, `*` is one word and `#` any number.
//!
//! A wildcard is a whole word; in `a*` the star is an ordinary character. Matching allocates
//! nothing and compares each word of the pattern with each word of the name at most once.

use std::cmp::{Ordering, Reverse};
use std::fmt;
use std::sync::Arc;

/// A pattern, or a plain name that matches itself alone. The more specific one is the greater.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    text: Arc<str>,
    /// Each run of wildcards is held as its `*`s and then at most one `#`, which means the same.
    words: Vec<Word>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Word {
    Any,
    One,
    Literal(Box<str>),
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let mut words = Vec::new();
        for word in text.split('.') {
            let after_any = words.last() == Some(&Word::Any);
            match word {
                "#" if after_any => {}
                "#" => words.push(Word::Any),
                "*" => words.insert(words.len() - usize::from(after_any), Word::One),
                _ => words.push(Word::Literal(word.into())),
            }
        }
        Self { text: text.into(), words }
    }

    /// Whether `text` has a wildcard.
    pub fn is_pattern(text: &str) -> bool {
        text.split('.').any(|word| word == "*" || word == "#")
    }

    pub fn matches(&self, name: &str) -> bool {
        self.accepts(name.split('.'), |ours, theirs| match ours {
            Word::Literal(literal) => &**literal == theirs,
            _ => true,
        })
    }

    /// Whether this matches every name that `other` does. A yes is always right. A no is wrong
    /// only where a `*` would have to stand for part of a `#`, as with `*.#` over `#.a`.
    pub fn covers(&self, other: &Pattern) -> bool {
        self.accepts(other.words.iter(), |ours, theirs| match ours {
            Word::One => *theirs != Word::Any,
            _ => ours == theirs,
        })
    }

    /// The text before the first wildcard, with its final dot.
    pub(super) fn prefix(&self) -> &str {
        let literals = self.words.iter().map_while(|word| match word {
            Word::Literal(literal) => Some(literal.len() + 1),
            _ => None,
        });
        &self.text[..literals.sum::<usize>().min(self.text.len())]
    }

    /// On a mismatch only the latest `#` takes another word: whatever an earlier one could
    /// take, it can too.
    fn accepts<T>(
        &self,
        mut input: impl Iterator<Item = T> + Clone,
        fits: impl Fn(&Word, T) -> bool,
    ) -> bool {
        let mut position = 0;
        let mut retry = None;
        loop {
            let ours = self.words.get(position);
            position += 1;
            if ours == Some(&Word::Any) {
                if position == self.words.len() {
                    return true;
                }
                retry = Some((position, input.clone()));
                continue;
            }
            let Some(theirs) = input.next() else { return ours.is_none() };
            if !ours.is_some_and(|ours| fits(ours, theirs)) {
                let Some((after_any, rest)) = &mut retry else { return false };
                rest.next();
                (position, input) = (*after_any, rest.clone());
            }
        }
    }

    /// More literal words, then no `#`, then more `*`, then fewer `#`.
    fn specificity(&self) -> impl Ord {
        let count = |wildcard| self.words.iter().filter(|&word| *word == wildcard).count();
        let (ones, anys) = (count(Word::One), count(Word::Any));
        (ones + anys == 0, self.words.len() - ones - anys, anys == 0, ones, Reverse(anys))
    }
}

impl Ord for Pattern {
    /// Between equally specific patterns, the one that is narrower further left is the greater.
    fn cmp(&self, other: &Self) -> Ordering {
        (self.specificity().cmp(&other.specificity()))
            .then_with(|| (&self.words, &self.text).cmp(&(&other.words, &other.text)))
    }
}

impl PartialOrd for Pattern {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every text of 1 to `words_max` words.
    fn all(alphabet: &[&str], words_max: usize) -> Vec<String> {
        let mut texts: Vec<String> = alphabet.iter().map(|word| word.to_string()).collect();
        if words_max > 1 {
            for tail in all(alphabet, words_max - 1) {
                texts.extend(alphabet.iter().map(|word| format!("{word}.{tail}")));
            }
        }
        texts
    }

    fn by_definition(pattern: &[&str], name: &[&str]) -> bool {
        match pattern {
            [] => name.is_empty(),
            ["#", rest @ ..] => (0..=name.len()).any(|taken| by_definition(rest, &name[taken..])),
            [word, rest @ ..] => {
                name.first().is_some_and(|first| *word == "*" || word == first)
                    && by_definition(rest, &name[1..])
            }
        }
    }

    #[test]
    fn matching_agrees_with_the_definition() {
        let names = all(&["a", "b", ""], 5);
        for text in all(&["a", "b", "*", "#"], 4) {
            let (pattern, words) = (Pattern::new(&text), Vec::from_iter(text.split('.')));
            for name in &names {
                let expected = by_definition(&words, &Vec::from_iter(name.split('.')));
                assert_eq!(pattern.matches(name), expected, "{text} on {name}");
            }
        }
    }

    #[test]
    fn covers_never_says_yes_wrongly_and_the_narrower_pattern_is_more_specific() {
        let names = all(&["a", "b", "c"], 6);
        let matched = |pattern: &Pattern| names.iter().map(|name| pattern.matches(name)).collect();
        let patterns: Vec<(Pattern, Vec<bool>)> = (all(&["a", "b", "*", "#"], 4).iter())
            .map(|text| (Pattern::new(text), matched(&Pattern::new(text))))
            .collect();
        for (wide, wide_names) in &patterns {
            assert!(wide.covers(wide));
            for (narrow, narrow_names) in patterns.iter().filter(|(other, _)| wide.covers(other)) {
                let escapes = narrow_names.iter().zip(wide_names).any(|(&n, &w)| n && !w);
                assert!(!escapes, "{wide} over {narrow}");
                assert!(narrow > wide || narrow_names == wide_names, "{narrow} after {wide}");
            }
        }
    }

    #[test]
    fn usual_subscriptions_are_covered() {
        for (wide, narrow) in [("#", "*.a.#"), ("a.#", "a.*"), ("a.*.#", "a.#.*"), ("a.*", "a.b")] {
            assert!(Pattern::new(wide).covers(&Pattern::new(narrow)), "{wide} over {narrow}");
        }
    }

    #[test]
    fn wildcards_are_whole_words() {
        assert!(Pattern::is_pattern("a.*.b") && Pattern::is_pattern("#"));
        assert!(!Pattern::is_pattern("a*.#b"));
        assert!(!Pattern::new("a*").matches("ab"));
    }

    #[test]
    fn many_wildcards_do_not_take_exponential_time() {
        let pattern = Pattern::new(&format!("{}b", "#.a.".repeat(250)));
        assert!(!pattern.matches(&format!("{}c", "a.".repeat(500))));
    }

    #[test]
    fn order_runs_from_general_to_specific() {
        let texts = ["#", "*.*", "#.c", "a.#", "a.*.#", "*.b.*", "a.*.*", "a.b.#", "a.b.*", "a"];
        assert!(texts.map(Pattern::new).is_sorted());
    }
}
