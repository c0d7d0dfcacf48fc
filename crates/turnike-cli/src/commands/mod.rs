//! The commands that print something and end.

pub(crate) mod check;
pub(crate) mod explain;
pub(crate) mod key;
pub(crate) mod schema;
pub(crate) mod usage;

use serde::Serialize;

use crate::{
    error::{Context, Result},
    terminal,
};

pub(crate) fn print_json(report: &impl Serialize) -> Result {
    let text = serde_json::to_string_pretty(report).context(|| "cannot write JSON")?;
    terminal::print(&(terminal::safe_json(&text) + "\n"))
}

/// Prints lines that may hold users' text.
fn print_lines(lines: &[String]) -> Result {
    terminal::print(&lines.iter().map(|line| terminal::safe(line) + "\n").collect::<String>())
}

/// Indented lines whose cells line up.
fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    /// A longer cell pushes its own row out, and not all the others.
    const WIDEST: usize = 48;
    let rows = Vec::from_iter(rows);
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).filter(|it| *it <= WIDEST).max()
    };
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(cell, width)| *width > 0 || !cell.is_empty());
        cells
            .fold(String::new(), |line, (cell, width)| format!("{line}  {cell:width$}"))
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}

/// Reads `--attr NAME=VALUE`.
fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
