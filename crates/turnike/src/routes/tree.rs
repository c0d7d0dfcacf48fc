//! Finding the most specific pattern for one reading of a path.

use hashbrown::HashMap;
use http::Method;
use smallvec::SmallVec;

use super::pattern::{PARAM, REST};

/// A tree of path segments. Unlike a server's router it falls back to a wider pattern when the
/// closest one is for another method.
#[derive(Debug, Default)]
pub(super) struct Tree {
    /// Boxed, as most nodes have none, and small nodes stay in the cache.
    literals: Option<Box<HashMap<SmallVec<[u8; 16]>, Tree>>>,
    param: Option<Box<Tree>>,
    /// Patterns that end here, with `{*rest}` or without.
    leaves: Vec<Leaf>,
}

/// A route, as the tree knows it.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) route: usize,
    pub(super) method: Option<Method>,
    pub(super) is_plain: bool,
    pub(super) is_trial: bool,
}

/// Which routes a search considers.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) method: &'a Method,
    pub(super) skips_trials: bool,
}

impl<'a> From<&'a Method> for Wanted<'a> {
    fn from(method: &'a Method) -> Self {
        Self { method, skips_trials: false }
    }
}

#[derive(Debug)]
pub(super) struct Leaf {
    pub(super) entry: Entry,
    /// Which segments the parameters are.
    positions: Box<[usize]>,
    ends_in_rest: bool,
}

impl Tree {
    /// Fails with the route that already has this form and method.
    pub(super) fn insert(&mut self, form: &[u8], entry: Entry) -> Result<(), usize> {
        let (mut node, mut positions, mut ends_in_rest) = (self, Vec::new(), false);
        for (position, segment) in form.split(|&byte| byte == b'/').skip(1).enumerate() {
            match segment {
                [REST] => ends_in_rest = true,
                [PARAM] => node = node.param.get_or_insert_default(),
                literal => {
                    node = node.literals.get_or_insert_default().entry(literal.into()).or_default();
                    continue;
                }
            }
            positions.push(position);
        }
        let leaves = &mut node.leaves;
        let is_same =
            |leaf: &&Leaf| leaf.ends_in_rest == ends_in_rest && leaf.entry.method == entry.method;
        if let Some(taken) = leaves.iter().find(is_same) {
            return Err(taken.entry.route);
        }
        leaves.reserve_exact(1);
        leaves.push(Leaf { entry, positions: positions.into(), ends_in_rest });
        Ok(())
    }

    #[inline]
    pub(super) fn find(&self, path: &[u8], wanted: Wanted<'_>) -> Option<&Leaf> {
        self.find_below(Some(path.strip_prefix(b"/").unwrap_or(path)), wanted)
    }

    /// `path` is what follows this node's slash; `None` if the path ended here. Each node is
    /// visited at most once.
    fn find_below(&self, path: Option<&[u8]>, wanted: Wanted<'_>) -> Option<&Leaf> {
        let Some(path) = path else {
            return pick(&self.leaves, false, wanted).or_else(|| pick(&self.leaves, true, wanted));
        };
        let (segment, below) = match path.iter().position(|&byte| byte == b'/') {
            Some(slash) => (&path[..slash], Some(&path[slash + 1..])),
            None => (path, None),
        };
        let literal =
            self.literals.as_ref().and_then(|nodes| nodes.get(segment)?.find_below(below, wanted));
        let is_trailing_slash = segment.is_empty() && below.is_none();
        literal
            .or_else(|| {
                self.param.as_ref().filter(|_| !is_trailing_slash)?.find_below(below, wanted)
            })
            .or_else(|| pick(&self.leaves, true, wanted))
    }
}

#[inline]
fn pick<'a>(leaves: &'a [Leaf], ends_in_rest: bool, wanted: Wanted<'_>) -> Option<&'a Leaf> {
    let considered = leaves.iter().filter(|leaf| {
        leaf.ends_in_rest == ends_in_rest && !(wanted.skips_trials && leaf.entry.is_trial)
    });
    let of = |method| considered.clone().find(|leaf| leaf.entry.method.as_ref() == method);
    let of_get = || if wanted.method == Method::HEAD { of(Some(&Method::GET)) } else { None };
    of(Some(wanted.method)).or_else(of_get).or_else(|| of(None))
}

impl Leaf {
    /// The value of the pattern's parameter number `index` in a path that it matched.
    pub(super) fn param<'a>(&self, index: usize, path: &'a [u8]) -> Option<&'a [u8]> {
        let position = *self.positions.get(index)?;
        let is_rest = self.ends_in_rest && index + 1 == self.positions.len();
        let pieces = if is_rest { position + 1 } else { position + 2 };
        path.strip_prefix(b"/").unwrap_or(path).splitn(pieces, |&byte| byte == b'/').nth(position)
    }
}
