//! Finding the public key of the node that an administrator names. A name is only what a node says of itself, so a
//! name that two keys have gives an error, and never a guess.

use super::{Node, roster};
use crate::error::{Error, Result, excerpt};
use crate::state::State;
use crate::trust::membership::{FINGERPRINT, fingerprint};
use crate::trust::{Verb, signing};

#[derive(Clone)]
pub struct Named {
    pub name: String,
    /// In hexadecimal.
    pub key: String,
}

impl Named {
    pub fn label(&self) -> String {
        format!("{} ({})", self.name, fingerprint(&self.key))
    }
}

/// Adds a node to a list, unless that has its key under this name, or the key is none.
pub fn add(list: &mut Vec<Named>, name: &str, key: &str) {
    let is_key =
        key.len() == 64 && key.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    if is_key && !list.iter().any(|it| it.key == key && it.name == name) {
        list.push(Named { name: name.into(), key: key.into() });
    }
}

/// The nodes that are listed with a key, and then the admitted ones under the names that they had then.
pub fn known(state: &State) -> Vec<Named> {
    let mut all = Vec::new();
    for row in roster::listed(state).iter() {
        add(&mut all, &row.name, &row.public_key);
    }
    for admission in state.trust.statements.iter().filter(|it| it.verb == Verb::Admit) {
        add(&mut all, &admission.scope, &admission.node);
    }
    all
}

/// The node that `text` stands for, which is a public key, a fingerprint or a name. For an `admission` it may be an
/// asker, and a name means the node that is not admitted yet.
pub fn resolve(node: &Node, text: &str, is_admission: bool) -> Result<Named> {
    let (trust, text) = (&node.state.trust, text.trim_ascii());
    let mut meant = known(&node.state);
    if is_admission {
        meant.extend_from_slice(&node.askers);
    }
    let digits = text.to_ascii_lowercase();
    if signing::public_key(text).is_some() {
        let name = meant.iter().find(|it| it.key == digits).map(|it| it.name.clone());
        return Ok(Named { name: name.unwrap_or_default(), key: digits });
    }
    // Otherwise a stranger could call itself by another node's fingerprint.
    let is_fingerprint = text.len() >= FINGERPRINT && text.bytes().all(|it| it.is_ascii_hexdigit());
    meant.retain(|it| match is_fingerprint {
        true => it.key.starts_with(&digits),
        false => it.name == text && !trust.says(Verb::Revoke, "", &it.key),
    });
    if is_admission && meant.iter().any(|it| !trust.membership.has(&it.key)) {
        meant.retain(|it| !trust.membership.has(&it.key));
    }
    match meant.first() {
        Some(first) if meant.iter().all(|it| it.key == first.key) => Ok(first.clone()),
        Some(_) => {
            let labels: Vec<String> = meant.iter().map(Named::label).collect();
            Err(Error::input(format!("that may be {}: give one's fingerprint", labels.join(", "))))
        }
        None => Err(Error::input(format!(
            "no node with an identity is known as {}: give the 64 hexadecimal digits that 'shared-state identity' prints there",
            excerpt(text)
        ))),
    }
}
