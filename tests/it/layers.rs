//! Imports point one way, as ARCHITECTURE.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::support::sandbox::PROJECT;

type Module = Vec<String>;

/// Each module of a crate, with the paths that its `use` lines name within the crate.
fn imports(root: &Path) -> BTreeMap<Module, Vec<Module>> {
    let files = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap);
    let files = files.filter(|file| file.file_type().is_file());
    let of_file = |file: walkdir::DirEntry| {
        let path = file.path().strip_prefix(root).unwrap().with_extension("");
        let mut module: Module = path
            .iter()
            .map(|part| part.to_str().unwrap().into())
            .collect();
        module.pop_if(|last| last == "mod");
        let text = std::fs::read_to_string(file.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod ").next().unwrap();
        let uses = code
            .split("\nuse ")
            .skip(1)
            .map(|rest| rest.split(';').next().unwrap());
        let paths = uses.flat_map(|tree| paths(&module, tree)).collect();
        (module, paths)
    };
    files.map(of_file).collect()
}

/// Of `super::a::{b, c::D}`, the paths to `a::b` and `a::c::D`.
fn paths(module: &Module, tree: &str) -> Vec<Module> {
    let (stem, leaves) = tree.split_once('{').unwrap_or((tree, ""));
    let resolve = |leaf: &str| {
        let mut path = module.clone();
        let whole = format!("{stem}{}", leaf.trim_matches([' ', '\n', '}']));
        for (place, part) in whole.split("::").enumerate() {
            match part {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ if place == 0 => return None,
                name => path.push(name.into()),
            }
        }
        Some(path)
    };
    leaves.split(',').filter_map(resolve).collect()
}

#[test]
fn the_modules_of_a_folder_form_no_circle() {
    for root in ["src", "python/src"] {
        let imports = imports(&Path::new(PROJECT).join(root));
        // An import counts between the two siblings at which its paths part.
        let mut edges = BTreeSet::new();
        for (from, to) in imports
            .iter()
            .flat_map(|(from, all)| all.iter().map(move |to| (from, to)))
        {
            let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            if let (Some(from), Some(to)) = (from.get(..=shared), to.get(..=shared)) {
                edges.extend(imports.contains_key(to).then_some((from, to)));
            }
        }
        // What is left once no edge leads to a dead end or comes from one lies on a circle.
        let mut count = usize::MAX;
        while std::mem::replace(&mut count, edges.len()) > edges.len() {
            let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
            edges.retain(|(from, to)| sources.contains(to) && targets.contains(from));
        }
        let shown = edges
            .iter()
            .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")));
        assert_eq!(shown.collect::<Vec<_>>(), [""; 0], "in {root}");
    }
}
