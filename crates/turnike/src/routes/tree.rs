//! Finding the most specific pattern for one variant of a path.

use std::cmp::Reverse;

use hashbrown::HashMap;
use http::Method;
use memchr::memchr;
use smallvec::SmallVec;

use super::{
    pattern::{PARAM, REST},
    variants::{self, PathVariant},
};

/// A tree of path segments. Unlike a server's router it falls back to a wider pattern when the
/// closest one is for another method.
#[derive(Debug, Default)]
pub(super) struct Tree {
    /// The children whose segments have text. They are boxed because most nodes have none, and
    /// small nodes stay in the cache.
    texts: Option<Box<Texts>>,
    param: Option<Box<Tree>>,
    /// Patterns that end here, with `{*rest}` or without.
    leaves: Vec<Leaf>,
}

/// The segments below a node that have any text.
#[derive(Debug, Default)]
struct Texts {
    /// The children by segment. Where text is beside a parameter, the key has [`PARAM`] in the
    /// parameter's place.
    nodes: HashMap<SmallVec<[u8; 16]>, Tree>,
    /// The distinct margins of those keys, the most specific first. A segment is looked up once for
    /// each, however many routes there are.
    margins: Vec<Margins>,
}

/// How many bytes of text a segment has before its parameter, and after it.
#[derive(Clone, Copy, Debug, Default)]
struct Margins {
    before: usize,
    after: usize,
}

/// A route, as the tree knows it.
#[derive(Clone, Debug)]
pub(super) struct RouteEntry {
    pub(super) route: usize,
    pub(super) method: Option<Method>,
    pub(super) is_plain: bool,
    pub(super) is_shadow_only: bool,
}

/// Which routes a search considers.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) method: &'a Method,
    pub(super) skips_shadow_only: bool,
}

impl<'a> From<&'a Method> for Wanted<'a> {
    fn from(method: &'a Method) -> Self {
        Self { method, skips_shadow_only: false }
    }
}

/// What a pattern's last segment ends in, from the least definite to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Parameter,
    TextAfterParameter,
    Text,
}

#[derive(Debug)]
pub(super) struct Leaf {
    pub(super) entry: RouteEntry,
    pub(super) ending: Ending,
    /// Whether the pattern starts with `/index.php`.
    pub(super) names_front_controller: bool,
    /// Which segments the parameters are in, and where in them.
    params: Box<[(usize, Margins)]>,
    ends_in_rest: bool,
}

impl Tree {
    /// Adds a pattern's form. The error is the index of the route that already has this form and
    /// method.
    pub(super) fn insert(&mut self, form: &[u8], entry: RouteEntry) -> Result<(), usize> {
        let (mut node, mut params, mut ending) = (self, Vec::new(), Ending::Text);
        for (position, segment) in form.split(|&byte| byte == b'/').skip(1).enumerate() {
            let before = segment.iter().position(|&byte| byte == PARAM || byte == REST);
            let margins =
                before.map(|before| Margins { before, after: segment.len() - before - 1 });
            params.extend(margins.map(|margins| (position, margins)));
            ending = match margins {
                None => Ending::Text,
                Some(Margins { after: 0, .. }) => Ending::Parameter,
                Some(_) => Ending::TextAfterParameter,
            };
            node = match segment {
                [REST] => node,
                [PARAM] => node.param.get_or_insert_default(),
                _ => node.texts.get_or_insert_default().node(segment, margins),
            };
        }
        let (leaves, ends_in_rest) = (&mut node.leaves, form.ends_with(&[REST]));
        let is_same =
            |leaf: &&Leaf| leaf.ends_in_rest == ends_in_rest && leaf.entry.method == entry.method;
        if let Some(taken) = leaves.iter().find(is_same) {
            return Err(taken.entry.route);
        }
        leaves.reserve_exact(1);
        leaves.push(Leaf {
            entry,
            ending,
            names_front_controller: variants::without_front_controller(form).is_some(),
            params: params.into(),
            ends_in_rest,
        });
        Ok(())
    }

    pub(super) fn find(&self, path: &[u8], wanted: Wanted<'_>) -> Option<&Leaf> {
        self.find_below(Some(path.strip_prefix(b"/").unwrap_or(path)), wanted)
    }

    /// Searches below this node. `path` is what follows its slash, or `None` if the path ended
    /// here. Each node is visited at most once.
    fn find_below(&self, path: Option<&[u8]>, wanted: Wanted<'_>) -> Option<&Leaf> {
        let Some(path) = path else {
            return pick(&self.leaves, false, wanted).or_else(|| pick(&self.leaves, true, wanted));
        };
        let (segment, below) = split(path);
        let is_trailing_slash = segment.is_empty() && below.is_none();
        (self.texts.as_ref().and_then(|texts| texts.find(segment, below, wanted)))
            .or_else(|| {
                self.param.as_ref().filter(|_| !is_trailing_slash)?.find_below(below, wanted)
            })
            .or_else(|| pick(&self.leaves, true, wanted))
    }
}

/// A path's first segment, and what follows the slash after it.
fn split(path: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr(b'/', path) {
        Some(slash) => (&path[..slash], Some(&path[slash + 1..])),
        None => (path, None),
    }
}

impl Texts {
    fn node(&mut self, segment: &[u8], margins: Option<Margins>) -> &mut Tree {
        let rank = |it: &Margins| Reverse((it.before + it.after, it.before));
        if let Some(margins) = margins
            && let Err(place) = self.margins.binary_search_by_key(&rank(&margins), rank)
        {
            self.margins.insert(place, margins);
        }
        self.nodes.entry(segment.into()).or_default()
    }

    fn find(&self, segment: &[u8], below: Option<&[u8]>, wanted: Wanted<'_>) -> Option<&Leaf> {
        let find_at = |key: &[u8]| self.nodes.get(key)?.find_below(below, wanted);
        find_at(segment).or_else(|| {
            let mut fitting = self.margins.iter().filter(|it| it.before + it.after < segment.len());
            fitting.find_map(|margins| {
                let mut key = PathVariant::from_slice(&segment[..margins.before]);
                key.push(PARAM);
                key.extend_from_slice(&segment[segment.len() - margins.after..]);
                find_at(&key)
            })
        })
    }
}

fn pick<'a>(leaves: &'a [Leaf], ends_in_rest: bool, wanted: Wanted<'_>) -> Option<&'a Leaf> {
    let considered = leaves.iter().filter(|leaf| {
        leaf.ends_in_rest == ends_in_rest
            && !(wanted.skips_shadow_only && leaf.entry.is_shadow_only)
    });
    let of = |method| considered.clone().find(|leaf| leaf.entry.method.as_ref() == method);
    let of_get = || if wanted.method == Method::HEAD { of(Some(&Method::GET)) } else { None };
    of(Some(wanted.method)).or_else(of_get).or_else(|| of(None))
}

impl Leaf {
    /// Whether the pattern is `/{*rest}`.
    pub(super) fn matches_every_path(&self) -> bool {
        self.ends_in_rest && matches!(*self.params, [(0, _)])
    }

    /// The value of the pattern's parameter number `index` in a path that it matched.
    pub(super) fn param<'a>(&self, index: usize, path: &'a [u8]) -> Option<&'a [u8]> {
        let (position, Margins { before, after }) = *self.params.get(index)?;
        let path = path.strip_prefix(b"/").unwrap_or(path);
        let rest = (0..position).try_fold(path, |path, _| split(path).1)?;
        if self.ends_in_rest && index + 1 == self.params.len() {
            return Some(rest);
        }
        let (segment, _) = split(rest);
        segment.get(before..segment.len().checked_sub(after)?)
    }
}
