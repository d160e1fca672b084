//! Tells a running operation from one whose process died.
//!
//! Each operation holds a file lock, which the kernel drops however the process ends. There are no
//! leases to expire and no clocks to trust.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

pub struct Claim {
    id: String,
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub(super) fn take(directory: &Path) -> io::Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let path = directory.join(&id);
        let lock = File::create_new(&path)?;
        lock.lock()?;
        Ok(Self { id, path, _lock: lock })
    }

    pub fn id(&self) -> &str {
        &self.id
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // A file left behind is unlocked, which means the same.
        fs::remove_file(&self.path).ok();
    }
}

/// Whether some process still holds the operation's claim. Tidies up after one that does not.
pub(super) fn is_held(directory: &Path, id: &str) -> io::Result<bool> {
    // The id comes from a file that others can write, and is about to become a path.
    let Ok(id) = uuid::Uuid::parse_str(id) else { return Ok(false) };
    let path = directory.join(id.to_string());
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        opened => opened?,
    };
    match file.try_lock_shared() {
        Ok(()) => {
            fs::remove_file(path).ok();
            Ok(false)
        }
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
