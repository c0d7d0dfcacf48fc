//! Filling serde types from the tree, with every mistake reported and a fix for each.
//!
//! serde stops at its first error, so the entry at fault is set aside and the reading starts over.

use std::{fmt, ptr};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor,
};

use super::tree::{Node, Value};
use crate::error::{MAX_SHOWN, Problem, SettingPath, Step, did_you_mean};

/// Deserializes as much as it can of the node at `at`. The result is complete only if no problem
/// was added.
pub(crate) fn read<T: DeserializeOwned>(
    node: &Node,
    at: &SettingPath,
    problems: &mut Vec<Problem>,
) -> Option<T> {
    let mut set_aside = Vec::new();
    while problems.len() <= MAX_SHOWN {
        let Error { mut problem, entry, missing } =
            match T::deserialize(NodeReader { node, set_aside: &set_aside }) {
                Ok(value) => return Some(value),
                Err(error) => *error.0,
            };
        problem.at.0.splice(..0, at.0.iter().cloned());
        let is_reported = |key| {
            let at = problem.at.key(key);
            problems.iter().any(|earlier| earlier.at.0.starts_with(&at.0))
        };
        if !missing.is_some_and(is_reported) {
            problems.push(problem);
        }
        set_aside.push(entry?);
    }
    None
}

#[derive(Debug)]
struct Failure(Box<Error>);

#[derive(Debug)]
struct Error {
    /// The problem's path grows as the error travels outwards.
    problem: Problem,
    /// The address of the innermost table entry that holds the mistake.
    entry: Option<usize>,
    /// The key whose absence is the mistake.
    missing: Option<&'static str>,
}

impl Failure {
    fn new(message: impl Into<String>, help: impl Into<Option<String>>) -> Self {
        let problem = Problem::new(SettingPath::default(), message).with_help(help);
        Self(Box::new(Error { problem, entry: None, missing: None }))
    }

    fn within(mut self, step: Step) -> Self {
        self.0.problem.at.0.insert(0, step);
        self
    }

    fn in_entry(mut self, key: &str, node: &Node) -> Self {
        self.0.entry.get_or_insert(ptr::from_ref(node).addr());
        self.within(Step::Key(key.to_owned()))
    }
}

fn choose_from(given: &str, names: &[&str]) -> String {
    did_you_mean(given, names.iter().copied())
        .unwrap_or_else(|| format!("the choices here are {}", names.join(", ")))
}

/// serde's names for types, in the words of someone who writes TOML.
fn in_plain_words(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    match expected.as_str() {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number from 0 up",
        "a boolean" => "true or false",
        "a string" | "path string" => "text in quotes",
        "a map" => "a table",
        other if other.starts_with("struct ") => "a table",
        other => other,
    }
    .to_owned()
}

impl de::Error for Failure {
    /// Takes what follows the message's last semicolon as the fix.
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        match message.rsplit_once("; ") {
            Some((message, help)) => Self::new(message, help.to_owned()),
            None => Self::new(message, None),
        }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = in_plain_words(expected);
        let is_bare = expected.contains("number") || expected == "true or false";
        let quoted = || (expected == "text in quotes").then_some("put it in quotes");
        // Text is never repeated, since it may be a secret under a misspelt key.
        let (found, help) = match found {
            Unexpected::Str(_) => ("text", is_bare.then_some("write it without quotes")),
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => ("a number", quoted()),
            Unexpected::Float(_) => ("a number with a decimal point", quoted()),
            Unexpected::Bool(_) => ("true or false", quoted()),
            Unexpected::Seq => ("a list", None),
            Unexpected::Other(what) => (what, quoted()),
            _ => ("a table", None),
        };
        Self::new(format!("expected {expected}, found {found}"), help.map(str::to_owned))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {}", in_plain_words(expected)), None)
    }

    fn unknown_variant(given: &str, names: &'static [&'static str]) -> Self {
        Self::new(format!("{given:?} is not a choice for this key"), choose_from(given, names))
    }

    fn unknown_field(given: &str, names: &'static [&'static str]) -> Self {
        Self::new("unknown key", choose_from(given, names))
    }

    fn missing_field(key: &'static str) -> Self {
        let mut failure = Self::new(format!("the key {key:?} is missing"), None);
        failure.0.missing = Some(key);
        failure
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.problem.fmt(f)
    }
}

impl std::error::Error for Failure {}

#[derive(Clone, Copy)]
struct NodeReader<'a> {
    node: &'a Node,
    set_aside: &'a [usize],
}

impl<'a> NodeReader<'a> {
    fn entries(self, known: Option<&'static [&'static str]>) -> MapEntries<'a> {
        let mut left = self.node.entries();
        left.retain(|(_, node)| !self.set_aside.contains(&ptr::from_ref(*node).addr()));
        left.reverse();
        MapEntries { reader: self, left, known }
    }
}

impl<'de> de::Deserializer<'de> for NodeReader<'_> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match &self.node.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Integer(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Boolean(flag) => visitor.visit_bool(*flag),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Table(_) => visitor.visit_map(self.entries(None)),
            Value::Other(what) => Err(de::Error::invalid_type(Unexpected::Other(what), &visitor)),
        }
    }

    /// One item serves as a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let items = match &self.node.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self.node),
        };
        visitor.visit_seq(Items { reader: self, items, next: 0 })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        match &self.node.value {
            Value::Table(_) => visitor.visit_map(self.entries(Some(fields))),
            // serde would fill the fields from a list, in order.
            Value::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    /// A choice ignores case, and takes `_` for `-`.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let Value::Text(text) = &self.node.value else {
            return Err(Failure::new("expected text in quotes", choose_from("", names)));
        };
        let folded = |name: &str| name.trim().to_ascii_lowercase().replace('_', "-");
        let name = names.iter().copied().find(|name| folded(name) == folded(text));
        visitor.visit_enum(name.unwrap_or(text).into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct map identifier
    }
}

struct Items<'a> {
    reader: NodeReader<'a>,
    items: &'a [Node],
    next: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Failure;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        let Some(node) = self.items.get(self.next) else { return Ok(None) };
        let index = Step::Index(self.next);
        self.next += 1;
        let item = seed.deserialize(NodeReader { node, ..self.reader });
        item.map(Some).map_err(|it| if self.items.len() > 1 { it.within(index) } else { it })
    }
}

struct MapEntries<'a> {
    reader: NodeReader<'a>,
    /// The entries still to be read, in reverse order.
    left: Vec<(&'a str, &'a Node)>,
    known: Option<&'static [&'static str]>,
}

impl<'de> de::MapAccess<'de> for MapEntries<'_> {
    type Error = Failure;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        let Some(&(key, node)) = self.left.last() else { return Ok(None) };
        let read = match self.known.filter(|known| !known.contains(&key)) {
            Some(known) => Err(de::Error::unknown_field(key, known)),
            None => seed.deserialize(key.into_deserializer()),
        };
        read.map(Some).map_err(|failure: Failure| failure.in_entry(key, node))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        let (key, node) = self.left.pop().ok_or_else(|| Failure::new("no value is left", None))?;
        seed.deserialize(NodeReader { node, ..self.reader }).map_err(|it| it.in_entry(key, node))
    }
}
