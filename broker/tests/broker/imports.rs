//! The shape of the source: no modules import each other in a circle, and no layer reaches past its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;

const CRATES: [&str; 5] = ["src", "cluster/src", "engine/src", "store/src", "../client/src"];

/// The path of a module or an item, from the root of its crate.
type Name = Vec<String>;

/// What one file says.
#[derive(Default)]
struct Module {
    /// Each name that a `use` brings in, with the path as it is written. A glob has the name `*`.
    uses: Vec<(String, Name)>,
    /// The paths in its code, as they are written.
    paths: BTreeSet<Name>,
}

impl Module {
    fn add_use(&mut self, mut path: Name, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree);
            }
            syn::UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_use(path.clone(), tree))
            }
            syn::UseTree::Glob(_) => self.uses.push(("*".into(), path)),
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                if ident != "self" {
                    path.push(ident.to_string());
                }
                self.uses.push((path.last().unwrap().clone(), path));
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let known = self.uses.len();
        self.add_use(Vec::new(), &item.tree);
        // A re-export is an import only if the file's own code uses it.
        if matches!(item.vis, syn::Visibility::Inherited) {
            self.paths.extend(self.uses[known..].iter().map(|(_, path)| path.clone()));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// The only modules that are written inside another file are tests and lists of re-exports.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(source: &str) -> Self {
        let mut found = Self(BTreeMap::new());
        found.read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source), Vec::new());
        found
    }

    fn read_folder(&mut self, folder: &Path, name: Name) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let mut name = name.clone();
            if !["lib", "mod"].contains(&stem) {
                name.push(stem.into());
            }
            if path.is_dir() {
                self.read_folder(&path, name);
            } else {
                self.add(name, &std::fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn add(&mut self, name: Name, source: &str) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(source).unwrap());
        self.0.insert(name, module);
    }

    /// The module that defines what `path` means in the module `from`. For a name of another crate,
    /// that is the module which names it.
    fn definer(&self, from: &[String], path: &[String]) -> Name {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let child = [from, std::slice::from_ref(first)].concat();
        let used = self.0[from].uses.iter().find(|(name, used)| name == first && used[0] != *first);
        match (first.as_str(), used) {
            ("crate", _) => self.definer(&[], rest),
            ("super", _) => self.definer(&from[..from.len() - 1], rest),
            ("self", _) => self.definer(from, rest),
            _ if self.0.contains_key(&child) => self.definer(&child, rest),
            (_, Some((_, used))) => self.definer(from, &[used, rest].concat()),
            (_, None) => from.to_vec(),
        }
    }

    /// For each module, the other modules whose items it uses.
    fn imports(&self) -> BTreeMap<Name, BTreeSet<Name>> {
        let imports_of = |name: &Name, module: &Module| {
            module
                .paths
                .iter()
                .map(|path| self.definer(name, path))
                .filter(|definer| definer != name)
                .collect()
        };
        self.0.iter().map(|(name, module)| (name.clone(), imports_of(name, module))).collect()
    }

    /// Each import from which further imports lead back to where it began.
    fn circles(&self) -> Vec<String> {
        let imports = self.imports();
        let leads_to = |start: &Name, goal: &Name| {
            let mut seen = BTreeSet::from([start]);
            let mut unvisited = vec![start];
            while let Some(module) = unvisited.pop() {
                unvisited.extend(imports[module].iter().filter(|next| seen.insert(next)));
            }
            seen.contains(goal)
        };
        let all = imports.iter().flat_map(|(from, targets)| targets.iter().map(move |to| (from, to)));
        let in_circles = all.filter(|(from, to)| leads_to(to, from));
        in_circles
            .map(|(from, to)| format!("crate::{} uses crate::{}", from.join("::"), to.join("::")))
            .collect()
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    assert_eq!(CRATES.map(|source| Crate::read(source).circles()), [[""; 0]; CRATES.len()]);
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let mut planted = Crate(BTreeMap::new());
    planted.add(Vec::new(), "mod a; mod b; pub use a::A;");
    planted.add(vec!["a".into()], "pub struct A(super::b::B);");
    planted.add(vec!["b".into()], "use crate::A; pub struct B(Box<A>);");
    assert_eq!(planted.circles(), ["crate::a uses crate::b", "crate::b uses crate::a"]);
}

#[test]
fn each_layer_uses_only_those_that_it_may() {
    let forbidden = [
        ("engine/src", "model", "state"),
        ("engine/src", "model", "leader"),
        ("engine/src", "state", "leader"),
        ("src", "node", "service"),
        ("src", "node", "listeners"),
        ("src", "service", "listeners"),
    ];
    for (source, layer, other) in forbidden {
        let is_in = |name: &Name, layer: &str| name.first().is_some_and(|first| first == layer);
        let mut of_layer = Crate::read(source).imports();
        of_layer.retain(|name, _| is_in(name, layer));
        assert!(!of_layer.is_empty(), "there is no layer {layer}");
        of_layer.retain(|_, imports| imports.iter().any(|import| is_in(import, other)));
        assert!(of_layer.is_empty(), "these modules use {other}: {:?}", of_layer.keys());
    }
}

#[test]
fn no_listener_names_the_node_or_the_engine() {
    let broker = Crate::read("src");
    let listeners =
        Vec::from_iter(broker.0.iter().filter(|(name, _)| name.first().is_some_and(|it| it == "listeners")));
    assert!(listeners.len() > 4);
    for (name, module) in listeners {
        for path in &module.paths {
            let is_the_engine = ["Leader", "State"].iter().any(|name| path[..] == ["reentry_engine", name]);
            let is_the_node = path.starts_with(&["crate".into(), "node".into()]);
            assert!(!is_the_engine && !is_the_node, "{name:?} uses {path:?}");
        }
    }
}
