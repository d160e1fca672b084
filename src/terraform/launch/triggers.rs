//! Whether a configuration has `replace_triggered_by`, which Terraform never tells a provider.

use std::{fs, io, path::Path};

use serde::Deserialize;

use super::invocation::Invocation;

const ARGUMENT: &[u8] = b"replace_triggered_by";
const ENDINGS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

/// What `init` has recorded of the modules.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Module>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Module {
    dir: String,
}

/// Whatever cannot be read may have it.
pub fn may_be_in(invocation: &Invocation) -> bool {
    let search = || -> io::Result<bool> {
        let manifest: Manifest = match fs::read(invocation.data_directory().join("modules/modules.json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Manifest::default(),
            read => serde_json::from_slice(&read?)?,
        };
        let root = invocation.working_directory();
        let mut directories = manifest.modules.iter().map(|module| module.dir.as_str()).chain(["."]);
        directories.try_fold(false, |is_found, directory| Ok(is_found || is_in(&root.join(directory))?))
    };
    search().unwrap_or(true)
}

fn is_in(module: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(module)? {
        let path = entry?.path();
        if ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending))
            && memchr::memmem::find(&fs::read(path)?, ARGUMENT).is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}
