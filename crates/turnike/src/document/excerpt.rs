//! What an error may show of a file. Errors go to logs and terminals, and files hold passwords.

use std::slice;

use super::tree::{Node, Value};
use crate::error::{Problem, Step, is_unprintable};

/// The most characters that are shown on each side of a mistake.
const REACH: usize = 80;

const RULE_SECTIONS: [&str; 5] = ["clients", "policies", "routes", "tiers", "response"];

/// Whether a key's name suggests a secret, wherever in the file it has strayed.
fn is_secret_name(key: &str) -> bool {
    const MARKS: [&str; 8] = ["pass", "pwd", "secret", "token", "redis", "cred", "sha256", "hash"];
    let key = key.to_ascii_lowercase();
    let is_key = key == "key" || key.ends_with("_key") || key.ends_with("apikey");
    !key.contains('/') && (is_key || MARKS.iter().any(|mark| key.contains(mark)))
}

/// Tells the name of a variable from the secret that someone wrote in its place.
fn is_variable_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// Tells a mistyped setting from a secret that someone wrote as a key, to name its holder.
fn is_setting_name(key: &str) -> bool {
    key.len() < 12 || (key.len() <= 24 && !key.contains(|c: char| c.is_ascii_digit()))
}

/// Where the part of a URL that may hold a password starts.
fn credentials(text: &str) -> Option<usize> {
    text.find("://").map(|start| start + 3).filter(|start| text[*start..].contains(['@', '?']))
}

/// Removes a secret value from the problem's text, and returns whether the node may hold a secret.
pub(super) fn withhold(problem: &mut Problem, node: &Node) -> bool {
    let mut keys = problem.at.0.iter().filter_map(|step| match step {
        Step::Key(key) => Some(key.as_str()),
        Step::Index(_) => None,
    });
    let is_rule = keys.clone().next().is_some_and(|section| RULE_SECTIONS.contains(&section));
    let is_pointer = |key: &str| match &node.value {
        Value::Text(text) if key.ends_with("_env") => is_variable_name(text),
        _ => key.ends_with("_file"),
    };
    let is_named_so = keys.next_back().is_some_and(|key| is_secret_name(key) && !is_pointer(key));
    let values = if let Value::List(items) = &node.value { items } else { slice::from_ref(node) };
    let texts = values.iter().filter_map(|node| match &node.value {
        Value::Text(text) if is_named_so || credentials(text).is_some() => Some(text),
        _ => None,
    });
    let mut is_secret = false;
    for text in texts {
        let quoted = [format!("{text:?}"), format!("{:?}", text.trim())];
        let message = (!problem.is_fixed_text).then_some(&mut problem.message);
        for words in problem.help.iter_mut().chain(message) {
            *words = quoted.iter().fold(words.clone(), |words, it| words.replace(it, "\"…\""));
            // A short value would also be found inside ordinary words.
            if text.len() >= 6 {
                *words = words.replace(text, "…");
            }
        }
        is_secret = true;
    }
    // An unknown key may be a secret, and so may its value.
    let is_unknown = !is_rule && problem.message == "unknown key";
    if let (true, Some(Step::Key(key))) = (is_unknown, problem.at.0.last_mut())
        && !is_setting_name(key)
    {
        *key = "…".into();
    }
    is_secret || is_unknown || (!is_rule && is_named_so)
}

/// Whether the table that is open at the end of `text` is one that holds no secrets.
pub(super) fn is_among_rules(text: &str) -> bool {
    let header = text.lines().rev().find_map(|line| line.trim_start().strip_prefix('['));
    let name =
        header.and_then(|it| it.trim_start_matches(['[', ' ']).split(['.', ']', ' ']).next());
    name.is_some_and(|name| RULE_SECTIONS.contains(&name))
}

/// The part of `line` that may be shown, and how much of it precedes character number `before`.
pub(super) fn of(line: &str, before: usize, is_secret: bool) -> Option<(String, usize)> {
    let public = if is_secret { key_alone(line)? } else { &line[..first_secret(line)] };
    let code = without_comment(public);
    let mut shown: Vec<_> = code.trim_end().chars().collect();
    if code.len() == public.len() && public.len() < line.trim_end().len() {
        shown.extend(public.ends_with('=').then_some(' ').into_iter().chain(['…']));
    }
    let before = before.min(shown.len());
    let (start, end) = (before.saturating_sub(REACH), shown.len().min(before + REACH));
    let visible = shown[start..end].iter().map(|&c| match c {
        '\t' => ' ',
        _ if is_unprintable(c) => char::REPLACEMENT_CHARACTER,
        _ => c,
    });
    let cut = |is_cut: bool| is_cut.then_some('…');
    let text: String =
        cut(start > 0).into_iter().chain(visible).chain(cut(end < shown.len())).collect();
    (!text.trim().is_empty()).then_some((text, before - start + usize::from(start > 0)))
}

/// The part of `line` that is a table's header, or `key =`. Any other line could be a piece of a
/// secret.
fn key_alone(line: &str) -> Option<&str> {
    let (key, end) = match line.trim().strip_prefix('[') {
        Some(header) => (header.trim_matches(['[', ']']), line.len()),
        None => line.find('=').map(|end| (line[..end].trim(), end + 1))?,
    };
    let is_plain = key.chars().all(|c| c.is_ascii_alphabetic() || "_-.".contains(c));
    (is_plain && key.split('.').all(is_setting_name)).then(|| &line[..end])
}

/// The offset of the first value that may be a secret, or the line's length.
fn first_secret(line: &str) -> usize {
    let mut start = 0;
    let named = line.match_indices(['=', ':']).find_map(|(end, _)| {
        let key = line[start..end].rsplit([',', '{']).next().unwrap_or_default();
        start = end + 1;
        // A table or a list of them is a policy with a name such as `password-reset`.
        let is_table = line[start..].trim_start_matches([' ', '[']).starts_with('{');
        (is_secret_name(key.trim().trim_matches(['"', '\''])) && !is_table).then_some(start)
    });
    named.into_iter().chain(credentials(line)).min().unwrap_or(line.len())
}

fn without_comment(line: &str) -> &str {
    let (mut quote, mut is_escaped) = (None, false);
    for (offset, c) in line.char_indices() {
        match (quote, c) {
            _ if is_escaped => is_escaped = false,
            (None, '#') => return &line[..offset],
            (None, '"' | '\'') => quote = Some(c),
            (Some('"'), '\\') => is_escaped = true,
            (Some(open), _) if c == open => quote = None,
            _ => {}
        }
    }
    line
}

/// The likely cause of a syntax error on `line`, where the parser's words do not give it.
pub(super) fn syntax_help(line: &str) -> Option<String> {
    let key = line.split('=').next().unwrap_or_default().trim();
    let help = if line.contains(['“', '”', '‘', '’']) {
        r#"write straight quotes (") in place of curly ones"#
    } else if line.contains('\r') {
        "save the file with LF or CRLF line endings"
    } else if key.starts_with("```") {
        "remove this Markdown fence"
    } else if line.contains(|c: char| c != '\t' && is_unprintable(c)) {
        "the line holds an invisible character, such as a no-break space: type it again"
    } else if key.starts_with("//") || key.starts_with(';') {
        "a comment starts with #"
    } else if key.contains('/') && line.contains('=') && !key.contains(['"', '\'']) {
        r#"put a route in quotes, as in "GET /orders" = "api""#
    } else if !line.contains('=') && line.contains(": ") {
        "a setting is written key = value"
    } else {
        return None;
    };
    Some(help.to_owned())
}
