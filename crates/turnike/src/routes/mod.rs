//! The route table. Servers disagree on what a path means, so a request is matched under every
//! reading of it: no spelling dodges a rule or borrows an exemption.

mod pattern;
mod readings;
mod tree;

use http::Method;

pub(crate) use self::pattern::Pattern;
use self::{
    readings::{Quirks, Reading},
    tree::{Entry, Leaf, Tree, Wanted},
};

#[derive(Debug, Default)]
pub(crate) struct RouteTable {
    as_sent: Tree,
    folded: Tree,
    has_routes: bool,
}

/// One reading of a request's path, and the route that it matches.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    leaf: Option<&'a Leaf>,
    path: &'a [u8],
    method: &'a Method,
    is_decoded: bool,
}

impl RouteTable {
    /// Fails with the route that matches the same requests.
    pub(crate) fn insert(
        &mut self,
        pattern: &Pattern,
        route: usize,
        is_trial: bool,
    ) -> Result<(), usize> {
        let [as_sent, decoded, folded] = pattern.forms();
        // What wins in a trial's absence may not be plain.
        let entry = Entry {
            method: pattern.method.clone(),
            route,
            is_plain: pattern.is_plain() && !is_trial,
            is_trial,
        };
        self.has_routes = true;
        self.folded.insert(&decoded, entry.clone())?;
        if folded != decoded {
            self.folded.insert(&folded, entry.clone())?;
        }
        self.as_sent.insert(&as_sent, entry)
    }

    /// The same reading, matched as if the routes that only have shadow limits were absent.
    pub(crate) fn without_trials<'a>(&'a self, reading: &Match<'a>) -> Match<'a> {
        let tree = if reading.is_decoded { &self.folded } else { &self.as_sent };
        let wanted = Wanted { method: reading.method, skips_trials: true };
        Match { leaf: tree.find(reading.path, wanted), ..*reading }
    }

    /// Visits each reading, at least one and at most 33. They may match the same route.
    pub(crate) fn each_match(&self, method: &Method, path: &str, mut visit: impl FnMut(Match<'_>)) {
        match self.sole_match(method, path) {
            Some(sole) => visit(sole),
            None => self.each_odd_match(method, path.as_bytes(), &mut visit),
        }
    }

    /// The one reading that stands for all, if they plainly agree.
    #[inline(always)]
    pub(crate) fn sole_match<'a>(&'a self, method: &'a Method, path: &'a str) -> Option<Match<'a>> {
        let path = path.as_bytes();
        let leaf = if self.has_routes { self.sole_leaf(method, path)? } else { None };
        Some(Match { leaf, path, method, is_decoded: true })
    }

    /// The outer `None` is for readings that may differ, and the inner one for no route.
    fn sole_leaf(&self, method: &Method, path: &[u8]) -> Option<Option<&Leaf>> {
        if !readings::is_plain(path) || method.as_str().bytes().any(|it| it.is_ascii_lowercase()) {
            return None;
        }
        // Only a plain pattern can match a plain path as sent, so if a plain one wins among all,
        // the readings agree.
        let leaf = self.folded.find(path, method.into());
        leaf.is_none_or(|leaf| leaf.entry.is_plain).then_some(leaf)
    }

    fn each_odd_match(&self, method: &Method, path: &[u8], visit: &mut dyn FnMut(Match<'_>)) {
        visit(Match {
            leaf: self.as_sent.find(path, method.into()),
            path,
            method,
            is_decoded: false,
        });
        // Some frameworks take `post` for `POST`.
        let name: Reading = method.as_str().bytes().map(|byte| byte.to_ascii_uppercase()).collect();
        let method = &Method::from_bytes(&name).unwrap_or_else(|_| method.clone());
        let mut visit = |path: &[u8]| {
            visit(Match {
                leaf: self.folded.find(path, method.into()),
                path,
                method,
                is_decoded: true,
            })
        };
        let decoded = readings::decode(path);
        visit(readings::without_trailing_slash(&decoded));
        for quirks in Quirks::of(&decoded).combinations() {
            visit(&readings::fold(&decoded, quirks));
        }
    }
}

impl Match<'_> {
    #[inline]
    pub(crate) fn route(&self) -> Option<usize> {
        self.leaf.map(|leaf| leaf.entry.route)
    }

    /// The value of the route's parameter number `index`, decoded and lower-cased.
    pub(crate) fn param(&self, index: usize) -> Option<Reading> {
        let value = readings::without_trailing_slash(self.leaf?.param(index, self.path)?);
        let text = if self.is_decoded {
            readings::to_text(value)
        } else {
            readings::to_text(&readings::decode(value))
        };
        Some(text).filter(|text| !text.is_empty())
    }

    /// The path as this reading has it.
    pub(crate) fn path(&self) -> String {
        String::from_utf8_lossy(&readings::to_text(self.path)).into_owned()
    }
}
