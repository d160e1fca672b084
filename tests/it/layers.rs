//! Imports run only down the table in `docs/architecture.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use syn::visit::{self, Visit};

/// From the top. A module may import only those after it.
const LAYERS: [&str; 12] = [
    "cli",
    "gateway",
    "clouds",
    "terraform",
    "proxy",
    "process",
    "backends",
    "engine",
    "kubernetes",
    "upstream",
    "config",
    "model",
];

/// A path from the crate's root.
type Module = Vec<String>;

/// Collects what one file names of the crate.
struct Imports {
    module: Module,
    found: Vec<Module>,
}

impl Imports {
    fn note(&mut self, path: &[String]) {
        let levels_up = path.iter().take_while(|segment| *segment == "super").count();
        if path[0] == "crate" {
            self.found.push(path[1..].to_vec());
        } else if levels_up > 0 {
            self.found.push([&self.module[..self.module.len() - levels_up], &path[levels_up..]].concat());
        }
    }

    fn note_tree(&mut self, start: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [start, &[name.to_string()]].concat();
        match tree {
            syn::UseTree::Path(path) => self.note_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Name(syn::UseName { ident }) | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.note(&with(ident));
            }
            syn::UseTree::Glob(_) => self.note(start),
            syn::UseTree::Group(group) => group.items.iter().for_each(|item| self.note_tree(start, item)),
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

/// Each import in `source`, with the module that makes it.
fn imports_in(module: &Module, source: &str) -> Vec<(Module, Module)> {
    let mut imports = Imports { module: module.clone(), found: Vec::new() };
    imports.visit_file(&syn::parse_file(source).unwrap());
    imports.found.into_iter().map(|found| (module.clone(), found)).collect()
}

fn all_imports() -> Vec<(Module, Module)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let imports = |file: std::path::PathBuf| {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module = name.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
        imports_in(&module, &std::fs::read_to_string(&file).unwrap())
    };
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).flat_map(imports).collect()
}

fn is_allowed(from: &[String], to: &[String]) -> bool {
    let layer = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let is_folder_in =
        |module: &[String]| Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/")).is_dir();
    match (from, to) {
        // One cloud or back end knows no other.
        ([top, own, ..], [same, other, ..]) if top == same && (top == "clouds" || top == "backends") => {
            own == other || !(is_folder_in(&from[..2]) && is_folder_in(&to[..2]))
        }
        // The sandbox shares nothing with the product, and only commands start it. `fuzz` is for tests.
        ([from, ..], [to, ..]) => {
            from == to
                || from == "lib"
                || to == "fuzz"
                || (from == "cli" && to == "sandbox")
                || layer(from).zip(layer(to)).is_some_and(|(from, to)| from < to)
        }
        _ => false,
    }
}

#[test]
fn no_module_imports_one_above_it() {
    let imports = all_imports();
    assert!(imports.len() > 1000);
    let wrong: Vec<_> = imports.iter().filter(|(from, to)| !is_allowed(from, to)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_files_of_a_cloud_form_no_cycle() {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (from, to) in all_imports() {
        if from.len() > 2 && to.len() > 2 && from[0] == "clouds" && from[..2] == to[..2] && from[2] != to[2] {
            imports.entry(from[..3].to_vec()).or_default().insert(to[..3].to_vec());
        }
    }
    assert!(imports.len() > 10);
    // Whatever is left once no file can be taken off the bottom is in a cycle, or imports one.
    while let Some(bottom) = imports.iter().find(|(_, to)| to.iter().all(|to| !imports.contains_key(to))) {
        imports.remove(&bottom.0.clone());
    }
    assert!(imports.is_empty(), "{imports:#?}");
}

#[test]
fn an_import_from_above_is_seen_however_it_is_written() {
    for (module, source) in [
        ("engine/queue", "use crate::{model::Object, proxy::{self, Hub}};"),
        ("engine/queue", "fn list() { crate::clouds::named(); }"),
        ("terraform", "use super::clouds::*;"),
        ("clouds/linode/port", "mod inner { use super::super::super::digitalocean::KIND as Other; }"),
        ("sandbox/server", "use crate::model::Object;"),
    ] {
        let imports = imports_in(&module.split('/').map(str::to_owned).collect(), source);
        assert!(imports.iter().any(|(from, to)| !is_allowed(from, to)), "{source}");
    }
}

#[test]
fn the_manual_lists_the_layers_in_their_order() {
    let rows = include_str!("../../docs/architecture.md").lines().filter_map(|line| line.strip_prefix("| `"));
    let listed: Vec<_> =
        rows.filter_map(|row| row.split(['/', '.']).next()).filter(|name| LAYERS.contains(name)).collect();
    assert_eq!(listed, LAYERS);
}
