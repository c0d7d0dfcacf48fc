//! The file of API keys holds only their hashes.

use std::{collections::BTreeMap, path::Path};

use hashbrown::HashMap;
use serde::Deserialize;
use turnike::{
    Caller,
    file::{Document, read_bytes},
};

use super::{SecretHash, hash};
use crate::error::Result;

/// This size allows about half a million keys.
const MAX_BYTES: usize = 64 << 20;

/// Owners are boxed, so that the table's empty slots are small.
#[derive(Debug)]
pub(crate) struct ApiKeyTable(HashMap<SecretHash, Box<ApiKeyOwner>>);

/// An owner holds the same data as a `Caller`, in less than a third of the memory.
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

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(read_bytes(path, MAX_BYTES)?)
}

impl ApiKeyTable {
    /// Parses a file of keys. Entries may share an id, and so a budget, which allows key rotation.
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

    /// Returns the entries with this id, in the file's order.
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

/// Adds an entry. An error holds the field at fault, what is wrong with it, and the fix.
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
