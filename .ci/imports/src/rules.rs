//! The two rules that imports must keep.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::tree::{Import, Tree};

/// The name of the sibling that stands for the items in the parent's own file.
const OWN_ITEMS: &str = "(own items)";

/// For each sibling, the siblings that it imports, each with the first such import.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a Import<'a>>>;

/// Describes the shortest circle through each module that is in one.
pub fn circles(imports: &[Import]) -> Vec<String> {
    let mut levels = BTreeMap::<&[String], Graph>::new();
    for import in imports {
        let (parent, from, to) = siblings(import);
        levels.entry(parent).or_default().entry(from).or_default().entry(to).or_insert(import);
    }
    let mut errors = Vec::new();
    for (parent, graph) in &levels {
        let parent: String = parent.iter().map(|name| format!("::{name}")).collect();
        let mut reported = BTreeSet::new();
        for circle in graph.keys().filter_map(|start| shortest_circle(graph, start)) {
            if reported.insert(BTreeSet::from_iter(circle.clone())) {
                let edges: String =
                    circle.windows(2).map(|pair| describe(graph[pair[0]][pair[1]])).collect();
                errors.push(format!("circle in crate{parent}: {}{edges}", circle.join(" -> ")));
            }
        }
    }
    errors
}

/// Describes the imports from a later group of `mod` lines, with one error per pair of modules.
pub fn upward_imports(tree: &Tree, imports: &[Import]) -> Vec<String> {
    let mut pairs = BTreeMap::<_, Vec<&Import>>::new();
    for import in imports {
        if let ([], from, to) = siblings(import)
            && let (Some(lower), Some(upper)) = (tree.layers.get(from), tree.layers.get(to))
            && lower < upper
        {
            // Each use of an imported name is an import too, and would only repeat the `use`.
            let listed = pairs.entry((from, to)).or_default();
            if !listed.iter().any(|other| (other.from, &other.to) == (import.from, &import.to)) {
                listed.push(import);
            }
        }
    }
    let error = |((from, to), imports): (_, Vec<&Import>)| {
        let edges: String = imports.into_iter().map(describe).collect();
        format!("upward import: {from} imports {to}, which is in a later group{edges}")
    };
    pairs.into_iter().map(error).collect()
}

/// Returns the closest module that holds both ends of an import, and its child at each end.
fn siblings<'a>(import: &'a Import) -> (&'a [String], &'a str, &'a str) {
    let depth = import.from.iter().zip(&import.to).take_while(|(from, to)| from == to).count();
    let child = |path: &'a [String]| path.get(depth).map_or(OWN_ITEMS, String::as_str);
    (&import.from[..depth], child(import.from), child(&import.to))
}

/// Searches breadth first for a way from `start` back to it. The result has `start` at both ends.
fn shortest_circle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([vec![start]]);
    while let Some(way) = queue.pop_front() {
        for &next in graph.get(way.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [way.as_slice(), &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                queue.push_back(longer);
            }
        }
    }
    None
}

fn describe(import: &Import) -> String {
    let (_, from, to) = siblings(import);
    let path = import.mention.path.join("::");
    format!("\n    {}: {from} -> {to}, by `{path}`", import.mention.location)
}
