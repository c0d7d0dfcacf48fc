//! Reads a crate's source files into a [`Tree`].

use std::{
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use syn::{
    Attribute, Expr, Item, ItemMod, Lit, Meta, Token, UseTree, Visibility,
    ext::IdentExt,
    punctuated::Punctuated,
    spanned::Spanned,
    visit::{self, Visit},
};

use crate::tree::{Mention, MentionKind, Module, ModulePath, Tree, is_anchored};

/// Reads the crate whose `lib.rs` or `main.rs` is `root`.
pub fn tree(root: &Path, errors: &mut Vec<String>) -> Tree {
    let mut tree = Tree::default();
    let directory = root.with_file_name("");
    Reader { tree: &mut tree, errors, module: Vec::new(), file: root, directory }.read_file();
    tree
}

/// Reads one module, and starts another reader for each of its children.
struct Reader<'a> {
    tree: &'a mut Tree,
    errors: &'a mut Vec<String>,
    module: ModulePath,
    file: &'a Path,
    /// The directory that holds the files of the module's children.
    directory: PathBuf,
}

impl Reader<'_> {
    fn read_file(&mut self) {
        let parsed =
            fs::read_to_string(self.file).map_err(|error| error.to_string()).and_then(|text| {
                Ok((syn::parse_file(&text).map_err(|error| error.to_string())?, text))
            });
        match parsed {
            Ok((file, text)) => {
                if self.module.is_empty() {
                    self.read_layers(&file.items, &text);
                }
                self.read_items(&file.items);
            }
            Err(error) => self.errors.push(format!("cannot read {}: {error}", self.file.display())),
        }
    }

    fn read_layers(&mut self, items: &[Item], text: &str) {
        for item in items {
            if let Item::Mod(module) = item {
                // Two `mod` lines are in one group when as many blank lines precede each.
                let before = text.lines().take(module.ident.span().start().line);
                let blank_lines = before.filter(|line| line.trim().is_empty()).count();
                self.tree.layers.insert(name(&module.ident), blank_lines);
            }
        }
    }

    fn read_items(&mut self, items: &[Item]) {
        // An empty module must be in the tree too.
        self.current();
        for item in items {
            let (attributes, defined) = attributes_and_name(item);
            if is_test_only(attributes) {
                continue;
            }
            self.current().items.extend(defined.map(name));
            if let Item::Macro(call) = item {
                let words = words(call.mac.tokens.clone());
                if call.mac.path.is_ident("include") || words.iter().any(|word| word == "mod") {
                    self.error(call.span(), "cannot read the code that this macro adds");
                }
                self.current().macro_words.extend(words);
            }
            self.visit_item(item);
        }
    }

    fn read_child(&mut self, child: &ItemMod, file: &Path, directory: PathBuf) {
        let module = [self.module.as_slice(), &[name(&child.ident)]].concat();
        let mut reader = Reader { tree: self.tree, errors: self.errors, module, file, directory };
        match &child.content {
            Some((_, items)) => reader.read_items(items),
            None => reader.read_file(),
        }
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Vec<String>, is_reexport: bool) {
        let kind = |kind| if is_reexport { MentionKind::Reexport } else { kind };
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(name(&step.ident));
                return self.read_use(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use(tree, path.clone(), is_reexport);
                }
                return;
            }
            UseTree::Glob(glob) => {
                self.current().globs.push(path.clone());
                return self.mention(path, kind(MentionKind::Glob), glob.span());
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(name(&leaf.rename))),
        };
        if last != "self" {
            path.push(name(last));
        }
        if let Some(alias) = rename.or_else(|| path.last().cloned()) {
            self.current().aliases.push((alias, path.clone()));
        }
        self.mention(path, kind(MentionKind::Use), last.span());
    }

    /// Finds the paths in the arguments of a macro or an attribute, which `syn` does not parse.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is = |at: usize, mark: char| match tokens.get(at) {
            Some(TokenTree::Punct(punct)) => punct.as_char() == mark,
            _ => false,
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let is_member = at > 0 && is(at - 1, '.') && !(at > 1 && is(at - 2, '.'));
            at += 1;
            match token {
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                TokenTree::Ident(first) if !is_member => {
                    let mut path = vec![name(first)];
                    while is(at, ':') && is(at + 1, ':') && !is(at + 2, '<') {
                        // A `$name` or `{..}` stays in the path, which then fails to resolve.
                        path.extend(tokens.get(at + 2).map(|next| match next {
                            TokenTree::Ident(next) => name(next),
                            other => other.to_string(),
                        }));
                        at += 3;
                    }
                    self.mention(path, MentionKind::Code, first.span());
                }
                _ => {}
            }
        }
    }

    /// Finds the paths that an attribute quotes, as in `#[serde(with = "crate::period")]`.
    fn read_quoted_paths(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.read_quoted_paths(group.stream()),
                TokenTree::Literal(literal) => {
                    if let Lit::Str(text) = Lit::new(literal)
                        && let Ok(path) = text.parse::<syn::Path>()
                        && path.segments.len() > 1
                    {
                        self.visit_path(&path);
                    }
                }
                _ => {}
            }
        }
    }

    fn mention(&mut self, path: Vec<String>, kind: MentionKind, span: Span) {
        // In code, a lone `self`, `super` or `crate` is a receiver or a visibility.
        if kind == MentionKind::Code && path.len() == 1 && is_anchored(&path) {
            return;
        }
        let location = self.location(span);
        self.current().mentions.push(Mention { path, kind, location });
    }

    fn current(&mut self) -> &mut Module {
        self.tree.modules.entry(self.module.clone()).or_default()
    }

    fn location(&self, span: Span) -> String {
        format!("{}:{}", self.file.display(), span.start().line)
    }

    fn error(&mut self, span: Span, message: &str) {
        self.errors.push(format!("{}: {message}", self.location(span)));
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item_mod(&mut self, child: &ItemMod) {
        let directory = self.directory.join(name(&child.ident));
        if child.content.is_some() {
            return self.read_child(child, self.file, directory);
        }
        // Every file that some platform uses is read, so the result is the same on all of them.
        let mut has_default_file = true;
        for attribute in &child.attrs {
            let conditional = arguments(&attribute.meta, "cfg_attr");
            for path in conditional.iter().chain([&attribute.meta]).filter_map(path_attribute) {
                let file = self.file.with_file_name(path);
                self.read_child(child, &file, file.with_file_name(""));
            }
            has_default_file &= !attribute.path().is_ident("path");
        }
        if has_default_file {
            let flat = directory.with_extension("rs");
            let file = if flat.exists() { flat } else { directory.join("mod.rs") };
            self.read_child(child, &file, directory);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.read_use(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_item_extern_crate(&mut self, item: &syn::ItemExternCrate) {
        if item.ident == "self" {
            self.error(item.span(), "cannot follow a second name for this crate");
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let names = path.segments.iter().map(|segment| name(&segment.ident)).collect();
            self.mention(names, MentionKind::Code, path.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.read_tokens(list.tokens.clone());
            self.read_quoted_paths(list.tokens.clone());
        }
    }

    // `pub(in crate::a)` names a module without importing it.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn name(ident: &Ident) -> String {
    ident.unraw().to_string()
}

fn words(tokens: TokenStream) -> Vec<String> {
    let words_of = |token| match token {
        TokenTree::Ident(ident) => vec![name(&ident)],
        TokenTree::Group(group) => words(group.stream()),
        _ => Vec::new(),
    };
    tokens.into_iter().flat_map(words_of).collect()
}

fn attributes_and_name(item: &Item) -> (&[Attribute], Option<&Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Mod(item) => (&item.attrs, None),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Union(item) => (&item.attrs, Some(&item.ident)),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        let path = condition.path();
        path.is_ident("test")
            || path.is_ident("doctest")
            || arguments(condition, "all").iter().any(needs_test)
    }
    attributes.iter().any(|attribute| arguments(&attribute.meta, "cfg").iter().any(needs_test))
}

/// Returns the arguments of `meta` if it is written `function(..)`.
fn arguments(meta: &Meta, function: &str) -> Punctuated<Meta, Token![,]> {
    match meta {
        Meta::List(list) if list.path.is_ident(function) => {
            list.parse_args_with(Punctuated::parse_terminated).unwrap_or_default()
        }
        _ => Punctuated::new(),
    }
}

/// Returns the file that `meta` names if it is written `path = ".."`.
fn path_attribute(meta: &Meta) -> Option<String> {
    let Meta::NameValue(pair) = meta else { return None };
    let Expr::Lit(syn::ExprLit { lit: Lit::Str(file), .. }) = &pair.value else { return None };
    pair.path.is_ident("path").then(|| file.value())
}
