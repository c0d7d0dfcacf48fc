//! A file's bytes, within a limit, and its text.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use memchr::memchr_iter;

use crate::error::{ConfigError, Location, Problem, SettingPath};

/// The contents of the file at `path`. Past `max_bytes`, the error names the limit, and no more
/// than that is ever read.
pub fn read_bytes(path: impl AsRef<Path>, max_bytes: usize) -> Result<Vec<u8>, ConfigError> {
    let (path, most) = (path.as_ref(), (max_bytes as u64).saturating_add(1));
    let read = || -> io::Result<_> {
        let length = fs::metadata(path)?.len();
        if length >= most {
            return Ok(None);
        }
        // A pipe or a device reports no length, so the read itself is bounded too.
        let mut bytes = Vec::with_capacity(length as usize);
        File::open(path)?.take(most).read_to_end(&mut bytes)?;
        Ok(Some(bytes).filter(|bytes| bytes.len() <= max_bytes))
    };
    let bytes = read().map_err(|error| about(path, format_args!("cannot be read: {error}")))?;
    Ok(bytes.ok_or_else(|| about(path, over_the_limit(max_bytes)))?)
}

pub(crate) fn over_the_limit(max_bytes: usize) -> String {
    format!("is over the limit of {} MiB", max_bytes as f64 / f64::from(1 << 20))
}

/// A problem with the file as a whole.
pub(crate) fn about(path: &Path, what: impl fmt::Display) -> Problem {
    Problem::new(SettingPath::default(), format!("{} {what}", path.display()))
}

pub(crate) struct Text {
    pub(crate) path: PathBuf,
    name: Arc<str>,
    pub(crate) content: String,
    /// How many lines end before each block. It is computed on first use.
    lines_before: OnceLock<Vec<usize>>,
}

impl Text {
    /// Decodes a file's bytes as UTF-8, which TOML requires, and drops a byte order mark.
    pub(crate) fn decode(path: &Path, bytes: Vec<u8>) -> Result<Self, Problem> {
        let problem = |what: &str| about(path, what).with_help("save it as UTF-8".to_owned());
        if bytes.contains(&0) {
            return Err(problem("holds zero bytes, as UTF-16 text and binary files do"));
        }
        let mut content = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|byte| *byte == b'\n').count();
            problem(&format!("is not UTF-8 text, from line {line} on"))
        })?;
        content.drain(..content.len() - content.trim_start_matches('\u{feff}').len());
        let name = path.to_string_lossy().into();
        Ok(Self { path: path.to_owned(), name, content, lines_before: OnceLock::new() })
    }

    pub(crate) fn line_at(&self, offset: usize) -> usize {
        // An index of every line would be eight times the size of a file of empty ones.
        const BLOCK: usize = 1024;
        let (bytes, count) = (self.content.as_bytes(), |bytes| memchr_iter(b'\n', bytes).count());
        let lines_before = self.lines_before.get_or_init(|| {
            let sums = bytes.chunks(BLOCK).scan(0, |sum, block| {
                *sum += count(block);
                Some(*sum)
            });
            [0].into_iter().chain(sums).collect()
        });
        let offset = offset.min(bytes.len());
        1 + lines_before[offset / BLOCK] + count(&bytes[offset / BLOCK * BLOCK..offset])
    }

    /// The location of `offset`. `quote` makes its excerpt from the line and the number of
    /// characters before `offset`.
    pub(crate) fn location(
        &self,
        offset: usize,
        quote: impl FnOnce(&str, usize) -> Option<(String, usize)>,
    ) -> Box<Location> {
        let (text, line) = (&self.content, self.line_at(offset));
        let offset = text.floor_char_boundary(offset);
        let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
        let before = text[start..offset].chars().count();
        let excerpt = quote(text[start..].lines().next().unwrap_or_default(), before);
        Box::new(Location { file: Arc::clone(&self.name), line, column: before + 1, excerpt })
    }
}
