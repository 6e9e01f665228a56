//! The keys of a scenario's administrators, of its thief, and of simulated nodes. None is secret.

use shared_state::internals::trust::Identity;

/// Two administrators, who take turns by the node that they work on, and a thief's own.
pub const ADMINS: [u8; 2] = [1, 2];
pub const THIEF: u8 = 3;

pub fn admin_file(admin: u8) -> String {
    Identity::file([admin; 32])
}

pub fn node_file(name: &str) -> String {
    let mut secret = [0; 32];
    secret[..8].copy_from_slice(
        &shared_state::internals::codec::binary::hash(name.as_bytes()).to_be_bytes(),
    );
    Identity::file(secret)
}

/// The config's lines for them.
pub fn config(admins: &[u8]) -> String {
    let keys = admins.iter().flat_map(|admin| Identity::parse(admin_file(*admin).as_bytes()));
    keys.map(|key| format!("list admin_key '{}'\n", key.public)).collect()
}
