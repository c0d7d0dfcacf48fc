//! The route table. Servers disagree on what a request means, so it is matched under every reading
//! of its method and path: no spelling dodges a rule or borrows an exemption.

mod folding;
mod mistakes;
pub(crate) mod overrides;
mod pattern;
mod readings;
mod tree;

use http::Method;
use memchr::memchr;
use smallvec::SmallVec;

pub(crate) use self::pattern::Pattern;
use self::{
    folding::Pieces,
    overrides::Methods,
    readings::{Reading, Suffixed},
    tree::{Ending, Entry, Leaf, Tree, Wanted},
};
use crate::{RequestHead, spelling};

#[derive(Debug, Default)]
pub(crate) struct RouteTable {
    as_sent: Tree,
    folded: Tree,
    has_routes: bool,
    has_methods: bool,
    has_trials: bool,
}

/// One reading of a request, and the route that it matches.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    leaf: Option<&'a Leaf>,
    path: &'a [u8],
    pub(crate) method: &'a Method,
    is_decoded: bool,
    /// Whether it counts for its own route alone, and brings back neither `global` nor a wider one.
    pub(crate) is_supplementary: bool,
}

type Visit<'v> = &'v mut dyn FnMut(Match<'_>);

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
        self.has_methods |= pattern.method.is_some();
        self.has_trials |= is_trial;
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

    /// Visits each reading, the one as sent first. They may match the same route.
    pub(crate) fn each_match(&self, head: &RequestHead<'_>, mut visit: impl FnMut(Match<'_>)) {
        match self.sole_match(head) {
            Some(sole) => visit(sole),
            None => self.each_odd_match(head, &mut visit),
        }
    }

    /// The one reading that stands for all, if they plainly agree.
    #[inline(always)]
    pub(crate) fn sole_match<'a>(&'a self, head: &RequestHead<'a>) -> Option<Match<'a>> {
        let leaf = if self.has_routes { self.sole_leaf(head)? } else { None };
        Some(Match::decoded(leaf, head.path().as_bytes(), head.method()))
    }

    /// The outer `None` is for readings that may differ, and the inner one for no route.
    fn sole_leaf(&self, head: &RequestHead<'_>) -> Option<Option<&Leaf>> {
        let (method, path) = (head.method(), head.path().as_bytes());
        if !readings::is_plain(path)
            || method.as_str().bytes().any(|it| it.is_ascii_lowercase())
            || readings::without_front_controller(path).is_some()
            || overrides::any(head, self.has_methods)
        {
            return None;
        }
        // Only a plain pattern can match a plain path as sent, so if a plain one wins among all,
        // the readings agree.
        let leaf = self.folded.find(path, method.into());
        let mut is_sole = leaf.is_none_or(|leaf| leaf.entry.is_plain);
        self.each_without_suffix(&Match::decoded(leaf, path, method), &mut |_| is_sole = false);
        is_sole.then_some(leaf)
    }

    fn each_odd_match(&self, head: &RequestHead<'_>, visit: Visit<'_>) {
        let mut methods = Methods::from_elem(head.method().clone(), 1);
        if self.has_methods {
            overrides::add_to(&mut methods, head);
        }
        let path = head.path().as_bytes();
        each_distinct(&methods, visit, |method, visit| {
            let leaf = self.as_sent.find(path, method.into());
            visit(Match { is_decoded: false, ..Match::decoded(leaf, path, method) });
        });
        // Some frameworks take `post` for `POST`.
        if let Some(method) = overrides::method(head.method().as_str().bytes()) {
            methods[0] = method;
        }
        for path in [path].into_iter().chain(overrides::paths(head)) {
            self.each_decoded(path, &methods, visit);
        }
    }

    fn each_decoded(&self, path: &[u8], methods: &[Method], visit: Visit<'_>) {
        let mut read = |path: &[u8]| {
            each_distinct(methods, visit, |method, visit| self.each_route(path, method, visit));
        };
        let decoded = readings::decode(path);
        read(readings::without_trailing_slash(&decoded));
        let pieces = Pieces::of(&decoded);
        pieces.combinations().for_each(|quirks| read(&pieces.fold(quirks)));
    }

    /// Visits a decoded path, and what frameworks make of it before they route it.
    fn each_route(&self, path: &[u8], method: &Method, visit: Visit<'_>) {
        let find = |path| Match::decoded(self.folded.find(path, method.into()), path, method);
        let whole = find(path);
        visit(whole);
        self.each_without_suffix(&whole, visit);
        let Some(inner) = readings::without_front_controller(path).map(find) else { return };
        // A rule that spells out `/index.php` was written for this path, so it still replaces
        // `global` and a rule for all paths.
        if self.enforced(&whole).leaf.is_some_and(|leaf| leaf.names_front_controller) {
            let trial = Some(inner).filter(Match::is_trial);
            (trial.into_iter().chain([self.enforced(&inner)]))
                .filter(|it| it.leaf.is_some_and(|leaf| !leaf.matches_every_path()))
                .for_each(|it| visit(Match { is_supplementary: true, ..it }));
        } else {
            visit(inner);
        }
        self.each_without_suffix(&inner, visit);
    }

    /// Visits `/login` for `/login.json`, if its rule ends more definitely than the whole path's.
    /// So a parameter never loses its own suffix.
    #[inline(always)]
    fn each_without_suffix(&self, whole: &Match<'_>, visit: Visit<'_>) {
        if (whole.ending() < Ending::Text || whole.is_trial()) && memchr(b'.', whole.path).is_some()
        {
            for suffixed in
                [Suffixed::of(whole.path), Suffixed::of_script(whole.path)].into_iter().flatten()
            {
                self.each_stem(whole, suffixed, visit);
            }
        }
    }

    fn each_stem(&self, whole: &Match<'_>, suffixed: Suffixed<'_>, visit: Visit<'_>) {
        let method = whole.method;
        if matches!(*method, Method::GET | Method::HEAD) && suffixed.is_asset() {
            return;
        }
        let first_to_count = |whole: &Match<'_>, skips_trials| {
            let find = |path| Match {
                is_supplementary: true,
                ..Match::decoded(
                    self.folded.find(path, Wanted { method, skips_trials }),
                    path,
                    method,
                )
            };
            suffixed.stems().map(find).find(|stem| stem.ending() > whole.ending())
        };
        if self.has_trials {
            first_to_count(whole, false).filter(Match::is_trial).into_iter().for_each(&mut *visit);
        }
        first_to_count(&self.enforced(whole), true).into_iter().for_each(visit);
    }

    fn enforced<'a>(&'a self, reading: &Match<'a>) -> Match<'a> {
        if reading.is_trial() { self.without_trials(reading) } else { *reading }
    }
}

