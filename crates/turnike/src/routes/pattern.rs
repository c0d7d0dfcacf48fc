//! Parsing a route's pattern: `GET /orders/{id}/{*rest}`.

use http::Method;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::{
    folding::{Pieces, Quirks},
    mistakes::{self, Mistake, mistake},
    variants::{self, PathVariant},
};
use crate::error::{Problem, SettingPath, did_you_mean};

/// The byte that stands for `{name}` in a pattern's forms. It never occurs in UTF-8.
pub(super) const PARAM: u8 = 0xFE;
/// The byte that stands for `{*name}`. It never occurs in UTF-8 either.
pub(super) const REST: u8 = 0xFD;

const MAX_BYTES: usize = 2048;
/// The route tree is as deep as its longest pattern, and is searched recursively.
const MAX_SEGMENTS: usize = 64;

/// The methods that a route may name. The list is closed, so that a misspelt method is an error and
/// not a rule that never matches.
pub(super) const METHODS: [&str; 23] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "MKCALENDAR",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
    "LINK",
    "UNLINK",
];

#[derive(Debug)]
pub(crate) struct Pattern {
    /// The method, or `None` for every method.
    pub(crate) method: Option<Method>,
    pub(crate) path: String,
    /// The parameters' names, in order.
    pub(crate) params: Vec<String>,
}

/// A segment of a pattern.
struct PatternSegment<'a> {
    /// The text before the parameter, or the whole segment if it has none.
    before: &'a str,
    /// What is between the braces.
    param: Option<&'a str>,
    after: &'a str,
}

impl Pattern {
    pub(crate) fn parse(text: &str, at: impl Fn() -> SettingPath) -> Result<Self, Problem> {
        Self::read(text).map_err(|(message, help)| Problem::new(at(), message).with_help(help))
    }

    fn read(text: &str) -> Result<Self, Mistake> {
        let too_long = |most, unit| {
            mistake(format!("a route has at most {most} {unit}"), "end it with {*rest}")
        };
        if text.len() > MAX_BYTES {
            return Err(too_long(MAX_BYTES, "bytes"));
        }
        let (method, path) = match *text.split_whitespace().collect::<Vec<_>>() {
            [path] | ["*", path] => (None, path),
            [method, path] if !method.starts_with('/') => (Some(read_method(method)?), path),
            _ => {
                return Err(mistake(
                    "a route is a path, with or without one method before it",
                    r#"write "GET /orders/{id}", and a space in a path as %20"#,
                ));
            }
        };
        mistakes::check(path, |path| match &method {
            Some(method) => format!(r#"write "{method} {path}""#),
            None => format!(r#"write "{path}""#),
        })?;
        let segments: Vec<_> = path.split('/').skip(1).collect();
        if segments.len() > MAX_SEGMENTS {
            return Err(too_long(MAX_SEGMENTS, "segments"));
        }
        Ok(Self { method, path: path.to_owned(), params: read_params(&segments)? })
    }

    /// The path as a client sends it, then decoded and lower-cased, then fully folded.
    pub(super) fn forms(&self) -> [PathVariant; 3] {
        let as_sent =
            self.form(|text| utf8_percent_encode(text, CONTROLS).flat_map(str::bytes).collect());
        let decoded = self.form(|text| variants::decode(text.as_bytes()));
        [
            as_sent,
            variants::without_trailing_slash(&decoded).into(),
            Pieces::of(&decoded).fold(Quirks::ALL),
        ]
    }

    pub(super) fn is_plain(&self) -> bool {
        let mut example = self.form(|text| text.as_bytes().into());
        example.iter_mut().filter(|byte| matches!(**byte, PARAM | REST)).for_each(|it| *it = b'x');
        variants::is_plain(&example)
    }

    fn form(&self, text: impl Fn(&str) -> PathVariant) -> PathVariant {
        let mut form = PathVariant::new();
        for segment in self.path.split('/').skip(1) {
            form.push(b'/');
            form.extend_from_slice(&PatternSegment::of(segment).form(&text));
        }
        form
    }
}

impl<'a> PatternSegment<'a> {
    fn of(text: &'a str) -> Self {
        let parts =
            text.split_once('{').and_then(|(before, it)| Some((before, it.split_once('}')?)));
        match parts {
            Some((before, (param, after))) => Self { before, param: Some(param), after },
            None => Self { before: text, param: None, after: "" },
        }
    }

    fn is_rest(&self) -> bool {
        self.param.is_some_and(|param| param.starts_with('*'))
    }

    fn form(&self, text: impl Fn(&str) -> PathVariant) -> PathVariant {
        let mut form = text(self.before);
        if self.param.is_some() {
            form.push(if self.is_rest() { REST } else { PARAM });
            form.extend_from_slice(&text(self.after));
        }
        form
    }
}

fn read_method(text: &str) -> Result<Method, Mistake> {
    let name = text.to_ascii_uppercase();
    name.parse().ok().filter(|_| METHODS.contains(&name.as_str())).ok_or_else(|| {
        let help = did_you_mean(text, METHODS).filter(|_| text.chars().all(char::is_alphabetic));
        let general =
            || "give each method a route of its own, or leave the method out for all".to_owned();
        mistake(format!("{text:?} is not an HTTP method"), help.unwrap_or_else(general))
    })
}

fn read_params(segments: &[&str]) -> Result<Vec<String>, Mistake> {
    let mut names = Vec::new();
    for (index, text) in segments.iter().enumerate() {
        let Some(name) = read_param(text, index + 1 == segments.len())? else { continue };
        if names.iter().any(|other| other == name) {
            let message = format!("the parameter {name:?} appears twice");
            return Err(mistake(message, "rename one of them"));
        }
        names.push(name.to_owned());
    }
    Ok(names)
}

/// Checks a segment, and gives the name of its parameter.
fn read_param(text: &str, is_last: bool) -> Result<Option<&str>, Mistake> {
    let segment = PatternSegment::of(text);
    let PatternSegment { before, param, after } = segment;
    let name = param.map(|name| name.strip_prefix('*').unwrap_or(name));
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let decoded = variants::to_text(&segment.form(|text| variants::decode(text.as_bytes())));
    let (fault, help) = if PatternSegment::of(after).param.is_some() {
        ("has more than one parameter", "let one parameter stand for both, as in /files/{name}")
    } else if !name.is_none_or(is_name) || [before, after].concat().contains(['{', '}', '*']) {
        ("is neither text nor a parameter", "write a parameter as in /{name} or /{name}.json")
    } else if segment.is_rest() && !is_last {
        ("takes the rest of the path, so it must come last", "leave out the * for one segment")
    } else if segment.is_rest() && !(before.is_empty() && after.is_empty()) {
        ("takes the rest of the path, so it has no text beside it", "leave out the * or the text")
    } else if param.is_some() && variants::decode(before.as_bytes()).contains(&b';') {
        (
            "has a parameter after a semicolon, which servers drop",
            "end the segment at the semicolon",
        )
    } else if decoded.split(|byte| b"/\\;".contains(byte)).any(|it| matches!(it, b"." | b"..")) {
        ("is resolved away by clients", "write the path that it leads to")
    } else {
        return Ok(name);
    };
    Err(mistake(format!("{text:?} {fault}"), help))
}
