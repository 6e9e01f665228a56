//! The config file, `/etc/config/shared-state`. `docs/configuration.md` lists the options.

pub mod address;
mod policy;
pub mod registry;
#[cfg(test)]
mod tests;
pub mod uci;

use std::io::Read;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use registry::Registration;
use uci::{Section, fault};

use crate::error::{Error, Result, exit};
use crate::paths;
use crate::paths::Root;
use crate::state::limits::{MAX_AUTHOR, MAX_TTL};
use crate::state::{Limits, TypeOptions};
use crate::sync::{CommunityKey, Credential, PORT};

/// The largest config or registry file.
pub const MAX_FILE: usize = 256 * 1024;
/// What the `options` section may hold.
const NAMES: [&str; 17] = [
    "address",
    "port",
    "hostname",
    "interface",
    "peer",
    "candidates",
    "key",
    "accept_key",
    "accept_keyless",
    "upstream_peers",
    "hook_timeout",
    "max_types",
    "max_state_kib",
    "quota",
    "keep",
    "read_only",
    "admin_key",
];

/// What peers that run upstream's programs may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Off,
    /// Take this node's entries.
    Read,
    /// Take them, and give theirs.
    Write,
}

/// The `options` section.
#[derive(Clone, PartialEq, Eq)]
pub struct Options {
    /// The address to listen on. Only `::` allows discovery.
    pub address: IpAddr,
    /// The port of beacons and sessions.
    pub port: u16,
    /// The author of writes, in place of the system's hostname.
    pub hostname: Option<String>,
    /// The interfaces to find peers on, in place of the default choice.
    pub interfaces: Vec<String>,
    /// Addresses of peers. An interface in one may not exist yet, so they stay text.
    pub peers: Vec<String>,
    /// URLs of Lua peers, without the type.
    pub candidates: Vec<String>,
    /// What lets a native peer in, the preferred first.
    pub credentials: Vec<Credential>,
    /// What upstream peers may do.
    pub upstream: Access,
    /// Seconds that a hook may run.
    pub hook_timeout: u32,
    /// How much the node holds.
    pub limits: Limits,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            address: Ipv6Addr::UNSPECIFIED.into(),
            port: PORT,
            hostname: None,
            interfaces: Vec::new(),
            peers: Vec::new(),
            candidates: Vec::new(),
            credentials: vec![None],
            upstream: Access::Write,
            hook_timeout: 30 * 60,
            limits: Limits::default(),
        }
    }
}

impl Options {
    fn read(section: &Section) -> Result<Self> {
        let mut options = Self::default();
        let (mut key, mut second_key, mut keyless, mut upstream) = (None, None, false, None);
        for uci::Setting { name, value, line, .. } in &section.settings {
            let wrong = |wanted: &str| fault(*line, &format!("option {name} is wrong: {wanted}"));
            let number = |least: u32, most: u32| {
                let number = value.trim_ascii().parse().ok().filter(|n| (least..=most).contains(n));
                number.ok_or_else(|| wrong(&format!("use a number from {least} to {most}")))
            };
            let secret = || CommunityKey::parse(value).map_err(|error| wrong(&error.message));
            match (name.as_str(), value.as_str()) {
                ("address", _) => {
                    options.address = value.parse().map_err(|_| wrong("use an IP address"))?;
                }
                ("port", _) => options.port = number(1, u16::MAX.into())? as u16,
                ("hostname", _) if value.len() > MAX_AUTHOR => return Err(wrong("it is too long")),
                ("hostname", _) => options.hostname = Some(value.clone()),
                ("key", _) => key = Some(secret()?),
                ("accept_key", _) => second_key = Some(secret()?),
                ("accept_keyless", _) => {
                    keyless |= policy::boolean(value).ok_or_else(|| wrong("use 1 or 0"))?;
                }
                ("upstream_peers", "write") => upstream = Some(Access::Write),
                ("upstream_peers", "read") => upstream = Some(Access::Read),
                ("upstream_peers", "off") => upstream = Some(Access::Off),
                ("upstream_peers", _) => return Err(wrong("use write, read or off")),
                ("hook_timeout", _) => options.hook_timeout = number(1, MAX_TTL)?,
                ("max_types", _) => options.limits.types = number(1, 1024)? as usize,
                ("max_state_kib", _) => options.limits.bytes = number(1, 1 << 20)? as usize * 1024,
                _ => {}
            }
        }
        for (line, peer) in section.words("peer") {
            let any_zone = peer.split_once('%').map(|(ip, rest)| {
                format!("{ip}%1{}", rest.find(']').map_or("", |end| &rest[end..]))
            });
            let wrong = "list peer is wrong: use an address such as 192.0.2.1 or fe80::1%br-lan";
            address::parse(any_zone.as_deref().unwrap_or(peer), PORT)
                .map_err(|_| fault(line, wrong))?;
        }
        let list = |name| section.words(name).map(|(_, word)| word.to_owned()).collect();
        (options.interfaces, options.peers) = (list("interface"), list("peer"));
        options.candidates = list("candidates");
        options.upstream =
            upstream.unwrap_or(if key.is_some() { Access::Off } else { Access::Write });
        keyless &= key.is_some();
        options.credentials = vec![key];
        options.credentials.extend(second_key.map(Some).into_iter().chain(keyless.then_some(None)));
        Ok(options)
    }
}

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
                let cause = match (is_options(section), NAMES.contains(&name.as_str())) {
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
        config.policy()?;
        if let (Some(line), None) = (stray_key, &config.options.credentials[0]) {
            let cause = "this key would be ignored, and leave the node open: write it as \
                         'option key' or 'list admin_key', in the options section";
            return Err(fault(line, cause));
        }
        Ok(config)
    }

    /// Reads the config below `root`. A missing file gives the defaults.
    pub fn load(root: &Root) -> Result<Self> {
        let path = root.join(paths::CONFIG);
        let about = |error: Error| error.about(&path.display().to_string());
        let mut config = read_text(&path).and_then(|text| Self::parse(&text)).map_err(about)?;
        config.complaint = config.complaint.map(about);
        Ok(config)
    }

    /// The options about single types.
    pub fn policy(&self) -> Result<TypeOptions> {
        let (mut all, mut sections) = (TypeOptions::default(), self.sections.iter());
        sections
            .try_for_each(|s| if is_options(s) { policy::read(s, &mut all) } else { Ok(()) })?;
        Ok(all)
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
    let length =
        crate::store::or_absent(read).map_err(|e| Error::new(exit::CONFIG, e.to_string()))?;
    if length > MAX_FILE {
        return Err(Error::new(exit::CONFIG, "the file is past the limit of 256 KiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
