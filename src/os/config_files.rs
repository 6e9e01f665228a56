//! Reading the config and the registry.

use std::io::Read;
use std::path::Path;

use crate::config::registry::Registration;
use crate::config::{Config, MAX_FILE, registry};
use crate::error::{Error, Result, exit};
use crate::paths;
use crate::paths::Root;
use crate::store::or_absent;

/// Reads the config below `root`. A missing file gives the defaults.
pub fn load_config(root: &Root) -> Result<Config> {
    let path = root.join(paths::CONFIG);
    let about = |error: Error| error.about(&path.display().to_string());
    let mut config = read_text(&path).and_then(|text| Config::parse(&text)).map_err(about)?;
    config.complaint = config.complaint.map(about);
    Ok(config)
}

/// The types that `register` added.
pub fn load_registry(root: &Root) -> Result<Vec<Registration>> {
    let path = root.join(paths::REGISTRY);
    let registrations = read_text(&path).and_then(|text| registry::parse(&text));
    registrations.map_err(|error| error.about(&path.display().to_string()))
}

/// A small file's text, or none if it is missing. uci takes any bytes, in comments too.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes));
    let length = or_absent(read).map_err(|e| Error::new(exit::CONFIG, e.to_string()))?;
    if length > MAX_FILE {
        return Err(Error::new(exit::CONFIG, "the file is past the limit of 256 KiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
