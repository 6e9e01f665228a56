//! Taking the bytes of a session, and acting on what they meant for the peer.

use super::{Sessions, greeting, refusals};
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
    refusals::follow(report.outsider.take(), position, sessions, peers, local, state, now);
    act_on(report, position, sessions, peers, local, now);
    if let Err(error) = result {
        sessions.end(id, Some(error), peers, local, now);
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
