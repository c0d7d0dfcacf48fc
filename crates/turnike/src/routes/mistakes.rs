//! Detecting patterns in the syntax of other routers, which would be read as text and never match.

/// What is wrong, and the fix.
pub(super) type Mistake = (String, Option<String>);

pub(super) fn mistake(message: impl Into<String>, help: impl Into<String>) -> Mistake {
    (message.into(), Some(help.into()))
}

/// Checks that `path` is in Turnike's syntax. `write` turns a corrected path into advice.
pub(super) fn check(path: &str, write: impl Fn(&str) -> String) -> Result<(), Mistake> {
    if let Some((before, _)) = path.split_once(['?', '#']) {
        let message = "a route matches the path alone, not a query or a fragment";
        return Err(mistake(message, write(before)));
    }
    if !path.starts_with('/') && path.contains("://") {
        return Err(mistake("a route is a path, not a URL", "leave out the scheme and the host"));
    }
    if let Some(rest) = after_host(path) {
        return Err(mistake("a route matches the path alone, not a host", write(&respell(rest))));
    }
    if let Some(bare) = path.strip_suffix("(.:format)") {
        let message = "a route needs no (.:format): one that ends in text covers its suffixes";
        return Err(mistake(message, write(&respell(bare))));
    }
    if ["(/", "(.:", "(:"].iter().any(|group| path.contains(group)) {
        return Err(mistake("a route has no optional parts", "give each form a route of its own"));
    }
    let proper = respell(path);
    if is_regular_expression(&proper) {
        return Err(mistake(
            "a route is not a regular expression",
            "write {name} for a segment and {*rest} for the rest, or percent-encode what is text",
        ));
    }
    let message = match path.starts_with('/') {
        _ if proper == path => return Ok(()),
        true => "a parameter is written {name}, and the rest of a path {*name}",
        false => "a path starts with a slash",
    };
    Err(mistake(message, write(&proper)))
}

/// The path in `api.example.com/login` or `localhost:3000/login`.
fn after_host(text: &str) -> Option<&str> {
    let text = text.strip_prefix("//").unwrap_or(text);
    let (first, path) = text.split_at(text.find('/')?);
    let (name, port) = first.rsplit_once(':').unwrap_or((first, ""));
    let is_domain = name.rsplit_once('.').is_some_and(|(start, last)| {
        !start.is_empty() && last != "php" && last.starts_with(char::is_alphabetic)
    });
    let has_port = !name.is_empty() && port.parse::<u16>().is_ok();
    let is_address = name == "localhost" || name.parse::<std::net::Ipv4Addr>().is_ok();
    (is_domain || has_port || is_address).then_some(path)
}

/// Whether the path looks like a regular expression. Parentheses and a `$` that starts a segment do
/// not count, because OData uses them.
fn is_regular_expression(path: &str) -> bool {
    path.contains(['^', '|', '[', ']'])
        || path.ends_with('$')
        || [".*", ".+", r"\d+", r"\w+", r"\."].iter().any(|sign| path.contains(sign))
}

fn respell(path: &str) -> String {
    let mut segments = path.strip_prefix('/').unwrap_or(path).split('/').peekable();
    let mut proper = String::new();
    while let Some(segment) = segments.next() {
        proper.push('/');
        proper += &respell_segment(segment, segments.peek().is_none());
    }
    proper
}

/// Our spelling of what other routers write as `:id`, `<int:id>`, `[id]`, `{id:int}` or `*`.
fn respell_segment(segment: &str, is_last: bool) -> String {
    let between =
        |open, close| segment.strip_prefix(open).and_then(|it: &str| it.strip_suffix(close));
    let constrained = || between('{', '}')?.split_once(':').filter(|(name, _)| !name.contains('}'));
    let name = segment
        .strip_prefix(':')
        .or_else(|| between('<', '>')?.rsplit(':').next())
        .or_else(|| between('[', ']'))
        .or_else(|| constrained().map(|(name, _)| name));
    match (name, segment.trim_start_matches('*')) {
        (Some(name), _) => match name.split_once('.') {
            Some(("", rest)) => format!("{{*{}}}", rest.trim_start_matches('.')),
            Some((name, suffix)) => format!("{{{name}}}.{suffix}"),
            None => format!("{{{name}}}"),
        },
        _ if !segment.starts_with('*') => segment.to_owned(),
        (_, "") if is_last => "{*rest}".to_owned(),
        (_, text) if !text.starts_with(char::is_alphanumeric) => format!("{{name}}{text}"),
        (_, name) => format!("{{*{name}}}"),
    }
}
