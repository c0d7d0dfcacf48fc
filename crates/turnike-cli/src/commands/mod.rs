//! Each subcommand has a module here, except `replay`, which has a folder of its own.

pub(crate) mod check;
pub(crate) mod explain;
pub(crate) mod key;
pub(crate) mod schema;
pub(crate) mod serve;
pub(crate) mod usage;

/// Reads `--attr NAME=VALUE`.
fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
