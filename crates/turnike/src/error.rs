//! What is wrong with a configuration, all of it at once.

use std::{
    fmt::{self, Write},
    sync::Arc,
};

/// The most problems that an error prints.
pub(crate) const MAX_SHOWN: usize = 20;

/// The most characters of a message that are printed, since it may quote a value of any length.
const MAX_MESSAGE: usize = 400;

/// Everything that is wrong with a configuration.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    pub(crate) problems: Vec<Problem>,
}

/// One mistake in a configuration.
#[derive(Clone, PartialEq, Eq)]
pub struct Problem {
    pub(crate) at: SettingPath,
    pub(crate) message: String,
    /// Whether the message is fixed text, in which a URL is an example and no secret.
    pub(crate) is_fixed_text: bool,
    pub(crate) help: Option<String>,
    pub(crate) location: Option<Box<Location>>,
}

/// Where in a file a mistake is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file's name, as it was given.
    pub file: Arc<str>,
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// What may be shown of the line, and how many of its characters precede the mistake.
    pub(crate) excerpt: Option<(String, usize)>,
}

/// The path to a setting, by the names that the file uses: `policies.search[1].queue`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SettingPath(pub(crate) Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl ConfigError {
    /// The mistakes, at least one.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// The mistakes of both, to report them together.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.problems.extend(other.problems);
        self
    }
}

impl Problem {
    pub(crate) fn new(at: SettingPath, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), is_fixed_text: false, help: None, location: None }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn of_fixed_text(at: SettingPath, message: &'static str) -> Self {
        Self { is_fixed_text: true, ..Self::new(at, message) }
    }

    pub(crate) fn shown_message(&self) -> String {
        if self.is_fixed_text { self.message.clone() } else { printable(&self.message) }
    }

    pub(crate) fn with_help(self, help: impl Into<Option<String>>) -> Self {
        Self { help: help.into(), ..self }
    }

    /// The setting at fault, such as `policies.search[1].queue`.
    pub fn setting(&self) -> String {
        printable(&self.at.to_string())
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The likely fix.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The mistake's location, if the setting is in a file.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_deref()
    }
}

impl SettingPath {
    pub(crate) fn section(name: &str) -> Self {
        Self::default().key(name)
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        Self([&self.0[..], &[Step::Key(key.to_owned())]].concat())
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        Self([&self.0[..], &[Step::Index(index)]].concat())
    }
}

/// Suggests the candidate that `given` is most likely a slip for.
pub(crate) fn did_you_mean<'a>(
    given: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // Comparing is quadratic in length, and a file may hold thousands of names and of mistakes.
    let start = |name: &str| name[..name.floor_char_boundary(64)].to_lowercase();
    let given = start(given);
    let likeness = |candidate: &str| strsim::jaro_winkler(&given, &start(candidate));
    let scored = candidates.into_iter().take(200).map(|candidate| (likeness(candidate), candidate));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.8).then(|| format!("did you mean {best:?}?"))
}

/// Whether a terminal would act on the character, or show nothing for it.
pub(crate) fn is_unprintable(c: char) -> bool {
    !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1
}

/// `text` at a bounded length, without a URL's credentials or anything that a terminal acts on.
pub(crate) fn printable(text: &str) -> String {
    let around_credentials =
        text.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1)));
    let text = around_credentials
        .map_or_else(|| text.to_owned(), |(scheme, host)| format!("{scheme}://…@{host}"));
    let mut shown = String::new();
    for (position, c) in text.chars().enumerate() {
        match c {
            _ if position == MAX_MESSAGE => return shown + "…",
            _ if is_unprintable(c) => shown.extend(c.escape_debug()),
            _ => shown.push(c),
        }
    }
    shown
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

impl fmt::Display for SettingPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |key: &str| {
            !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        for (position, step) in self.0.iter().enumerate() {
            let dot = if position == 0 { "" } else { "." };
            match step {
                Step::Key(key) if is_bare(key) => write!(f, "{dot}{key}")?,
                Step::Key(key) => write!(f, "{dot}{key:?}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", printable(&self.file), self.line, self.column)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        if !self.at.0.is_empty() {
            write!(f, "{}: ", self.setting())?;
        }
        f.write_str(&self.shown_message())?;
        if let Some(Location { line, excerpt: Some((text, before)), .. }) = self.location() {
            let width = line.to_string().len();
            write!(f, "\n  {line} | {text}\n  {:width$} | {:before$}^", "", "")?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {}", printable(help)))
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, problem) in self.problems.iter().take(MAX_SHOWN).enumerate() {
            if position > 0 {
                f.write_char('\n')?;
            }
            write!(f, "{problem}")?;
        }
        match self.problems.len().saturating_sub(MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\nand at least {more} more"),
        }
    }
}

/// Prints the same as `Display`, since `main` and `unwrap` show errors with `Debug`.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Prints the same as `Display`, which hides what must not be shown.
impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}
