//! A TOML document's values, each with its place in the text.

use std::collections::BTreeMap;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::error::Step;

#[derive(Debug)]
pub(crate) struct Node {
    /// The offset of the node's key, or of its value if it has no key.
    pub(crate) offset: usize,
    pub(crate) value: Value,
}

#[derive(Debug)]
pub(crate) enum Value {
    Text(String),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    List(Vec<Node>),
    Table(BTreeMap<String, Node>),
    /// A value of a type that no setting takes, described in words.
    Other(&'static str),
}

impl Node {
    /// Builds the tree. `place` turns an offset in what was parsed into one in the file.
    pub(crate) fn root(table: DeTable<'_>, place: &impl Fn(usize) -> usize) -> Self {
        Self::new(0, DeValue::Table(table), place)
    }

    fn new(offset: usize, value: DeValue<'_>, place: &impl Fn(usize) -> usize) -> Self {
        const TOO_LARGE: Value = Value::Other("a number beyond 64 bits");
        let item = |item: Spanned<_>| Self::new(item.span().start, item.into_inner(), place);
        let value = match value {
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(it) => {
                i64::from_str_radix(it.as_str(), it.radix()).map_or(TOO_LARGE, Value::Integer)
            }
            DeValue::Float(it) => it.as_str().parse().map_or(TOO_LARGE, Value::Float),
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Datetime(_) => Value::Other("a date or a time of day"),
            DeValue::Array(items) => Value::List(items.into_iter().map(item).collect()),
            DeValue::Table(table) => {
                let entries = table.into_iter().map(|(key, value)| {
                    let node = Self::new(key.span().start, value.into_inner(), place);
                    (key.into_inner().into_owned(), node)
                });
                Value::Table(entries.collect())
            }
        };
        Self { offset: place(offset), value }
    }

    /// A table's entries, in the file's order.
    pub(crate) fn entries(&self) -> Vec<(&str, &Self)> {
        let Value::Table(table) = &self.value else { return Vec::new() };
        let mut entries: Vec<_> = table.iter().map(|(key, node)| (key.as_str(), node)).collect();
        entries.sort_by_key(|(_, node)| node.offset);
        entries
    }

    /// Looks up `key` in a table. A list of one and its item stand for each other.
    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        match &self.value {
            Value::Table(table) => table.get(key),
            Value::List(items) if items.len() == 1 => items[0].get(key),
            _ => None,
        }
    }

    fn item(&self, index: usize) -> Option<&Self> {
        match &self.value {
            Value::List(items) => items.get(index),
            _ => (index == 0).then_some(self),
        }
    }

    /// The last node that `steps` lead to, and how many of them it took.
    pub(crate) fn follow(&self, steps: &[Step]) -> (&Self, usize) {
        let mut node = self;
        for (taken, step) in steps.iter().enumerate() {
            let next = match step {
                Step::Key(key) => node.get(key),
                Step::Index(index) => node.item(*index),
            };
            let Some(next) = next else { return (node, taken) };
            node = next;
        }
        (node, steps.len())
    }
}
