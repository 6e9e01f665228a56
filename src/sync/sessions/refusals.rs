//! What follows when one side of a session has turned the other away.

use super::{Sessions, one_shot};
use crate::notice::Notice;
use crate::state::State;
use crate::sync::door::Outsider;
use crate::sync::exchange::session::Session;
use crate::sync::local::Local;
use crate::sync::peers::Peers;
use crate::sync::wire::refusal::Refusal;
use crate::time::Instant;
use crate::trust::membership::fingerprint;

/// The most credentials that a config gives a node: a key, a second key, and none.
const MAX_CREDENTIALS: usize = 3;
/// The topic of the problem that this node is not admitted.
const ADMISSION: &str = "admission";

/// Acts on the latest bytes of a session. `outsider` is the other side, if this node has turned that away.
pub fn follow(
    mut outsider: Option<Outsider>,
    position: usize,
    sessions: &mut Sessions,
    peers: &mut Peers,
    local: &mut Local,
    state: &State,
    now: Instant,
) {
    let session = &mut sessions.all[position];
    let Session { address, node, .. } = *session;
    let has_proved = session.framing.proves_identity();
    match session.framing.refusal {
        None if has_proved && session.digest.is_some() => {
            local.notify(Notice::Solved(ADMISSION.into()))
        }
        None => {}
        Some(Refusal::Credential) => {
            let is_retried = one_shot::retry(position, 1, sessions, local, state, now);
            if !is_retried {
                try_next_credential(&sessions.all[position], peers, local);
            }
        }
        Some(Refusal::ProofWanted) if !has_proved && state.trust.identity.is_some() => {
            local.door.note_host(address, true);
            one_shot::retry(position, 0, sessions, local, state, now);
        }
        Some(Refusal::NoIdentity) if !state.trust.membership.is_closed() => {
            local.door.note_host(address, false)
        }
        Some(refusal @ (Refusal::ProofWanted | Refusal::NoIdentity | Refusal::OtherAdmin)) => {
            outsider = node.map(|node| Outsider::new(node, "", None, address, now));
            local.report_stranger(&address, refusal);
        }
        Some(refusal @ (Refusal::Revoked | Refusal::NotAdmitted)) => {
            let remedy = if refusal == Refusal::Revoked {
                "delete /etc/shared-state/identity, to ask again with a new one".into()
            } else {
                let own = fingerprint(state.trust.own_key());
                format!("an administrator can run 'shared-state admin admit {own} --key FILE'")
            };
            let text =
                format!("not syncing with {}: {}; {remedy}", local.host(&address), refusal.cause());
            local.notify(Notice::incident(ADMISSION, text));
        }
    }
    if let Some(outsider) = outsider {
        local.door.note_outsider(outsider);
        // A peer that is not near is forgotten with its session.
        if let Some(peer) = peers.get(node) {
            peer.near = false;
            peer.chose_us = false;
        }
    }
}

/// A credential was turned down. The next call tries another, and once all have failed the operator is told.
fn try_next_credential(session: &Session, peers: &mut Peers, local: &mut Local) {
    let mut is_shut_out = true;
    if session.is_dialled() {
        if let Some(peer) = peers.get(session.node) {
            peer.credential = session.framing.credential + 1;
            peer.refusals += 1;
            is_shut_out = peer.refusals >= local.settings.credentials.len();
        }
    } else if let Some(peer) = peers.all.iter_mut().find(|peer| peer.was_met_at(session.address)) {
        // While a mesh changes its key, a peer's first try may be with the old one.
        peer.refused += 1;
        is_shut_out = peer.refused >= MAX_CREDENTIALS;
    }
    if is_shut_out {
        peers.note_stranger(&session.address);
        local.report_stranger(&session.address, Refusal::Credential);
    }
}
