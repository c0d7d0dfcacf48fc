//! A parsed TOML file, and errors that point at places in it.

pub(crate) mod de;
mod excerpt;
mod shape;
pub(crate) mod text;
pub(crate) mod tree;

use std::{borrow::Cow, fmt, path::Path, sync::Arc};

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use self::{
    shape::{MAX_DEPTH, TextPiece},
    text::{Text, about, over_the_limit, read_bytes},
    tree::{Node, Value},
};
use crate::error::{ConfigError, MAX_SHOWN, Problem, SettingPath, Step, printable};

/// The size of the largest config file: 1 MiB.
pub const MAX_BYTES: usize = 1 << 20;

/// Any TOML file, read into serde types with errors that show the line and the likely fix and never
/// a secret. Tables and lists may be nested 16 deep. Clones are cheap.
///
/// Unknown keys are errors, except beside `#[serde(flatten)]`. One item serves as a list of one.
/// In the text of a type's own error, what follows the last `"; "` is shown as the fix.
///
/// ```
/// use turnike::file::Document;
///
/// #[derive(Debug, serde::Deserialize)]
/// struct Serve { workers: Option<u16> }
///
/// let document = Document::parse("turnike.toml", "[serve]\nwrokers = 2")?;
/// let error = document.section::<Serve>("serve").unwrap_err();
/// assert_eq!(error.problems()[0].help(), Some(r#"did you mean "workers"?"#));
/// assert_eq!(document.line_of(&["serve", "wrokers"]), Some(2));
/// # Ok::<(), turnike::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Document(Arc<Parsed>);

struct Parsed {
    text: Arc<Text>,
    root: Node,
    /// For a piece of a file, how many entries of its list come before it.
    first_entry: usize,
}

