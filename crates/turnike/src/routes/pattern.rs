//! Reading a route's pattern: `GET /orders/{id}/{*rest}`.

use http::Method;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::readings::{self, Quirks, Reading};
use crate::error::{At, Problem, did_you_mean};

/// Stands for `{name}` in a pattern's forms. Like the next, it is no part of any UTF-8 text.
pub(super) const PARAM: u8 = 0xFE;
/// Stands for `{*name}`.
pub(super) const REST: u8 = 0xFD;

/// A closed list, so that a misspelt method is an error and not a rule that never matches.
const METHODS: [&str; 23] = [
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
    /// `None` is every method.
    pub(crate) method: Option<Method>,
    pub(crate) path: String,
    /// The parameters' names, in order.
    pub(crate) params: Vec<String>,
}

impl Pattern {
    pub(crate) fn parse(text: &str, at: impl Fn() -> At) -> Result<Self, Problem> {
        Self::read(text).map_err(|(message, help)| Problem::new(at(), message).with_help(help))
    }

    fn read(text: &str) -> Result<Self, Mistake> {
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
        let respelt = |path: &str| match &method {
            Some(method) => format!(r#"write "{method} {path}""#),
            None => format!(r#"write "{path}""#),
        };
        if let Some((before, _)) = path.split_once(['?', '#']) {
            return Err(mistake(
                "a route matches the path alone, not a query or a fragment",
                respelt(before),
            ));
        }
        let segments: Vec<_> = path.strip_prefix('/').unwrap_or(path).split('/').collect();
        let proper: Vec<_> = segments
            .iter()
            .enumerate()
            .map(|(index, it)| respell(it, index + 1 == segments.len()))
            .collect();
        let proper = format!("/{}", proper.join("/"));
        if proper != path {
            let message = match path.starts_with('/') {
                true => "a parameter is written {name}, and the rest of a path {*name}",
                false if path.contains("://") => {
                    return Err(mistake(
                        "a route is a path, not a URL",
                        "leave out the scheme and the host",
                    ));
                }
                false => "a path starts with a slash",
            };
            return Err(mistake(message, respelt(&proper)));
        }
        Ok(Self { method, path: path.to_owned(), params: read_params(&segments)? })
    }

    /// The path as a client sends it, then decoded and lower-cased, then fully folded.
    pub(super) fn forms(&self) -> [Reading; 3] {
        let as_sent = self
            .form(|literal| utf8_percent_encode(literal, CONTROLS).flat_map(str::bytes).collect());
        let decoded = self.form(|literal| readings::decode(literal.as_bytes()));
        [
            as_sent,
            readings::without_trailing_slash(&decoded).into(),
            readings::fold(&decoded, Quirks::ALL),
        ]
    }

    pub(super) fn is_plain(&self) -> bool {
        let literal = |segment| if param(segment).is_some() { "x" } else { segment };
        readings::is_plain(
            self.path.split('/').map(literal).collect::<Vec<_>>().join("/").as_bytes(),
        )
    }

    fn form(&self, literal: impl Fn(&str) -> Reading) -> Reading {
        let mut form = Reading::new();
        for segment in self.path.split('/').skip(1) {
            form.push(b'/');
            match param(segment) {
                Some(name) => form.push(if name.starts_with('*') { REST } else { PARAM }),
                None => form.extend(literal(segment)),
            }
        }
        form
    }
}

/// What is wrong, and the fix.
type Mistake = (String, Option<String>);

fn mistake(message: impl Into<String>, help: impl Into<String>) -> Mistake {
    (message.into(), Some(help.into()))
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

/// What is between the braces of a segment that is a parameter.
fn param(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// Our spelling of what other routers write as `:id`, `<int:id>`, `[id]`, `{id:int}` or `*`.
fn respell(segment: &str, is_last: bool) -> String {
    let between =
        |open, close| segment.strip_prefix(open).and_then(|it: &str| it.strip_suffix(close));
    let name = segment
        .strip_prefix(':')
        .or_else(|| between('<', '>')?.rsplit(':').next())
        .or_else(|| between('[', ']'));
    let constrained = || param(segment)?.split_once(':').map(|(name, _)| name);
    match (name.or_else(constrained), segment.trim_start_matches('*')) {
        (Some(name), _) => format!("{{{name}}}"),
        _ if !segment.starts_with('*') => segment.to_owned(),
        (_, "") if is_last => "{*rest}".to_owned(),
        (_, "") => "{name}".to_owned(),
        (_, name) => format!("{{*{name}}}"),
    }
}

fn read_params(segments: &[&str]) -> Result<Vec<String>, Mistake> {
    // The route tree is as deep as its longest pattern, and is searched recursively.
    const MAX_SEGMENTS: usize = 64;
    if segments.len() > MAX_SEGMENTS {
        return Err(mistake(
            format!("a route has at most {MAX_SEGMENTS} segments"),
            "end it with {*rest}",
        ));
    }
    let mut names = Vec::new();
    for (index, segment) in segments.iter().enumerate() {
        let name = param(segment).map(|name| name.strip_prefix('*').unwrap_or(name));
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        match name {
            Some(name) if names.iter().any(|other| other == name) => {
                return Err(mistake(
                    format!("the parameter {name:?} appears twice"),
                    "rename one of them",
                ));
            }
            Some(name) if segment.starts_with("{*") && index + 1 < segments.len() => {
                return Err(mistake(
                    format!("{segment:?} takes the rest of the path, so it must come last"),
                    format!("write {{{name}}} for one segment"),
                ));
            }
            Some(name) if is_name(name) => names.push(name.to_owned()),
            _ if segment.contains(['{', '}', '*']) => {
                return Err(mistake(
                    format!("{segment:?} is neither plain text nor one whole parameter"),
                    "a parameter fills its segment, as in /files/{name}",
                ));
            }
            _ if readings::to_text(&readings::decode(segment.as_bytes()))
                .split(|byte| b"/\\;".contains(byte))
                .any(|part| matches!(part, b"." | b"..")) =>
            {
                return Err(mistake(
                    format!("{segment:?} is resolved away by clients"),
                    "write the path that it leads to",
                ));
            }
            _ => {}
        }
    }
    Ok(names)
}
