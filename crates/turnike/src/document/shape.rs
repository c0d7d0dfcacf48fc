//! Checks on a TOML text's tokens before it is parsed. The parser recurses once for each level, and
//! takes some twenty times the text's size in memory, so both are bounded first.

use std::ops::Range;

use toml_parser::{
    Source,
    lexer::{Token, TokenKind},
};

/// The most levels of tables and lists in a header, or in a key with its value.
pub(super) const MAX_DEPTH: usize = 16;

/// A piece ends with the first entry that takes it past this size.
const PIECE_BYTES: usize = 32 << 10;

/// The offset at which `text` gets deeper than [`MAX_DEPTH`]. Dots count as brackets do, which the
/// parser's own limit overlooks.
pub(super) fn too_deep(text: &str) -> Option<usize> {
    // The stack holds each open bracket's closer, and the depth inside it.
    let mut open: Vec<(TokenKind, usize)> = Vec::new();
    let mut depth = 0;
    for token in Source::new(text).lex() {
        let closer = match token.kind() {
            TokenKind::LeftSquareBracket => Some(TokenKind::RightSquareBracket),
            TokenKind::LeftCurlyBracket => Some(TokenKind::RightCurlyBracket),
            _ => None,
        };
        if closer.is_some() || token.kind() == TokenKind::Dot {
            depth += 1;
            open.extend(closer.map(|closer| (closer, depth)));
        } else if open.pop_if(|(closer, _)| *closer == token.kind()).is_some()
            || token.kind() == TokenKind::Comma
            || (token.kind() == TokenKind::Newline && open.is_empty())
        {
            depth = open.last().map_or(0, |(_, inside)| *inside);
        }
        if depth > MAX_DEPTH {
            return Some(token.span().start());
        }
    }
    None
}

/// Some entries of a long list, which are a document by themselves once they are wrapped.
#[derive(Debug, Default)]
pub(super) struct TextPiece {
    pub(super) range: Range<usize>,
    /// The `name = [` to put before it, if it starts inside such a list.
    pub(super) opening: Range<usize>,
    /// Whether it ends inside such a list, and so needs a `]`.
    pub(super) is_unclosed: bool,
    /// How many entries come before it.
    pub(super) first_entry: usize,
}

/// Cuts `text` between the entries of a top-level list: before a `[[name]]`, or after a comma in
/// `name = [..]`. Blank lines and comments between two pieces belong to neither.
pub(super) fn pieces(text: &str) -> Vec<TextPiece> {
    let mut cutter = Cutter::default();
    let mut tokens = Source::new(text).lex().filter(|it| it.kind() != TokenKind::Whitespace);
    let mut line = Vec::new();
    loop {
        // Five tokens are enough to recognise a header, so a longer line is read in parts.
        let is_line_start = line.last().is_none_or(|it: &Token| it.kind() == TokenKind::Newline);
        line.clear();
        while line.len() < 5 && line.last().is_none_or(|it| it.kind() != TokenKind::Newline) {
            let Some(token) = tokens.next() else { break };
            line.push(token);
        }
        if line.is_empty() {
            return cutter.finish();
        }
        if is_line_start && is_entry_header(&line) {
            cutter.header(line[0].span().start());
        }
        line.iter().for_each(|token| cutter.token(token));
    }
}

fn is_entry_header(line: &[Token]) -> bool {
    use TokenKind::{LeftSquareBracket as Left, RightSquareBracket as Right};
    let kinds = || line.iter().map(Token::kind);
    line.len() == 5 && kinds().take(2).all(|it| it == Left) && kinds().skip(3).all(|it| it == Right)
}

#[derive(Default)]
struct Cutter {
    done: Vec<TextPiece>,
    /// The piece being built. Its range is empty until it has a token.
    current: TextPiece,
    entries: usize,
    depth: usize,
    /// The text's opening `name = [`, while that list lasts.
    list: Option<Range<usize>>,
    /// How many tokens have passed, apart from newlines and comments.
    seen: usize,
    last: Option<TokenKind>,
}

impl Cutter {
    fn header(&mut self, offset: usize) {
        self.list = None;
        self.cut_if_full(offset);
        self.entries += 1;
    }

    fn token(&mut self, token: &Token) {
        let (kind, span) = (token.kind(), token.span());
        if matches!(kind, TokenKind::Newline | TokenKind::Comment | TokenKind::Eof) {
            return;
        }
        if self.list.is_some() && self.depth == 1 && kind == TokenKind::LeftCurlyBracket {
            if self.last == Some(TokenKind::Comma) {
                self.cut_if_full(span.start());
            }
            self.entries += 1;
        }
        if self.current.range.is_empty() {
            self.current.range.start = span.start();
        }
        self.current.range.end = span.end();
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => self.depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
        self.seen += 1;
        if (self.seen, self.last, kind)
            == (3, Some(TokenKind::Equals), TokenKind::LeftSquareBracket)
        {
            self.list = Some(self.current.range.clone());
        }
        self.list.take_if(|_| self.depth == 0);
        self.last = Some(kind);
    }

    /// Starts a new piece if the current one is full. The next entry starts at `offset`.
    fn cut_if_full(&mut self, offset: usize) {
        if self.current.range.is_empty() || offset - self.current.range.start < PIECE_BYTES {
            return;
        }
        self.current.is_unclosed = self.list.is_some();
        let opening = self.list.clone().unwrap_or_default();
        let next = TextPiece { opening, first_entry: self.entries, ..TextPiece::default() };
        self.done.push(std::mem::replace(&mut self.current, next));
    }

    fn finish(mut self) -> Vec<TextPiece> {
        self.done.push(self.current);
        self.done
    }
}
