//! The file of API keys, which holds only their hashes.

use std::{collections::BTreeMap, path::Path};

use hashbrown::HashMap;
use serde::Deserialize;
use turnike::{
    Caller,
    file::{Document, read_bytes},
};

use super::{SecretHash, hash};
use crate::error::Result;

/// About half a million keys.
const MAX_BYTES: usize = 64 << 20;

/// Holders are boxed, so that the table's empty slots are small.
#[derive(Debug)]
pub(crate) struct ApiKeyTable(HashMap<SecretHash, Box<ApiKeyOwner>>);

/// A `Caller` in less than a third of the room.
#[derive(Debug)]
struct ApiKeyOwner {
    id: Box<str>,
    tier: Option<Box<str>>,
    attrs: Box<[(String, String)]>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApiKeyFile {
    #[serde(default)]
    keys: Vec<ApiKeyEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ApiKeyEntry {
    id: String,
    sha256: String,
    pub(crate) tier: Option<String>,
    #[serde(default)]
    pub(crate) attrs: BTreeMap<String, String>,
}

/// The contents of a file of keys.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(read_bytes(path, MAX_BYTES)?)
}

impl ApiKeyTable {
    /// Entries may share an id, and so a budget: that is how a key is rotated.
    pub(crate) fn parse(path: &Path, contents: Vec<u8>) -> Result<Self> {
        let mut holders = HashMap::new();
        for piece in Document::pieces(path, contents)? {
            let piece = piece?;
            let ApiKeyFile { keys } = piece.deserialize()?;
            for (index, entry) in keys.into_iter().enumerate() {
                if let Err([key, what, fix]) = insert(&mut holders, entry) {
                    let at = ["keys", &index.to_string(), key];
                    return Err(piece.error_at(&at, what, Some(fix)).into());
                }
            }
        }
        Ok(Self(holders))
    }

    /// The entries of one holder, in the file's order.
    pub(crate) fn entries_of(path: &Path, id: &str) -> Result<Vec<ApiKeyEntry>> {
        let mut entries = Vec::new();
        for piece in Document::pieces(path, read(path)?)? {
            let ApiKeyFile { keys } = piece?.deserialize()?;
            entries.extend(keys.into_iter().filter(|entry| entry.id == id));
        }
        Ok(entries)
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<Caller<'static>> {
        let ApiKeyOwner { id, tier, attrs } = &**self.0.get(&hash(key))?;
        let tier = tier.iter().map(|tier| String::from(&**tier));
        let caller = tier.fold(Caller::api_key(String::from(&**id)), Caller::tier);
        Some(attrs.iter().cloned().fold(caller, |caller, (name, value)| caller.attr(name, value)))
    }
}

/// A mistake is the entry's key at fault, what is wrong with it, and the fix.
fn insert(
    holders: &mut HashMap<SecretHash, Box<ApiKeyOwner>>,
    entry: ApiKeyEntry,
) -> Result<(), [&'static str; 3]> {
    let ApiKeyEntry { id, sha256, tier, attrs } = entry;
    if id.trim().is_empty() {
        return Err(["id", "the id is empty", "name the key's holder"]);
    }
    let mut stored = SecretHash::default();
    if hex::decode_to_slice(sha256.trim(), &mut stored).is_err() || stored == hash(b"") {
        let fix = "give the key's SHA-256 as 64 hex digits, never the key itself";
        return Err(["sha256", "this is not the hash of a key", fix]);
    }
    let holder = ApiKeyOwner {
        id: id.into(),
        tier: tier.map(Into::into),
        attrs: attrs.into_iter().collect(),
    };
    match holders.insert(stored, holder.into()) {
        Some(_) => Err(["sha256", "an earlier entry has the same key", "remove one of them"]),
        None => Ok(()),
    }
}
