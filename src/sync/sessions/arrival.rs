//! Taking the bytes of a session, and acting on what they meant for the peer.

use super::{Sessions, greeting, one_shot};
use crate::codec::binary::Reader;
use crate::error::Error;
use crate::state::State;
use crate::sync::effect::Effect;
use crate::sync::exchange::channel::Offer;
use crate::sync::exchange::inbox::{Context, Report};
use crate::sync::exchange::session::{Purpose, Session, SessionId, Stage};
use crate::sync::local::Local;
use crate::sync::peers::Peers;
use crate::time::Instant;

/// The most credentials that a config gives a node: a key, a second key, and none.
const MAX_CREDENTIALS: usize = 3;

pub fn receive(
    id: SessionId,
    bytes: &[u8],
    sessions: &mut Sessions,
    peers: &mut Peers,
    local: &mut Local,
    state: &mut State,
    now: Instant,
) {
    // If it is overdue, the daemon has stood still, and so have the ages of these entries.
    let Some(position) =
        sessions.position(id).filter(|position| now < sessions.all[*position].deadline())
    else {
        return;
    };
    // If both nodes answered summaries that cross, every entry would travel twice. So only the node with the
    // lower id does. If its answer is lost with its session, the other waits ten seconds for it.
    let summarized = sessions.all.iter().filter(|session| session.outbox.summary_sent);
    let asked: Vec<u64> =
        summarized.filter_map(|session| session.node).filter(|node| *node < local.node).collect();
    let session = &mut sessions.all[position];
    let (was_greeted, mut report) = (session.is_greeted(), Report::default());
    let only = session.one_shot().map(|request| request.id.clone());
    let context = Context {
        asked: &asked,
        shortages: &local.shortages,
        futile: peers.get(session.node).map_or(&[], |peer| &peer.futile),
        serves_command: only.is_some(),
        only: only.as_ref(),
        community: local.settings.community,
    };
    let secrets = (&local.settings.credentials[..], &mut local.random);
    let mut result = session.receive(bytes, state, secrets, context, &mut report, now);
    let sender = session.hello().cloned();
    if !was_greeted && let Some(hello) = &sender {
        result = result.and(greeting::take(hello, position, sessions, peers, local, state, now));
    }
    local.counters.bytes_received += bytes.len() as u64;
    if let Some(peer) = peers.get(sessions.all[position].node) {
        peer.bytes_received += bytes.len() as u64;
    }
    local.account(&mut report, &sender.unwrap_or_default(), now);
    act_on(report, position, sessions, peers, local, now);
    if let Err(error) = result {
        if sessions.get(id).is_some_and(|session| session.framing.refused)
            && !one_shot::retry(position, sessions, local, state, now)
        {
            note_refusal(&sessions.all[position], peers, local);
        }
        sessions.end(id, Some(error), peers, local, now);
    }
}

/// A credential was turned down. The next call tries another, and once all have failed the operator is told.
fn note_refusal(session: &Session, peers: &mut Peers, local: &mut Local) {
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
        local.report_stranger(&session.address);
    }
}

fn act_on(
    report: Report,
    position: usize,
    sessions: &mut Sessions,
    peers: &mut Peers,
    local: &mut Local,
    now: Instant,
) {
    let session = &mut sessions.all[position];
    let Session { id, node, digest, .. } = *session;
    if report.summary {
        session.comparing.get_or_insert(0);
    }
    if let Some(moved) = &mut session.comparing {
        *moved += report.taken;
    }
    let awaits_save = matches!(session.purpose, Purpose::OneShot { stage: Stage::Saving, .. });
    if let Some(peer) = peers.get(node) {
        if let Some(offer) = &report.offer
            && let Ok(offer) = Offer::decode(Reader(offer), session.framing.is_encrypted())
            && let Some(channel) = &mut peer.channel
        {
            channel.accept(offer, now);
        }
        if digest.is_some() {
            peer.hear(local, now);
            peer.digest = digest;
            if report.summary {
                peer.due = None;
                cancel_summaries(sessions, peer.node, id);
            }
        }
        if report.near && !peer.chose_us {
            peer.chose_us = true;
            peers.review(local, now);
        }
    }
    if let Some(of) = report.save {
        local.effects.push(Effect::Save(id, of));
    }
    if awaits_save && let Some(saved) = report.saved {
        let error = (!saved).then(|| Error::protocol("it has no room to store it"));
        sessions.end(id, error, peers, local, now);
    }
}

/// A peer has begun to compare on the session `here`, so this node's own summaries for it need not go out.
fn cancel_summaries(sessions: &mut Sessions, node: u64, here: SessionId) {
    for session in sessions.all.iter_mut().filter(|session| session.node == Some(node)) {
        if session.outbox.cancel_summary() && session.id != here {
            session.comparing = None;
        }
    }
}
