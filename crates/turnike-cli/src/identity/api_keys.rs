//! The file of API keys, which holds only their hashes.

use std::{collections::BTreeMap, path::Path};

use hashbrown::HashMap;
use serde::Deserialize;
use turnike::{Caller, file::Document};

use super::{Hash, hash};
use crate::error::Result;

/// About half a million keys.
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) struct ApiKeys(HashMap<Hash, Caller<'static>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    keys: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    id: String,
    sha256: String,
    pub(crate) tier: Option<String>,
    #[serde(default)]
    pub(crate) attrs: BTreeMap<String, String>,
}

impl ApiKeys {
    /// Entries may share an id, and so a budget: that is how a key is rotated.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let document = Document::read_up_to(path, MAX_BYTES)?;
        let File { keys } = document.deserialize()?;
        let mut callers = HashMap::with_capacity(keys.len());
        for (index, Entry { id, sha256, tier, attrs }) in keys.into_iter().enumerate() {
            let mistake = |key, what, fix| {
                document.error_at(&["keys", &index.to_string(), key], what, Some(fix))
            };
            let mut stored = Hash::default();
            if id.trim().is_empty() {
                return Err(mistake("id", "the id is empty", "name the key's holder").into());
            }
            if hex::decode_to_slice(sha256.trim(), &mut stored).is_err() || stored == hash(b"") {
                let fix = "give the key's SHA-256 as 64 hex digits, never the key itself";
                return Err(mistake("sha256", "this is not the hash of a key", fix).into());
            }
            let caller = tier.into_iter().fold(Caller::api_key(id), Caller::tier);
            let caller =
                attrs.into_iter().fold(caller, |caller, (name, value)| caller.attr(name, value));
            if callers.insert(stored, caller).is_some() {
                return Err(mistake(
                    "sha256",
                    "an earlier entry has the same key",
                    "remove one of them",
                )
                .into());
            }
        }
        Ok(Self(callers))
    }

    /// The entries of one holder, in the file's order.
    pub(crate) fn entries_of(path: &Path, id: &str) -> Result<Vec<Entry>> {
        let File { mut keys } = Document::read_up_to(path, MAX_BYTES)?.deserialize()?;
        keys.retain(|entry| entry.id == id);
        Ok(keys)
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<&Caller<'static>> {
        self.0.get(&hash(key))
    }
}
