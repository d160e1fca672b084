//! The providers that `init` has locked and installed. Terraform does not check one that it is handed.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{self, SHA256};
use base64::Engine;
use hcl_edit::structure::{Block, Body};

use crate::{
    model::{printable, quoted, text},
    terraform::{Provider, Providers},
};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Clone)]
pub struct Package {
    pub provider: &'static Provider,
    pub address: String,
    pub version: semver::Version,
    hashes: Vec<String>,
    directory: PathBuf,
}

/// The provider at an address, if poolshim has rules for it.
pub fn provider_at(providers: Providers, address: &str) -> Option<&'static Provider> {
    providers.iter().copied().find(|provider| provider.names.contains(&type_name(address)))
}

fn type_name(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or(address)
}

/// The locked providers that poolshim has rules for. `None` if there is no lock file.
pub fn locked(
    providers: Providers,
    working_directory: &Path,
    data_directory: &Path,
) -> anyhow::Result<Option<Vec<Package>>> {
    let bytes = match fs::read(working_directory.join(LOCK_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    let file: Body = text::decode(&bytes).context("it is not UTF-8 text")?.parse()?;
    let known = file.get_blocks("provider").filter_map(|lock| {
        let address = lock.labels.first()?.as_str().to_owned();
        Some((provider_at(providers, &address)?, address, lock))
    });
    let package = |(provider, address, lock): (_, String, &Block)| {
        let value = |name| lock.body.get_attribute(name).map(|attribute| &attribute.value);
        let version = value("version").and_then(|version| version.as_str()).context("a provider has no `version`")?;
        let version: semver::Version = version.parse()?;
        // With no hashes any package is accepted, so a list that cannot be read must not count as empty.
        let hashes = value("hashes").map_or(Some(Vec::new()), |hashes| {
            hashes.as_array()?.iter().map(|hash| hash.as_str().map(str::to_owned)).collect()
        });
        let hashes = hashes.context("a provider's `hashes` are not a list of strings")?;
        let parts: Vec<_> = address.split('/').collect();
        ensure!(
            parts.len() == 3 && parts.iter().all(|part| !part.starts_with('.') && !part.is_empty()),
            "{} is no address",
            quoted(&address)
        );
        let directory = data_directory.join("providers").join(&address).join(version.to_string());
        Ok(Package { provider, address, version, hashes, directory })
    };
    known.map(package).collect::<anyhow::Result<_>>().map(Some)
}

impl Package {
    /// Its executable, once the package matches the lock file. It reads every byte, so it blocks.
    pub fn verified(&self) -> anyhow::Result<PathBuf> {
        let name = format!("provider {} {}", printable(&self.address), self.version);
        let missing = || format!("{name} is not installed\nhint: run `terraform init`");
        // An Intel Terraform on an ARM Mac installs for its own platform, not ours.
        let mut platforms: Vec<_> =
            fs::read_dir(&self.directory).ok().with_context(missing)?.flatten().map(|entry| entry.path()).collect();
        platforms.sort_by_key(|platform| !platform.ends_with(own_platform()));
        let directory = platforms.into_iter().find(|platform| platform.is_dir()).with_context(missing)?;

        let checksum = checksum(&directory).with_context(|| format!("cannot read {name}"))?;
        // Terraform, too, accepts any package for a lock that has no checksum.
        ensure!(
            self.hashes.is_empty() || self.hashes.contains(&checksum),
            "{name} as installed matches no checksum in `{LOCK_FILE}`, so it was not started\n\
             hint: delete the installed copy, and run `terraform init`"
        );
        let start = format!("terraform-provider-{}", type_name(&self.address));
        let is_executable = |path: &PathBuf| {
            let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&start));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.'])) && path.is_file()
        };
        fs::read_dir(&directory)?.flatten().map(|entry| entry.path()).filter(is_executable).min().with_context(missing)
    }
}

/// In Go's words.
fn own_platform() -> String {
    let (system, processor) = (std::env::consts::OS, std::env::consts::ARCH);
    format!(
        "{}_{}",
        system.replace("macos", "darwin"),
        processor.replace("x86_64", "amd64").replace("aarch64", "arm64")
    )
}

/// Go's directory hash: of a line for each file, in the order of their names.
fn checksum(directory: &Path) -> anyhow::Result<String> {
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(directory) {
        let path = entry?.into_path();
        if !path.is_dir() {
            files.insert(path.strip_prefix(directory)?.to_string_lossy().into_owned(), path);
        }
    }
    let (mut whole, mut buffer) = (digest::Context::new(&SHA256), vec![0; 256 << 10]);
    for (name, path) in files {
        let (mut file, mut content) = (File::open(path)?, digest::Context::new(&SHA256));
        while let length @ 1.. = file.read(&mut buffer)? {
            content.update(&buffer[..length]);
        }
        whole.update(format!("{}  {name}\n", hex::encode(content.finish())).as_bytes());
    }
    Ok(format!("h1:{}", base64::engine::general_purpose::STANDARD.encode(whole.finish())))
}
