//! Output for a terminal or a pipe is escaped and written here.

use std::{
    borrow::Cow,
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;

use crate::error::{Error, Result, ResultExt};

/// Escapes the characters that would move the cursor, start an escape sequence or reorder the line,
/// so that user text cannot control the terminal.
pub(crate) fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Escapes the same characters in JSON without changing its meaning. The serialiser has escaped the
/// ASCII controls, and the others can occur only inside strings.
fn safe_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && is_unsafe(c) {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

fn is_unsafe(c: char) -> bool {
    let is_bidi = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_bidi || matches!(c, '\u{2028}' | '\u{2029}')
}

/// Writes to standard output. A reader that closes the pipe early, as `head` does, is no error.
pub(crate) fn print(text: &str) -> Result {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context(|| "cannot write to standard output"),
    }
}

pub(crate) fn print_json(report: &impl Serialize) -> Result {
    let text = serde_json::to_string_pretty(report).context(|| "cannot write JSON")?;
    print(&(safe_json(&text) + "\n"))
}

/// Prints lines that may hold user text, which is escaped.
pub(crate) fn print_lines(lines: &[String]) -> Result {
    print(&lines.iter().map(|line| safe(line) + "\n").collect::<String>())
}

/// Formats rows as indented lines with aligned columns.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    /// A longer cell shifts only its own row, instead of widening the column.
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

/// Prints a command's error, and returns the exit status.
pub(crate) fn report(error: &Error) -> ExitCode {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().map(safe).collect();
    // If standard error is closed, the exit status still shows the failure.
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::safe;

    #[test]
    fn escapes_are_spelled_out_and_other_text_is_kept() {
        assert_eq!(safe("a\x1b[2Jb\r\n\u{9b}\u{202e}"), r"a\u{1b}[2Jb\r\n\u{9b}\u{202e}");
        assert_eq!(safe("/çay/東京 \"x\""), "/çay/東京 \"x\"");
    }
}
