//! Access logs are read here. The format is detected for each line, so a file may mix formats.

mod common;
mod json;
mod lines;
mod request;
mod skipped;

use std::{collections::BTreeSet, fs::File, io, path::Path};

use indicatif::ProgressBar;
use serde::Serialize;

use self::{lines::Lines, skipped::LineError};
pub(super) use self::{
    request::{Format, LoggedRequest, Nanos, Reader, SECOND},
    skipped::Skipped,
};
use crate::{
    error::{Error, Result, ResultExt},
    terminal,
};

/// The report shows this many unreadable lines.
pub(super) const SHOWN_LINES: usize = 5;

#[derive(Debug, Default, Serialize)]
pub(super) struct Summary {
    pub(super) name: String,
    pub(super) formats: BTreeSet<Format>,
    pub(super) requests: u64,
    pub(super) skipped_lines: u64,
    #[serde(skip)]
    pub(super) first_skipped: Vec<Skipped>,
}

/// A log is one file, or standard input.
pub(super) struct Log {
    lines: Lines,
    pub(super) summary: Summary,
}

impl Log {
    /// Opens `path`, or standard input for `-`. `progress` counts the bytes that are read.
    pub(super) fn open(path: &Path, progress: &ProgressBar) -> Result<Self> {
        let (name, lines) = if path == "-" {
            ("standard input".into(), Lines::new(progress.wrap_read(io::stdin())))
        } else {
            let lines = File::open(path).and_then(|file| Lines::new(progress.wrap_read(file)));
            (terminal::safe(&path.to_string_lossy()).into_owned(), lines)
        };
        let lines = lines.context(|| format!("cannot read {name}"))?;
        Ok(Self { lines, summary: Summary { name, ..Summary::default() } })
    }

    /// Returns the next request, in the order of the file.
    pub(super) fn next(&mut self, reader: &mut Reader) -> Result<Option<LoggedRequest>> {
        let Self { lines, summary } = self;
        while let Some(line) = lines.next().context(|| format!("cannot read {}", summary.name))? {
            let result = match line.text {
                _ if line.is_too_long => Err(LineError::TooLong),
                [] => continue,
                [b'{', ..] => json::parse(line.text, reader),
                _ => common::parse(line.text, reader).map(|request| (Format::Common, request)),
            };
            match result {
                Ok((format, request)) => {
                    summary.formats.insert(format);
                    summary.requests += 1;
                    return Ok(Some(request));
                }
                Err(reason) => {
                    summary.skipped_lines += 1;
                    if summary.first_skipped.len() < SHOWN_LINES {
                        summary.first_skipped.push(Skipped::new(&summary.name, &line, reason));
                    }
                }
            }
        }
        // An empty file is no error, because log rotation leaves such files behind.
        if summary.requests == 0 && summary.skipped_lines > 0 {
            return Err(nothing_readable(&summary.name, &summary.first_skipped));
        }
        Ok(None)
    }
}

pub(super) fn nothing_readable(name: &str, skipped: &[Skipped]) -> Error {
    let lines: String = skipped.iter().map(|line| format!("\n  {line}")).collect();
    Error::Failed(format!(
        "no readable line in {name}; the formats are the common and combined logs of nginx and \
         Apache and the JSON logs of Caddy and Traefik, plain or in gzip{lines}"
    ))
}
