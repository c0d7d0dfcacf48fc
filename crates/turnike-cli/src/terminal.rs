//! Writing to a terminal or a pipe.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use crate::error::{Context, Result};

/// Spells out the characters that would move the cursor, start an escape sequence or reorder the
/// line, so that users' text stays text.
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

/// JSON in which those characters are escapes, so that it is safe to show and parses the same. A
/// serialiser has escaped the ASCII controls, and the others can only be inside strings.
pub(crate) fn safe_json(json: &str) -> String {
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

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context(|| "cannot write to standard output"),
    }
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
