//! Unreadable lines are reported with only as much of their text as is safe to show.

use std::fmt;

use serde::Serialize;

use super::lines::LogLine;
use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum LineError {
    #[error("longer than 64 KiB")]
    TooLong,
    #[error("not in a known format")]
    Format,
    #[error("JSON that is broken or cut short")]
    Json,
    #[error("JSON that is not an access entry of Caddy or Traefik")]
    OtherJson,
    #[error("no client address")]
    Client,
    #[error("no time with a zone, from 1970 to 2099")]
    Time,
    #[error("no method and path")]
    Request,
    #[error("no status")]
    Status,
}

#[derive(Clone, Debug, Serialize)]
pub(in crate::replay) struct Skipped {
    log: String,
    line: u64,
    reason: String,
    start: String,
}

impl Skipped {
    pub(super) fn new(log: &str, line: &LogLine<'_>, reason: LineError) -> Self {
        let start = harmless_start(&String::from_utf8_lossy(line.text));
        Self { log: log.to_owned(), line: line.number, reason: reason.to_string(), start }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}: {}: {}", self.log, self.line, self.reason, self.start)
    }
}

/// An unreadable line may hold anything, and may start in the middle of a secret. Only short plain
/// words and short numbers are shown, up to the first sign of a query, a header or a password.
fn harmless_start(line: &str) -> String {
    const SHOWN: usize = 72;
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut rest = &line[..line.floor_char_boundary(SHOWN)];
    let mut is_whole = rest.len() == line.len();
    let mut shown = String::new();
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(first.len_utf8());
        let (piece, after) = rest.split_at(length);
        let is_number = piece.len() <= 4 && piece.bytes().all(|byte| byte.is_ascii_digit());
        let is_plain = piece.len() <= 10 && piece.chars().skip(1).all(char::is_lowercase);
        let is_plain = is_plain && first.is_alphabetic() || is_capitals(piece);
        let is_in_time = shown.ends_with(|c: char| c.is_ascii_digit())
            && after.starts_with(|c: char| c.is_ascii_digit());
        let ends_a_value = is_word(first) && after.starts_with(['&', '@']);
        if "?#;=&@%".contains(first) || (first == ':' && !is_in_time) || ends_a_value {
            is_whole = false;
            break;
        }
        shown += if !is_word(first) || is_number || is_plain { piece } else { "***" };
        rest = after;
    }
    terminal::safe(&shown).into_owned() + if is_whole { "" } else { "..." }
}

/// Returns whether a word is short and in capitals, like `GET` and `HTTP`.
fn is_capitals(word: &str) -> bool {
    word.len() <= 4 && word.bytes().all(|byte| byte.is_ascii_uppercase())
}
