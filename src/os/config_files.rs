//! Reading the config and the registry.

use std::io::Read;
use std::path::Path;

use super::{program, system};
use crate::config::registry::Registration;
use crate::config::{Config, MAX_FILE, Options, registry};
use crate::error::{Error, Result, exit};
use crate::paths;
use crate::paths::Root;
use crate::store::or_absent;

/// What LibreMesh's first-boot wizard serves to anybody.
const PUBLIC: [&str; 2] = ["etc/config/lime-community", "etc/lime-assets/community"];

/// Reads the config below `root`. A missing file gives the defaults.
pub fn load_config(root: &Root) -> Result<Config> {
    let is_overridden = root.join(paths::CONFIG_OVERRIDE).exists();
    let path = root.join(if is_overridden { paths::CONFIG_OVERRIDE } else { paths::CONFIG });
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

/// What other files say that the config does not, or that they should not.
pub fn problems(root: &Root, options: &Options) -> Vec<String> {
    let mut problems = Vec::new();
    if !system::read(root.join(paths::UNCOMMITTED)).is_empty() {
        problems.push(
            "'uci' shows changes that are not in force; run 'uci commit shared-state' and reload, or \
             'uci revert shared-state'".into(),
        );
    }
    let mut public = Vec::from(PUBLIC.map(|path| root.join(path)));
    while let Some(path) = public.pop() {
        if !path.is_symlink() {
            public.append(&mut program::listed(&path));
        }
        if reveals_key(&read_text(&path).unwrap_or_default().to_ascii_lowercase(), options) {
            problems.push(format!(
                "{} has a community key, and LibreMesh gives that file to anybody; take the key out, and \
                 change it with 'uci' on each router",
                path.display()
            ));
        }
    }
    problems
}

/// Whether a text has one of this node's keys, or sets one.
fn reveals_key(text: &str, options: &Options) -> bool {
    let sets_key = |line: &str| {
        let settings = ["shared-state.options.key=", "shared-state.options.accept_key="];
        !line.trim_ascii().starts_with('#') && settings.iter().any(|setting| line.contains(setting))
    };
    text.lines().any(sets_key)
        || options.credentials.iter().flatten().any(|key| text.contains(&hex::encode(key.0)))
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
