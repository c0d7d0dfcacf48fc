//! A TOML file, and pointing at places in it.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use super::{
    de, excerpt,
    tree::{Node, Value},
};
use crate::error::{At, ConfigError, Location, MAX_SHOWN, Problem, Step, printable};

/// The size of the largest config file: 1 MiB.
pub const MAX_BYTES: usize = 1 << 20;

/// Any TOML file, read into serde types with errors that show the line and the likely fix and never
/// a secret. Clones are cheap.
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
    path: PathBuf,
    name: Arc<str>,
    text: String,
    line_starts: Vec<usize>,
    root: Node,
}

impl Document {
    /// Reads the file at `path`, of at most [`MAX_BYTES`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::read_up_to(path, MAX_BYTES)
    }

    /// Reads the file at `path`, of at most `max_bytes`.
    pub fn read_up_to(path: impl AsRef<Path>, max_bytes: usize) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let bytes = read_bytes(path, max_bytes)
            .map_err(|error| about(path, format_args!("cannot be read: {error}")))?;
        Self::from_bytes(path, &bytes, max_bytes)
    }

    /// Reads `text`, of at most [`MAX_BYTES`], as if it were the file at the path `name`.
    pub fn parse(name: impl AsRef<Path>, text: &str) -> Result<Self, ConfigError> {
        Self::from_bytes(name.as_ref(), text.as_bytes(), MAX_BYTES)
    }

    fn from_bytes(path: &Path, bytes: &[u8], max_bytes: usize) -> Result<Self, ConfigError> {
        if bytes.len() > max_bytes {
            let mib = max_bytes as f64 / f64::from(1 << 20);
            return Err(about(path, format_args!("is over the limit of {mib} MiB")).into());
        }
        let text = decode(path, bytes)?;
        let (table, errors) = DeTable::parse_recoverable(text);
        let line_starts = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let document = Self(Arc::new(Parsed {
            path: path.to_owned(),
            name: path.to_string_lossy().into(),
            text: text.to_owned(),
            line_starts: [0].into_iter().chain(line_starts).collect(),
            root: Node::root(table.into_inner()),
        }));
        if errors.is_empty() { Ok(document) } else { Err(document.syntax_error(&errors)) }
    }

    /// The path that it was read from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The directory that paths in the file are relative to.
    pub fn directory(&self) -> &Path {
        self.0.path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// The whole file as a `T`.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        self.fill(&self.0.root, &At::default())
    }

    /// One top-level table, such as `serve`, as a `T`; `None` if the file has none.
    pub fn section<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConfigError> {
        self.0.root.get(name).map(|node| self.fill(node, &At::section(name))).transpose()
    }

    fn fill<T: DeserializeOwned>(&self, node: &Node, at: &At) -> Result<T, ConfigError> {
        let mut problems = Vec::new();
        let value = de::read(node, at, &mut problems).filter(|_| problems.is_empty());
        value.ok_or_else(|| self.error(problems))
    }

    /// The line of a key such as `["routes", "GET /health"]`, from 1. In a list, a number such as
    /// `"0"` picks an item.
    pub fn line_of(&self, keys: &[&str]) -> Option<usize> {
        let (node, taken) = self.0.root.follow(&self.at(keys).0);
        (taken == keys.len()).then(|| self.line_at(node.offset))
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

    fn at(&self, keys: &[&str]) -> At {
        keys.iter().fold(At::default(), |at, key| {
            match (&self.0.root.follow(&at.0).0.value, key.parse()) {
                (Value::Table(table), _) if table.contains_key(*key) => at.key(key),
                (_, Ok(index)) => at.index(index),
                _ => at.key(key),
            }
        })
    }

    #[cfg(feature = "watch")]
    pub(super) fn has_same_text(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }

    pub(super) fn root(&self) -> &Node {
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

    pub(super) fn error(&self, mut problems: Vec<Problem>) -> ConfigError {
        problems.sort_by_cached_key(|problem| self.0.root.follow(&problem.at.0).0.offset);
        // Finding a column takes as long as the line, which may be the whole file.
        problems.truncate(10 * MAX_SHOWN);
        for problem in &mut problems {
            let (node, taken) = self.0.root.follow(&problem.at.0);
            let is_secret = excerpt::withhold(problem, node);
            problem.message = problem.shown_message();
            problem.help = problem.help.as_deref().map(printable);
            problem.location = Some(self.location(node.offset, |line, before| {
                excerpt::of(line, before, is_secret).filter(|_| taken > 0)
            }));
        }
        ConfigError { problems }
    }

    /// One problem for each line at fault: the rest on that line follow from the first.
    fn syntax_error(&self, errors: &[toml::de::Error]) -> ConfigError {
        let text = &self.0.text;
        let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        let mut errors: Vec<_> =
            errors.iter().map(|it| (text.floor_char_boundary(start(it)), it.message())).collect();
        errors.sort_by_key(|(offset, _)| self.line_at(*offset));
        errors.dedup_by_key(|(offset, _)| self.line_at(*offset));
        // After a string or a bracket that is left open, the parser faults sound lines too.
        let derails = |message: &str| {
            ["`\"`", "`'`", "`,`", "`]`", "`}`"].iter().any(|it| message.contains(it))
        };
        if let Some(last) = errors.iter().position(|(_, message)| derails(message)) {
            errors.truncate(last + 1);
        }
        let problems = errors.into_iter().take(MAX_SHOWN + 1).map(|(offset, message)| {
            let is_secret = !excerpt::is_among_rules(&text[..offset]);
            let mut help = None;
            let location = self.location(offset, |line, before| {
                help = excerpt::syntax_help(line);
                excerpt::of(line, before, is_secret)
            });
            let problem = Problem::new(At::default(), format!("invalid TOML: {message}"));
            Problem { location: Some(location), ..problem.with_help(help) }
        });
        ConfigError { problems: problems.collect() }
    }

    fn line_at(&self, offset: usize) -> usize {
        self.0.line_starts.partition_point(|start| *start <= offset)
    }

    fn location(
        &self,
        offset: usize,
        quote: impl FnOnce(&str, usize) -> Option<(String, usize)>,
    ) -> Box<Location> {
        let Parsed { name, text, line_starts, .. } = &*self.0;
        let line = self.line_at(offset);
        let start = line_starts[line - 1];
        let before = text[start..text.floor_char_boundary(offset)].chars().count();
        let excerpt = quote(text[start..].lines().next().unwrap_or_default(), before);
        Box::new(Location { file: Arc::clone(name), line, column: before + 1, excerpt })
    }
}

/// Shows no text, which may hold secrets.
impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("path", &self.0.path).finish_non_exhaustive()
    }
}

/// A problem with the file as a whole.
pub(super) fn about(path: &Path, what: impl fmt::Display) -> Problem {
    Problem::new(At::default(), format!("{} {what}", path.display()))
}

/// Stops one byte past `max_bytes`.
fn read_bytes(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let most = (max_bytes as u64).saturating_add(1);
    let mut bytes = Vec::with_capacity(fs::metadata(path)?.len().min(most) as usize);
    File::open(path)?.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// TOML is UTF-8 by definition.
fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    let problem = |what: &str| about(path, what).with_help("save it as UTF-8".to_owned());
    if bytes.contains(&0) {
        return Err(problem("holds zero bytes, as UTF-16 text and binary files do"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        problem(&format!("is not UTF-8 text, from line {line} on"))
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}
