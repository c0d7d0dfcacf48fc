//! A log, plain or compressed, is split here into lines of bounded length.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const MAX_LINE: usize = 64 * 1024;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Lines {
    input: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    /// The last line ended in CR, so an LF that follows belongs to it.
    is_after_return: bool,
    number: u64,
}

pub(super) struct LogLine<'a> {
    pub(super) number: u64,
    /// The text is trimmed, and is cut short if the line is too long.
    pub(super) text: &'a [u8],
    pub(super) is_too_long: bool,
}

impl Lines {
    pub(super) fn new(mut input: impl Read + 'static) -> io::Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let input = Cursor::new(start).chain(input);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let input = BufReader::with_capacity(MAX_LINE, Box::new(text) as Box<dyn Read>);
        Ok(Self { input, line: Vec::new(), is_after_return: false, number: 0 })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<LogLine<'_>>> {
        self.line.clear();
        if self.is_after_return && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        loop {
            let buffered = self.input.fill_buf()?;
            if buffered.is_empty() && self.line.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr2(b'\n', b'\r', buffered);
            self.is_after_return = end.is_some_and(|end| buffered[end] == b'\r');
            let length = end.unwrap_or(buffered.len());
            // Keeping one byte over the limit shows that the line is too long.
            let room = MAX_LINE + 1 - self.line.len();
            self.line.extend_from_slice(&buffered[..length.min(room)]);
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() || length == 0 {
                break;
            }
        }
        self.number += 1;
        let is_too_long = self.line.len() > MAX_LINE;
        // A BOM can start any line, because concatenated files keep theirs.
        let text = self.line.strip_prefix(BOM).unwrap_or(&self.line).trim_ascii();
        Ok(Some(LogLine { number: self.number, text, is_too_long }))
    }
}
