//! When to dial a peer again after a session has failed, and when to give it up.

use super::peer::{Peer, remedy};
use crate::error::{Error, exit};
use crate::notice::Notice;
use crate::sync::exchange::session::Session;
use crate::sync::local::Local;
use crate::sync::wire::refusal::Refusal;
use crate::time::{Duration, Instant};

/// A silent peer is forgotten after this many failed sessions in a row.
const MAX_FAILURES: u32 = 6;
/// The pause before redialling doubles from the first to the second, so that a link that returns is
/// soon in use again.
const REDIAL: Duration = Duration::from_millis(125);
const LONGEST_REDIAL: Duration = Duration::from_secs(8);
/// After so many failures the fault is no passing one, and the pause grows further. It stays short
/// for a peer from the config, which may have no other way to be found.
pub const LASTING: u32 = 20;
const LONGEST_CONFIGURED: Duration = Duration::from_secs(30);
/// No pause is longer, so that a mesh mends itself once the cause is gone.
pub const MAX_PAUSE: Duration = Duration::from_mins(10);

/// Notes that the peer's `session` has failed. Returns whether the peer is worth keeping.
pub fn note_failure(
    peer: &mut Peer,
    session: &Session,
    error: &Error,
    local: &mut Local,
    now: Instant,
) -> bool {
    // A poor link that moves entries before it fails is worth trying again at once.
    if peer.failures == 0 || session.digest.is_some() {
        peer.failures = 0;
        peer.failing_since = now;
    }
    peer.failures += 1;
    // A closed node calls on a node that it has turned away, once that is admitted.
    let is_outside =
        matches!(session.framing.refusal, Some(Refusal::NotAdmitted | Refusal::Revoked));
    if is_outside {
        peer.failures = peer.failures.max(LASTING + 1);
    }
    peer.ping();
    peer.in_step = false;
    peer.last_error = Some(error.message.clone());
    if session.is_dialled() && !session.is_greeted() {
        peer.addresses.rotate_left(1);
    }
    let is_audible = is_outside || peer.heard.is_some_and(|heard| heard > peer.failing_since);
    let is_configured = peer.is_configured(&local.settings);
    if !is_configured && (!peer.near || (peer.failures >= MAX_FAILURES && !is_audible)) {
        if peer.near {
            peer.report_gone(&error.message, local);
        }
        return false;
    }
    let longest = match peer.failures {
        ..=LASTING => LONGEST_REDIAL,
        _ if is_configured => LONGEST_CONFIGURED,
        _ => MAX_PAUSE,
    };
    peer.due = Some(now + local.jitter(REDIAL.doubled(peer.failures, longest)));
    // A refusal has been reported already, with its own remedy.
    if peer.failures == MAX_FAILURES
        && session.framing.refusal.is_none()
        && error.code != exit::FORBIDDEN
        && (is_configured || !peer.has_left)
    {
        let cause = &error.message;
        let remedy = remedy(cause, "check that it runs and that no firewall blocks its TCP port");
        let text = format!("cannot sync with {}: {cause}; {remedy}", peer.label());
        local.notify(Notice::Problem { topic: peer.topic(), text });
    }
    true
}
