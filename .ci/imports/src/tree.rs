//! What the check knows about a crate.

use std::collections::{BTreeMap, BTreeSet};

/// The names that lead from the crate's root to a module. The root's path is empty.
pub type ModulePath = Vec<String>;

#[derive(Default)]
pub struct Tree {
    pub modules: BTreeMap<ModulePath, Module>,
    /// A number for the group of each top-level module. A later group has a greater number.
    pub layers: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Module {
    /// The names of the items that the module defines.
    pub items: BTreeSet<String>,
    /// The words in top-level macro calls, any of which may name an item that the macro defines.
    pub macro_words: BTreeSet<String>,
    /// The names that `use` brings into scope, each with the path that it stands for.
    pub aliases: Vec<(String, Vec<String>)>,
    /// The paths before each `::*`.
    pub globs: Vec<Vec<String>>,
    pub mentions: Vec<Mention>,
}

/// A path as it is written in the source.
pub struct Mention {
    pub path: Vec<String>,
    pub kind: MentionKind,
    /// The file and the line, as `file:line`.
    pub location: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MentionKind {
    Code,
    Use,
    Glob,
    Reexport,
}

/// A mention in one module of something that another module defines.
pub struct Import<'a> {
    pub from: &'a ModulePath,
    pub to: ModulePath,
    pub mention: &'a Mention,
}

/// Whether the path starts with a keyword that makes it local to the crate.
pub fn is_anchored(path: &[String]) -> bool {
    path.first().is_some_and(|first| ["crate", "self", "super"].contains(&first.as_str()))
}