/// Has `read` visit one path under each method, and passes on only what is new, since a client can
/// name many methods and each visit may make a key of the path.
fn each_distinct(methods: &[Method], visit: Visit<'_>, read: impl Fn(&Method, Visit<'_>)) {
    if let [only] = methods {
        return read(only, visit);
    }
    let mut seen = SmallVec::<[_; 4]>::new();
    for method in methods {
        read(method, &mut |reading| {
            let what = (reading.route(), reading.path.as_ptr_range(), reading.is_supplementary);
            // The route behind a trial may depend on the method.
            if !seen.contains(&what) {
                seen.extend((!reading.is_trial()).then_some(what));
                visit(reading);
            }
        });
    }
}

impl<'a> Match<'a> {
    #[inline(always)]
    fn decoded(leaf: Option<&'a Leaf>, path: &'a [u8], method: &'a Method) -> Self {
        Self { leaf, path, method, is_decoded: true, is_supplementary: false }
    }

    #[inline]
    pub(crate) fn route(&self) -> Option<usize> {
        self.leaf.map(|leaf| leaf.entry.route)
    }

    fn is_trial(&self) -> bool {
        self.leaf.is_some_and(|leaf| leaf.entry.is_trial)
    }

    fn ending(&self) -> Ending {
        self.leaf.map_or(Ending::Parameter, |leaf| leaf.ending)
    }

    /// The value of the route's parameter number `index`, decoded and in its one spelling.
    pub(crate) fn param(&self, index: usize) -> Option<Reading> {
        let value = readings::without_trailing_slash(self.leaf?.param(index, self.path)?);
        let text = if self.is_decoded {
            readings::to_text(value)
        } else {
            readings::to_text(&readings::decode(value))
        };
        let mut buffer = spelling::Buffer::new();
        let spelt = spelling::value(&text, &mut buffer);
        (!spelt.is_empty()).then(|| Reading::from_slice(spelt))
    }

    /// The path as this reading has it.
    pub(crate) fn path(&self) -> String {
        String::from_utf8_lossy(&readings::to_text(self.path)).into_owned()
    }
}
