//! Matching a request against the routes, under each variant of its method and path.

use http::Method;
use memchr::memchr;
use smallvec::SmallVec;

use super::{
    Pattern,
    folding::Pieces,
    overrides::{self, Methods},
    tree::{Ending, Leaf, RouteEntry, Tree, Wanted},
    variants::{self, Suffixed},
};
use crate::request::{RequestHead, spelling};

#[derive(Debug, Default)]
pub(crate) struct RouteTable {
    as_sent: Tree,
    folded: Tree,
    has_routes: bool,
    has_methods: bool,
    has_shadow_only: bool,
}

/// One variant of a request, and the route that it matches.
#[derive(Clone, Copy)]
pub(crate) struct RouteMatch<'a> {
    leaf: Option<&'a Leaf>,
    path: &'a [u8],
    pub(crate) method: &'a Method,
    is_decoded: bool,
    /// Whether the variant adds only its own route's policies, and neither `global` nor a wider
    /// route's.
    pub(crate) is_supplementary: bool,
}

type Visit<'v> = &'v mut dyn FnMut(RouteMatch<'_>);

impl RouteTable {
    /// Adds a route. The error is the index of a route that already matches the same requests.
    pub(crate) fn insert(
        &mut self,
        pattern: &Pattern,
        route: usize,
        is_shadow_only: bool,
    ) -> Result<(), usize> {
        let [as_sent, decoded, folded] = pattern.forms();
        // The route that wins when a shadow-only one is left out may not be plain.
        let entry = RouteEntry {
            method: pattern.method.clone(),
            route,
            is_plain: pattern.is_plain() && !is_shadow_only,
            is_shadow_only,
        };
        self.has_routes = true;
        self.has_methods |= pattern.method.is_some();
        self.has_shadow_only |= is_shadow_only;
        self.folded.insert(&decoded, entry.clone())?;
        if folded != decoded {
            self.folded.insert(&folded, entry.clone())?;
        }
        self.as_sent.insert(&as_sent, entry)
    }

    /// The same variant, matched as if the routes that only have shadow limits were absent.
    pub(crate) fn without_shadow_only<'a>(&'a self, variant: &RouteMatch<'a>) -> RouteMatch<'a> {
        let tree = if variant.is_decoded { &self.folded } else { &self.as_sent };
        let wanted = Wanted { method: variant.method, skips_shadow_only: true };
        RouteMatch { leaf: tree.find(variant.path, wanted), ..*variant }
    }

    /// Visits each variant, the one as sent first. They may match the same route.
    pub(crate) fn each_match(&self, head: &RequestHead<'_>, mut visit: impl FnMut(RouteMatch<'_>)) {
        match self.sole_match(head) {
            Some(sole) => visit(sole),
            None => self.each_odd_match(head, &mut visit),
        }
    }

    /// The one variant that stands for all, if they plainly agree.
    fn sole_match<'a>(&'a self, head: &RequestHead<'a>) -> Option<RouteMatch<'a>> {
        let leaf = if self.has_routes { self.sole_leaf(head)? } else { None };
        Some(RouteMatch::decoded(leaf, head.path().as_bytes(), head.method()))
    }

    /// The leaf that all variants match. The outer `None` means that they may differ, and the inner
    /// one that no route matches.
    fn sole_leaf(&self, head: &RequestHead<'_>) -> Option<Option<&Leaf>> {
        let (method, path) = (head.method(), head.path().as_bytes());
        if !variants::is_plain(path)
            || method.as_str().bytes().any(|it| it.is_ascii_lowercase())
            || variants::without_front_controller(path).is_some()
            || overrides::any(head, self.has_methods)
        {
            return None;
        }
        // Only a plain pattern can match a plain path as sent, so if a plain one wins among all,
        // the variants agree.
        let leaf = self.folded.find(path, method.into());
        let mut is_sole = leaf.is_none_or(|leaf| leaf.entry.is_plain);
        self.each_without_suffix(&RouteMatch::decoded(leaf, path, method), &mut |_| {
            is_sole = false
        });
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
            visit(RouteMatch { is_decoded: false, ..RouteMatch::decoded(leaf, path, method) });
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
        let decoded = variants::decode(path);
        read(variants::without_trailing_slash(&decoded));
        let pieces = Pieces::of(&decoded);
        pieces.combinations().for_each(|quirks| read(&pieces.fold(quirks)));
    }

    /// Visits a decoded path, and what frameworks make of it before they route it.
    fn each_route(&self, path: &[u8], method: &Method, visit: Visit<'_>) {
        let find = |path| RouteMatch::decoded(self.folded.find(path, method.into()), path, method);
        let whole = find(path);
        visit(whole);
        self.each_without_suffix(&whole, visit);
        let Some(inner) = variants::without_front_controller(path).map(find) else { return };
        // A rule that spells out `/index.php` was written for this path, so it still replaces
        // `global` and a rule for all paths.
        if self.enforced(&whole).leaf.is_some_and(|leaf| leaf.names_front_controller) {
            let shadow_only = Some(inner).filter(RouteMatch::is_shadow_only);
            (shadow_only.into_iter().chain([self.enforced(&inner)]))
                .filter(|it| it.leaf.is_some_and(|leaf| !leaf.matches_every_path()))
                .for_each(|it| visit(RouteMatch { is_supplementary: true, ..it }));
        } else {
            visit(inner);
        }
        self.each_without_suffix(&inner, visit);
    }

    /// Visits `/login` for `/login.json`, if its rule ends more definitely than the whole path's.
    /// So a parameter never loses its own suffix.
    fn each_without_suffix(&self, whole: &RouteMatch<'_>, visit: Visit<'_>) {
        if (whole.ending() < Ending::Text || whole.is_shadow_only())
            && memchr(b'.', whole.path).is_some()
        {
            for suffixed in
                [Suffixed::of(whole.path), Suffixed::of_script(whole.path)].into_iter().flatten()
            {
                self.each_stem(whole, suffixed, visit);
            }
        }
    }

    fn each_stem(&self, whole: &RouteMatch<'_>, suffixed: Suffixed<'_>, visit: Visit<'_>) {
        let method = whole.method;
        if matches!(*method, Method::GET | Method::HEAD) && suffixed.is_asset() {
            return;
        }
        let first_to_count = |whole: &RouteMatch<'_>, skips_shadow_only| {
            let find = |path| RouteMatch {
                is_supplementary: true,
                ..RouteMatch::decoded(
                    self.folded.find(path, Wanted { method, skips_shadow_only }),
                    path,
                    method,
                )
            };
            suffixed.stems().map(find).find(|stem| stem.ending() > whole.ending())
        };
        if self.has_shadow_only {
            first_to_count(whole, false)
                .filter(RouteMatch::is_shadow_only)
                .into_iter()
                .for_each(&mut *visit);
        }
        first_to_count(&self.enforced(whole), true).into_iter().for_each(visit);
    }

    fn enforced<'a>(&'a self, variant: &RouteMatch<'a>) -> RouteMatch<'a> {
        if variant.is_shadow_only() { self.without_shadow_only(variant) } else { *variant }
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
        read(method, &mut |variant| {
            let what = (variant.route(), variant.path.as_ptr_range(), variant.is_supplementary);
            // The route behind a shadow-only one may depend on the method.
            if !seen.contains(&what) {
                seen.extend((!variant.is_shadow_only()).then_some(what));
                visit(variant);
            }
        });
    }
}

impl<'a> RouteMatch<'a> {
    fn decoded(leaf: Option<&'a Leaf>, path: &'a [u8], method: &'a Method) -> Self {
        Self { leaf, path, method, is_decoded: true, is_supplementary: false }
    }

    pub(crate) fn route(&self) -> Option<usize> {
        self.leaf.map(|leaf| leaf.entry.route)
    }

    fn is_shadow_only(&self) -> bool {
        self.leaf.is_some_and(|leaf| leaf.entry.is_shadow_only)
    }

    fn ending(&self) -> Ending {
        self.leaf.map_or(Ending::Parameter, |leaf| leaf.ending)
    }

    /// The value of the route's parameter number `index`, decoded and in its canonical spelling.
    pub(crate) fn param(&self, index: usize) -> Option<spelling::Buffer> {
        let value = self.leaf?.param(index, self.path)?;
        let value = variants::without_trailing_slash(value);
        let text = if self.is_decoded {
            variants::to_text(value)
        } else {
            variants::to_text(&variants::decode(value))
        };
        Some(spelling::param(&text))
    }

    /// The path as this variant has it.
    pub(crate) fn path(&self) -> String {
        String::from_utf8_lossy(&variants::to_text(self.path)).into_owned()
    }
}
