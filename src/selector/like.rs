//! LIKE patterns, matched without backtracking.
//!
//! `%` cuts a pattern into runs of fixed length in characters. The first and last are anchored, and
//! each of the others takes its leftmost place, so the value is read once from left to right.

use super::TEXT_BYTES_MAX;
use super::id::Spelling;

/// Stands for `_` in a run. UTF-8 never uses this byte.
const ANY: u8 = 0xff;

#[derive(Debug)]
pub(super) struct Pattern {
    first: Box<[u8]>,
    middle: Box<[Run]>,
    /// `None` if the pattern has no `%`.
    last: Option<Box<[u8]>>,
}

impl Pattern {
    /// The escape character acts before `%`, `_` and itself, and is ordinary elsewhere.
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let mut runs: Vec<Box<[u8]>> = Vec::new();
        let mut run = Vec::new();
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            let escaped = chars.next_if(|next| Some(c) == escape && ['%', '_', c].contains(next));
            match (escaped, c) {
                (None, '%') => runs.push(std::mem::take(&mut run).into()),
                (None, '_') => run.push(ANY),
                _ => run.extend(escaped.unwrap_or(c).encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        runs.push(run.into());
        let mut runs = runs.into_iter();
        let (first, last) = (runs.next().unwrap_or_default(), runs.next_back());
        Self { first, middle: runs.filter(|run| !run.is_empty()).map(Run::new).collect(), last }
    }

    /// The only string that matches, if the pattern has no wildcard.
    pub fn literal(&self) -> Option<&[u8]> {
        (self.last.is_none() && !self.first.contains(&ANY)).then_some(&self.first)
    }

    pub fn matches(&self, text: &Spelling) -> bool {
        let Some(start) = match_start(&self.first, text) else { return false };
        let Some(last) = &self.last else { return start == text.len() };
        let Some(end) = match_end(last, text).filter(|end| *end >= start) else { return false };
        self.middle.iter().try_fold(start, |start, run| run.find(text, start, end)).is_some()
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

fn next_boundary(text: &Spelling, at: usize, end: usize) -> usize {
    (at..end).find(|at| !is_continuation(text.byte(*at))).unwrap_or(end)
}

/// Where `run` ends, if `text` starts with it.
fn match_start(run: &[u8], text: &Spelling) -> Option<usize> {
    let len = text.len();
    run.iter().try_fold(0, |at, &wanted| match wanted {
        _ if at == len => None,
        ANY => Some(next_boundary(text, at + 1, len)),
        _ => (text.byte(at) == wanted).then_some(at + 1),
    })
}

/// Where `run` starts, if `text` ends with it.
fn match_end(run: &[u8], text: &Spelling) -> Option<usize> {
    run.iter().try_rfold(text.len(), |end, &wanted| match wanted {
        ANY => (0..end).rfind(|at| !is_continuation(text.byte(*at))),
        _ => end.checked_sub(1).filter(|at| text.byte(*at) == wanted),
    })
}

/// What lies between two `%`, with the tables of a shift-and search: bit `i` of the state says
/// that the text read so far ends with the first `i + 1` bytes of the run.
#[derive(Debug)]
struct Run {
    bytes: Box<[u8]>,
    has_any: bool,
    /// The distinct bytes of the run, `ANY` first.
    alphabet: Box<[u8]>,
    /// For each byte of the alphabet, `words` words that mark its places in the run.
    places: Box<[u64]>,
    words: usize,
}

impl Run {
    fn new(bytes: Box<[u8]>) -> Self {
        let words = bytes.len().div_ceil(64);
        let mut alphabet = vec![ANY];
        let mut places = vec![0; words];
        for (place, &byte) in bytes.iter().enumerate() {
            let letter = memchr::memchr(byte, &alphabet).unwrap_or_else(|| {
                alphabet.push(byte);
                places.resize(alphabet.len() * words, 0);
                alphabet.len() - 1
            });
            places[letter * words + place / 64] |= 1 << (place % 64);
        }
        Self {
            has_any: bytes.contains(&ANY),
            bytes,
            alphabet: alphabet.into(),
            places: places.into(),
            words,
        }
    }

    /// Where the leftmost match within `start..end` ends.
    fn find(&self, text: &Spelling, start: usize, end: usize) -> Option<usize> {
        match text.as_slice() {
            Some(text) if !self.has_any => memchr::memmem::find(&text[start..end], &self.bytes)
                .map(|at| start + at + self.bytes.len()),
            _ if self.words == 1 => self.shift_and::<1>(text, start, end),
            _ => self.shift_and::<{ TEXT_BYTES_MAX / 64 }>(text, start, end),
        }
    }

    #[inline(never)]
    fn shift_and<const WORDS_MAX: usize>(
        &self,
        text: &Spelling,
        start: usize,
        end: usize,
    ) -> Option<usize> {
        let state = &mut [0u64; WORDS_MAX][..self.words];
        let any = &self.places[..self.words];
        let last = self.bytes.len() - 1;
        for at in start..end {
            let byte = text.byte(at);
            let letter = self.alphabet.iter().position(|letter| *letter == byte);
            let places = letter.map(|letter| &self.places[letter * self.words..][..self.words]);
            let mut carry = 1;
            for (index, word) in state.iter_mut().enumerate() {
                let advanced = (*word << 1) | carry;
                carry = *word >> 63;
                // `_` is entered on a character's first byte and held through its others.
                let through_any = any[index] & if is_continuation(byte) { *word } else { advanced };
                *word = through_any | (advanced & places.map_or(0, |places| places[index]));
            }
            if (state[last / 64] >> (last % 64)) & 1 == 1 {
                return Some(next_boundary(text, at + 1, end));
            }
        }
        None
    }
}
