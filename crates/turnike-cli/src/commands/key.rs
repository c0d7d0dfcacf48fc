//! `turnike key new` makes an API key and its entry for the file of keys.

use std::{
    collections::BTreeMap,
    fs::OpenOptions,
    io::Write,
    path::{Path, PathBuf},
};

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::attribute;
use crate::{
    error::{Error, Result, ResultExt},
    identity::{
        api_keys::{self, ApiKeyTable},
        hash,
    },
    terminal::{self, print_json},
};

const EXAMPLES: &str = "\
Examples:
  turnike key new billing --file keys.toml
  turnike key new acme-ci --tier premium --attr org=acme

The key is shown once and stored nowhere. The file holds its hash, and a running server reloads it.";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum KeyCommand {
    /// Make an API key, and the entry that lets the server recognise it
    New(NewKeyArgs),
}

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct NewKeyArgs {
    /// The name that logs show. Keys with one id share a budget [default: a random one]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// The key's tier [default: api-key]
    #[arg(long)]
    tier: Option<String>,
    /// An attribute of its holder. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute)]
    attr: Vec<(String, String)>,
    /// Add the entry to this file, and print the key alone
    #[arg(long)]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(KeyCommand::New(args): &KeyCommand) -> Result {
    let key = format!("tk_{}", random::<32>()?);
    let id = args.id.clone().map_or_else(|| random::<4>().map(|it| format!("key-{it}")), Ok)?;
    let sha256 = hex::encode(hash(key.as_bytes()));
    let entry = args.entry(&id, &sha256)?;
    if let Some(path) = &args.file {
        append(path, &entry)?;
    }
    match (args.json, &args.file) {
        (true, _) => print_json(&json!({ "id": id, "key": key, "sha256": sha256, "entry": entry })),
        (false, Some(_)) => terminal::print(&format!("{key}\n")),
        (false, None) => terminal::print(&format!(
            "The key, which is not shown again:\n\n{key}\n\nIts entry, for the file named under [serve.api_keys]:\n\n{entry}"
        )),
    }
}

impl NewKeyArgs {
    fn entry(&self, id: &str, sha256: &str) -> Result<String> {
        // Without control characters, a JSON string is a TOML string.
        let quoted = |text: &str| match terminal::safe(text) {
            shown if shown == text => Ok(json!(text).to_string()),
            shown => Err(Error::Failed(format!("\"{shown}\" holds a control character"))),
        };
        let mut entry = format!("[[keys]]\nid = {}\nsha256 = \"{sha256}\"\n", quoted(id)?);
        if let Some(tier) = &self.tier {
            entry += &format!("tier = {}\n", quoted(tier)?);
        }
        for (name, value) in BTreeMap::from_iter(self.attr.iter().cloned()) {
            entry += &format!("attrs.{} = {}\n", quoted(&name)?, quoted(&value)?);
        }
        Ok(entry)
    }
}

/// Appends an entry, and restores the file if the result is not a valid file of keys.
fn append(path: &Path, entry: &str) -> Result {
    let writing = || format!("cannot write to {}", path.display());
    let mut file = OpenOptions::new().create(true).append(true).open(path).context(writing)?;
    file.lock().context(writing)?;
    let length = file.metadata().context(writing)?.len();
    let text = format!("{}{entry}", if length == 0 { "" } else { "\n" });
    let result = file
        .write_all(text.as_bytes())
        .context(writing)
        .and_then(|()| ApiKeyTable::parse(path, api_keys::read(path)?));
    if result.is_err() {
        file.set_len(length).context(writing)?;
    }
    result.map(drop)
}

fn random<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).context(|| "cannot get random bytes")?;
    Ok(hex::encode(bytes))
}
