//! Follows each path, through any re-exports, to the module that defines what it names.

use crate::tree::{Import, MentionKind, ModulePath, Tree, is_anchored};

/// Returns every import in the crate. A local path that leads nowhere is an error.
pub fn imports<'a>(tree: &'a Tree, errors: &mut Vec<String>) -> Vec<Import<'a>> {
    let mut imports = Vec::new();
    for (from, module) in &tree.modules {
        for mention in &module.mentions {
            let targets = Resolver { tree, in_progress: Vec::new() }.resolve(from, &mention.path);
            if targets.is_empty() {
                let path = mention.path.join("::");
                errors.push(format!("{}: cannot resolve `{path}`", mention.location));
            }
            for target in targets {
                let to = match (target, mention.kind) {
                    (_, MentionKind::Reexport) => continue,
                    (Target::Item(to), _) | (Target::Module(to), MentionKind::Glob) => to,
                    // Naming an ancestor imports none of its items. In code, a path that ends at
                    // a module is a variable of the same name.
                    (Target::Module(to), MentionKind::Use) if !from.starts_with(&to) => to,
                    _ => continue,
                };
                if to != *from {
                    imports.push(Import { from, to, mention });
                }
            }
        }
    }
    imports
}

enum Target {
    Module(ModulePath),
    /// An item, given by the module that defines it.
    Item(ModulePath),
    /// Something from another crate, or a name that is local to a function.
    Foreign,
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The names being looked up, so that globs which import each other do not recurse forever.
    in_progress: Vec<Vec<String>>,
}

impl Resolver<'_> {
    /// Returns what `path` means in `module`. It can mean several things, because platforms
    /// differ and because a function may share its name with a module.
    fn resolve(&mut self, module: &ModulePath, path: &[String]) -> Vec<Target> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let mut targets = self.look_up(module, first);
        if targets.is_empty() && !is_anchored(path) {
            return vec![Target::Foreign];
        }
        for name in rest {
            let is_module = |target: &Target| matches!(target, Target::Module(_));
            if !targets.iter().any(is_module) {
                // The rest of the path names a variant or an associated item.
                break;
            }
            targets = self.look_up_in(targets, name);
        }
        targets
    }

    fn look_up_in(&mut self, targets: Vec<Target>, name: &str) -> Vec<Target> {
        let look_up = |target| match target {
            Target::Module(module) => self.look_up(&module, name),
            _ => Vec::new(),
        };
        targets.into_iter().flat_map(look_up).collect()
    }

    fn look_up(&mut self, module: &ModulePath, name: &str) -> Vec<Target> {
        match (name, module.split_last()) {
            ("crate", _) => return vec![Target::Module(Vec::new())],
            ("self", _) => return vec![Target::Module(module.clone())],
            ("super", Some((_, parent))) => return vec![Target::Module(parent.to_vec())],
            _ => {}
        }
        let mut targets = Vec::new();
        let child = [module.as_slice(), &[name.to_owned()]].concat();
        if self.tree.modules.contains_key(&child) {
            targets.push(Target::Module(child.clone()));
        }
        if self.tree.modules[module].items.contains(name) {
            targets.push(Target::Item(module.clone()));
        }
        if !self.in_progress.contains(&child) {
            self.in_progress.push(child);
            self.add_indirect(module, name, &mut targets);
            self.in_progress.pop();
        }
        targets
    }

    /// Adds what `name` means through a `use`, or failing that through a glob or a macro.
    fn add_indirect(&mut self, path: &ModulePath, name: &str, targets: &mut Vec<Target>) {
        let module = &self.tree.modules[path];
        for (_, original) in module.aliases.iter().filter(|(alias, _)| alias == name) {
            targets.extend(self.resolve(path, original));
        }
        if targets.is_empty() {
            for glob in &module.globs {
                let sources = self.resolve(path, glob);
                targets.extend(self.look_up_in(sources, name));
            }
        }
        if targets.is_empty() && module.macro_words.contains(name) {
            targets.push(Target::Item(path.clone()));
        }
    }
}