impl Document {
    /// Reads the file at `path`, of at most [`MAX_BYTES`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::read_up_to(path, MAX_BYTES)
    }

    /// Reads the file at `path`, of at most `max_bytes`.
    pub fn read_up_to(path: impl AsRef<Path>, max_bytes: usize) -> Result<Self, ConfigError> {
        Self::from_bytes(&path, read_bytes(&path, max_bytes)?)
    }

    /// Reads `text`, of at most [`MAX_BYTES`], as if it were the file at the path `name`.
    pub fn parse(name: impl AsRef<Path>, text: &str) -> Result<Self, ConfigError> {
        if text.len() > MAX_BYTES {
            return Err(about(name.as_ref(), over_the_limit(MAX_BYTES)).into());
        }
        Self::from_bytes(name, text.into())
    }

    /// Reads what [`read_bytes`] gave for the file at `path`.
    pub fn from_bytes(path: impl AsRef<Path>, bytes: Vec<u8>) -> Result<Self, ConfigError> {
        let text = Text::decode(path.as_ref(), bytes)?;
        let whole = TextPiece { range: 0..text.content.len(), ..TextPiece::default() };
        Self::of(&Arc::new(text), &whole)
    }

    /// Reads a file that is one long list of tables, a few entries at a time, which takes far less
    /// memory than reading it whole. Each piece is such a file too, and its errors point into the
    /// whole one. An entry may have up to [`MAX_BYTES`].
    pub fn pieces(
        path: &Path,
        bytes: Vec<u8>,
    ) -> Result<impl Iterator<Item = Result<Self, ConfigError>> + use<>, ConfigError> {
        let text = Arc::new(Text::decode(path, bytes)?);
        Ok(shape::pieces(&text.content).into_iter().map(move |piece| {
            if piece.range.len() + piece.opening.len() > MAX_BYTES {
                let message = format!("an entry from here on {}", over_the_limit(MAX_BYTES));
                return Err(problem_at(&text, piece.range.start, message).into());
            }
            Self::of(&text, &piece)
        }))
    }

    fn of(text: &Arc<Text>, piece: &TextPiece) -> Result<Self, ConfigError> {
        let TextPiece { range, opening, is_unclosed, first_entry } = piece;
        let mut source = Cow::Borrowed(&text.content[range.clone()]);
        if !opening.is_empty() || *is_unclosed {
            let closing = if *is_unclosed { "]" } else { "" };
            source = [&text.content[opening.clone()], &source, closing].concat().into();
        }
        let place = |offset: usize| match offset.checked_sub(opening.len()) {
            Some(inside) => range.end.min(range.start + inside),
            None => opening.start + offset,
        };
        if let Some(offset) = shape::too_deep(&source) {
            let message = format!("this is nested past the limit of {MAX_DEPTH} levels");
            return Err(problem_at(text, place(offset), message).into());
        }
        let (table, errors) = DeTable::parse_recoverable(&source);
        if !errors.is_empty() {
            let start = |error: &toml::de::Error| place(error.span().map_or(0, |span| span.start));
            return Err(syntax_error(text, errors.iter().map(|it| (start(it), it.message()))));
        }
        let root = Node::root(table.into_inner(), &place);
        Ok(Self(Arc::new(Parsed { text: Arc::clone(text), root, first_entry: *first_entry })))
    }

    /// The path that it was read from.
    pub fn path(&self) -> &Path {
        &self.0.text.path
    }

    /// The directory that paths in the file are relative to.
    pub fn directory(&self) -> &Path {
        self.path().parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// The whole file as a `T`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        self.fill(&self.0.root, &SettingPath::default())
    }

    /// One top-level table, such as `serve`, as a `T`; `None` if the file has none.
    pub fn section<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        self.0.root.get(name).map(|node| self.fill(node, &SettingPath::section(name))).transpose()
    }

    fn fill<T: DeserializeOwned>(&self, node: &Node, at: &SettingPath) -> Result<T, ConfigError> {
        let mut problems = Vec::new();
        let value = de::read(node, at, &mut problems).filter(|_| problems.is_empty());
        value.ok_or_else(|| self.error(problems))
    }

    /// The line of a key such as `["routes", "GET /health"]`, from 1. In a list, a number such as
    /// `"0"` picks an item.
    pub fn line_of(&self, keys: &[&str]) -> Option<usize> {
        let (node, taken) = self.0.root.follow(&self.at(keys).0);
        (taken == keys.len()).then(|| self.0.text.line_at(node.offset))
    }

    /// An error that points at a key, given as for [`line_of`](Self::line_of), or at the nearest
    /// table around it that the file has.
    pub fn error_at(
        &self,
        keys: &[&str],
        message: impl Into<String>,
        help: Option<&str>,
    ) -> ConfigError {
        self.error(vec![Problem::new(self.at(keys), message).with_help(help.map(str::to_owned))])
    }

    fn at(&self, keys: &[&str]) -> SettingPath {
        keys.iter().fold(SettingPath::default(), |at, key| {
            match (&self.0.root.follow(&at.0).0.value, key.parse()) {
                (Value::Table(table), _) if table.contains_key(*key) => at.key(key),
                (_, Ok(index)) => at.index(index),
                _ => at.key(key),
            }
        })
    }

    #[cfg(feature = "watch")]
    pub(crate) fn has_same_text(&self, other: &Self) -> bool {
        self.0.text.content == other.0.text.content
    }

    pub(crate) fn root(&self) -> &Node {
        &self.0.root
    }

    /// Gives each mistake its place in this file, unless it is in rules that the program added.
    #[must_use]
    pub(crate) fn locate(&self, error: ConfigError) -> ConfigError {
        let is_in_file = |problem: &Problem| {
            let steps = &problem.at.0;
            let taken = self.0.root.follow(steps).1;
            steps.get(taken).is_none_or(|step| taken >= 2 && matches!(step, Step::Key(_)))
        };
        let (ours, problems) = error.problems.into_iter().partition(is_in_file);
        self.error(ours).and(ConfigError { problems })
    }

    pub(crate) fn error(&self, mut problems: Vec<Problem>) -> ConfigError {
        problems.sort_by_cached_key(|problem| self.0.root.follow(&problem.at.0).0.offset);
        // Finding a column takes as long as the line, which may be the whole file.
        problems.truncate(10 * MAX_SHOWN);
        for problem in &mut problems {
            let (node, taken) = self.0.root.follow(&problem.at.0);
            let is_secret = excerpt::withhold(problem, node);
            problem.message = problem.shown_message();
            problem.help = problem.help.as_deref().map(printable);
            problem.location = Some(self.0.text.location(node.offset, |line, before| {
                excerpt::of(line, before, is_secret).filter(|_| taken > 0)
            }));
            self.number_in_whole_file(&mut problem.at);
        }
        ConfigError { problems }
    }

    /// Renumbers an entry from its place in a piece to its place in the whole file. A piece counts
    /// from 0, and gives an only entry no number.
    fn number_in_whole_file(&self, SettingPath(steps): &mut SettingPath) {
        match (self.0.first_entry, steps.get_mut(1)) {
            (0, _) | (_, None) => {}
            (first, Some(Step::Index(index))) => *index += first,
            (first, Some(Step::Key(_))) => steps.insert(1, Step::Index(first)),
        }
    }
}

/// Shows no text, which may hold secrets.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("path", &self.path()).finish_non_exhaustive()
    }
}

/// Reports one problem for each line at fault, since further errors on a line follow from the
/// first.
fn syntax_error<'a>(text: &Text, errors: impl Iterator<Item = (usize, &'a str)>) -> ConfigError {
    let mut errors = Vec::from_iter(errors);
    errors.sort_by_cached_key(|(offset, _)| text.line_at(*offset));
    errors.dedup_by_key(|(offset, _)| text.line_at(*offset));
    // After a string or a bracket that is left open, the parser reports errors on valid lines too.
    let derails =
        |message: &str| ["`\"`", "`'`", "`,`", "`]`", "`}`"].iter().any(|it| message.contains(it));
    if let Some(last) = errors.iter().position(|(_, message)| derails(message)) {
        errors.truncate(last + 1);
    }
    let problems = errors.into_iter().take(MAX_SHOWN + 1);
    let problems =
        problems.map(|(offset, what)| problem_at(text, offset, format!("invalid TOML: {what}")));
    ConfigError { problems: problems.collect() }
}

/// A problem in text that could not be parsed, so that no key leads to it.
fn problem_at(text: &Text, offset: usize, message: String) -> Problem {
    let offset = text.content.floor_char_boundary(offset);
    let is_secret = !excerpt::is_among_rules(&text.content[..offset]);
    let mut help = None;
    let location = text.location(offset, |line, before| {
        help = excerpt::syntax_help(line);
        excerpt::of(line, before, is_secret)
    });
    Problem {
        location: Some(location),
        ..Problem::new(SettingPath::default(), message).with_help(help)
    }
}
