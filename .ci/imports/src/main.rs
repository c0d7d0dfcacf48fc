//! Checks that the imports inside a crate run one way: `imports CRATE_DIRECTORY...`
//!
//! 1. A module imports another when it names one of its items, in a `use` or in code. The item
//!    belongs to the module that defines it, so a re-export is no import, and hides none. Test
//!    code and doc comments do not count.
//! 2. Sibling modules do not import each other in a circle, at any level of the module tree. The
//!    items in their parent's own file count as one more sibling.
//! 3. The `mod` lines of `lib.rs` or `main.rs` stand in groups with blank lines between them,
//!    lowest layer first. No module imports from a later group.
//!
//! A file that cannot be read, or a path that cannot be resolved, fails the check. The check knows
//! no types, so it does not see which module defines a method that is called.

// The module tree, and the paths that each module names.
mod tree;

// Source files are read into the tree, and its paths are resolved to imports.
mod read;
mod resolve;

// The rules are checked against the imports.
mod rules;

#[cfg(test)]
mod tests;

use std::{env, path::Path, process::ExitCode};

fn main() -> ExitCode {
    let directories: Vec<_> = env::args_os().skip(1).collect();
    if directories.is_empty() {
        eprintln!("usage: imports CRATE_DIRECTORY...");
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for directory in directories.iter().map(Path::new) {
        let errors = check(directory);
        if errors.is_empty() {
            println!("{}: imports run one way", directory.display());
        }
        for error in errors {
            eprintln!("error: {error}");
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// Returns every error in the library and the binary of the crate in `directory`.
fn check(directory: &Path) -> Vec<String> {
    let mut roots = vec![directory.join("src/lib.rs"), directory.join("src/main.rs")];
    roots.retain(|root| root.exists());
    if roots.is_empty() {
        return vec![format!("{} has no src/lib.rs or src/main.rs", directory.display())];
    }
    let mut errors = Vec::new();
    for root in roots {
        let tree = read::tree(&root, &mut errors);
        let imports = resolve::imports(&tree, &mut errors);
        errors.extend(rules::circles(&imports));
        errors.extend(rules::upward_imports(&tree, &imports));
    }
    errors
}
