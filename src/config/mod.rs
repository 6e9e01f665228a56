//! The config file, `/etc/config/shared-state`. `docs/reference/configuration.md` lists the options.

pub mod options;
pub mod registry;
#[cfg(test)]
mod tests;
pub mod uci;

pub use options::{Access, Options};
use registry::Registration;
use uci::{Section, fault};

use crate::error::{Error, Result};
use crate::sync::CommunityKey;

/// The largest config or registry file.
pub const MAX_FILE: usize = 256 * 1024;
/// The whole file.
#[derive(Clone, Default)]
pub struct Config {
    /// The `options` section, or the defaults.
    pub options: Options,
    /// The `dataType` sections that are right.
    pub types: Vec<Registration>,
    /// The first thing that was left out: another `dataType` section, or an option that is
    /// misspelt or in the wrong section. One package's mistake must not stop the daemon.
    pub complaint: Option<Error>,
    /// Every section, as written.
    pub sections: Vec<Section>,
}

impl Config {
    /// Reads the text of a config file.
    pub fn parse(text: &str) -> Result<Self> {
        let mut config = Self { sections: uci::parse(text)?, ..Self::default() };
        let mut options = Section { kind: "".into(), name: "".into(), line: 0, settings: vec![] };
        let mut stray_key = None;
        for section in &config.sections {
            for uci::Setting { name, value, line, .. } in &section.settings {
                let cause = match (is_options(section), options::NAMES.contains(&name.as_str())) {
                    (true, false) => "this option is unknown, and is ignored; check its spelling",
                    (false, true) => "this option is ignored here; move it to the options section",
                    _ => continue,
                };
                config.complaint.get_or_insert_with(|| fault(*line, cause));
                stray_key = stray_key.or(CommunityKey::parse(value).ok().map(|_| *line));
            }
            if is_options(section) {
                options.settings.extend_from_slice(&section.settings);
            } else if section.kind == "dataType" {
                let field = |name| section.get(name).map_or("", |setting| &setting.value);
                let (interval, ttl) = (field("update_interval"), field("ttl"));
                match Registration::new(field("name"), field("scope"), interval, ttl) {
                    Ok(registration) => registry::add(&mut config.types, registration),
                    Err(error) => {
                        let cause = format!("this dataType section is ignored: {}", error.message);
                        config.complaint.get_or_insert(fault(section.line, &cause));
                    }
                }
            }
        }
        config.options = Options::read(&options)?;

        if let (Some(line), None) = (stray_key, &config.options.credentials[0]) {
            let cause = "this key would be ignored, and leave the node open: write it as \
                         'option key' or 'list admin_key', in the options section";
            return Err(fault(line, cause));
        }
        Ok(config)
    }

    /// Whether there is an `options` section. Without one, the file is empty or cut short.
    pub fn has_options(&self) -> bool {
        self.sections.iter().any(is_options)
    }

    /// The file for others to read: without anything that could be a key, wherever it was put.
    pub fn without_keys(&self) -> String {
        let mut sections = self.sections.clone();
        let is_secret =
            |text: &str| text.split(|c: char| !c.is_ascii_hexdigit()).any(|run| run.len() >= 48);
        for section in &mut sections {
            section.settings.retain(|setting| !is_secret(&setting.value));
        }
        uci::render(&sections)
    }
}

/// The Lua program finds the section by its name, and `uci` may leave it anonymous.
fn is_options(section: &Section) -> bool {
    section.kind == "shared-state" || section.name == "options"
}
