//! Registered expiring types, and the C++ program's file of them.

use crate::codec::json;
use crate::codec::json::{Members, Object};
use crate::entry::limits::MAX_TTL;
use crate::entry::upstream::shape::{read_wide, wide};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, excerpt};
use crate::time::Duration;

/// How long an entry lives that Lua's `insert` has written.
pub const DEFAULT_TTL: Duration = Duration::from_mins(60);

/// What is known of a registered type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// The type, which is expiring.
    pub id: TypeId,
    /// Upstream's word for how far the type should spread. Neither it nor this program acts on it.
    pub scope: String,
    /// Seconds between exchanges with C++ peers.
    pub interval: u32,
    /// Seconds that an entry lives, before the interval is added.
    pub ttl: u32,
}

/// Reads a positive number of seconds.
pub fn seconds(what: &str, text: &str) -> Result<u32> {
    let number = text.trim_ascii().parse().ok().filter(|seconds| (1..=MAX_TTL).contains(seconds));
    number.ok_or_else(|| {
        Error::input(format!("{what} is {}: use 1 to {MAX_TTL} seconds", excerpt(text)))
    })
}

impl Registration {
    /// Checks the four fields.
    pub fn new(name: &str, scope: &str, interval: &str, ttl: &str) -> Result<Self> {
        Ok(Self {
            id: TypeId::new(Kind::Expiring, name)?,
            scope: scope.into(),
            interval: seconds("update_interval", interval)?,
            ttl: seconds("ttl", ttl)?,
        })
    }

    /// How long an insert lives.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.ttl + self.interval + 1)
    }
}

/// How long an entry of an expiring type lives unless a TTL is given: the registered lifetime or, as in
/// Lua, an hour.
pub fn default_ttl(registrations: &[Registration], id: &TypeId) -> Duration {
    find(registrations, id).map_or(DEFAULT_TTL, Registration::lifetime)
}

/// A type's registration.
pub fn find<'a>(registrations: &'a [Registration], id: &TypeId) -> Option<&'a Registration> {
    registrations.iter().find(|known| known.id == *id)
}

/// Adds a registration, in place of one for the same type.
pub fn add(registrations: &mut Vec<Registration>, new: Registration) {
    registrations.retain(|known| known.id != new.id);
    registrations.insert(registrations.partition_point(|known| known.id < new.id), new);
}

/// Reads `shared-state-async.conf`.
pub fn parse(text: &str) -> Result<Vec<Registration>> {
    let mut registrations = Vec::new();
    for row in json::elements(Members::parse(text)?.get("mTypeConf").unwrap_or_default())? {
        let fields = Members::parse(Members::parse(row)?.require("value")?)?;
        let number = |name| Ok::<_, Error>(read_wide(fields.require(name)?)?.to_string());
        let (name, scope) = (fields.string("mName")?, fields.string("mScope")?);
        let new =
            Registration::new(&name, &scope, &number("mUpdateInterval")?, &number("mBleachTTL")?);
        add(&mut registrations, new.map_err(|error| error.about(&excerpt(&name)))?);
    }
    Ok(registrations)
}

/// Writes `shared-state-async.conf`.
pub fn render(registrations: &[Registration]) -> String {
    let row = |registration: &Registration| {
        let mut fields = Object::default();
        fields.text("mName", registration.id.name()).text("mScope", &registration.scope);
        fields.raw("mUpdateInterval", &wide(registration.interval.into()));
        fields.raw("mBleachTTL", &wide(registration.ttl.into()));
        Object::default().text("key", registration.id.name()).raw("value", &fields.end()).end()
    };
    let rows: Vec<String> = registrations.iter().map(row).collect();
    Object::default().raw("mTypeConf", &json::array(&rows)).end() + "\n"
}
