//! Passing changes on: to whom, and by channel or by session.

use std::net::SocketAddr;

use super::channel::Channel;
use super::inbox::{Context, Inbox, Report};
use super::message::{Frame, Hello, tag};
use super::outbox::{Form, Outbox, Push};
use super::peer::Peer;
use super::tree::{Advert, Neighbour};
use super::{Effect, Protocol, RECHECK};
use crate::entry::{Cause, Slot};
use crate::state::{Change, State, Table};
use crate::time::{Duration, Instant};

/// What a link across a batman-adv cloud adds to a way. Any chain of direct links is cheaper.
const CLOUD_COST: u32 = 256;
/// A link that has left the tree is still pushed on for so long, since a change may have passed its
/// successor before that was one.
const OVERLAP: Duration = Duration::from_secs(1);
/// How long this node's refreshes wait for other traffic to ride with, and how many do.
const GATHER: Duration = Duration::from_secs(2);
const MAX_GATHERED: usize = 256;
/// They do not wait if an entry of their type has less than this to live.
const LAST_MOMENT: Duration = Duration::from_secs(30);

/// Refreshes that wait, and until when.
#[derive(Default)]
pub struct Gathered {
    pushes: Vec<Push>,
    pub until: Option<Instant>,
}

impl Protocol {
    /// A node that does not listen, or cannot pass everything on, stays out of the tree.
    pub(super) fn uses_channels(&self) -> bool {
        self.settings.port != 0
            && !self.tree.is_spent()
            && self.keeps_all
            && self.shortages.is_empty()
    }

    /// Whether some peer may learn of a change only from a beacon, or be unknown yet.
    fn needs_beacons(&self) -> bool {
        let is_outside = |peer: &Peer| peer.advert().is_none() && (peer.near || !peer.has_channels);
        self.peers.is_full()
            || self.peers.0.iter().any(is_outside)
            || !self.peers.0.iter().any(|peer| peer.branch)
    }

    /// Passes a change on to the peers that did not send it, and do not get it from others.
    pub fn on_change(&mut self, change: &Change, state: &State, now: Instant) {
        self.changed_at = now;
        // A hidden record travels only where it has just displaced a live entry.
        let news = change.dot.is_some()
            || change.visible
            || state.tables.slot(&change.id, &change.key).is_some_and(Slot::is_live);
        if matches!(change.cause, Cause::Expiry | Cause::Upkeep) || !news {
            return;
        }
        let form = match change.cause {
            Cause::Rewrite => Form::Eager,
            _ if !change.visible && change.dot.is_none() => Form::Bare,
            Cause::Local => Form::Full,
            _ => Form::Eager,
        };
        // A write that changes nothing for users has the value that the key shows, or is its rival.
        let shown = || {
            state
                .tables
                .slot(&change.id, &change.key)
                .map(|slot| &slot.entry)
                .filter(|_| change.dot.is_some() && !change.visible)
        };
        let base = change
            .replaced
            .as_deref()
            .or_else(shown)
            .and_then(|entry| entry.content.value())
            .cloned();
        let push =
            Push { id: change.id.clone(), key: change.key.clone(), dot: change.dot, form, base };
        let ends = state.tables.get(&change.id).and_then(Table::due);
        if self.needs_beacons() {
            self.trickle.reset(now, &mut self.random);
        } else if (change.cause, form) == (Cause::Local, Form::Bare)
            && ends.is_some_and(|ends| now + LAST_MOMENT < ends)
            && self.gathered.pushes.len() < MAX_GATHERED
        {
            self.gathered.until.get_or_insert(now + GATHER);
            return self.gathered.pushes.push(push);
        }
        let sender = if let Cause::Peer(node) = change.cause { Some(node) } else { None };
        self.push(push, sender, state, now);
    }

    fn push(&mut self, push: Push, sender: Option<u64>, state: &State, now: Instant) {
        // Down a settled tree, nobody has a value from elsewhere.
        let settled = self.peers.get(sender).is_some_and(|peer| peer.branch)
            && self.peers.0.iter().all(|peer| peer.branch || peer.eager_until <= now);
        let form = if settled && push.form == Form::Eager { Form::Full } else { push.form };
        for index in 0..self.peers.0.len() {
            let peer = &mut self.peers.0[index];
            let is_wanted = state.room.shares(&push.id, &peer.keeps);
            if peer.eager_until <= now || sender == Some(peer.node) || !is_wanted {
                continue;
            }
            let push = Push { form, ..push.clone() };
            match peer.channel.as_mut().filter(|channel| channel.advert().is_some()) {
                Some(channel) => channel.outbox.push(push),
                None => {
                    if let Some(outbox) = self.outbox_of_session(index, state, now) {
                        outbox.push(push);
                    }
                }
            }
        }
    }

    /// Without one, the peer is compared with later.
    fn outbox_of_session(
        &mut self,
        index: usize,
        state: &State,
        now: Instant,
    ) -> Option<&mut Outbox> {
        let peer = &self.peers.0[index];
        // A failing peer gets a whole comparison when its pause is over.
        if peer.session.is_none() && peer.failures > 0 {
            return None;
        }
        if self.session_with(index, state, now).is_none() {
            self.peers.0[index].doubt.confirm();
            self.peers.0[index].compare_by(now + RECHECK);
        }
        Some(&mut self.session_with(index, state, now)?.outbox)
    }

    /// Sends the refreshes that wait, if their time has come or this node's digest is about to show
    /// them anyway.
    pub fn release_refreshes(&mut self, at_once: bool, state: &State, now: Instant) {
        let Some(until) = self.gathered.until else { return };
        let speaks = || {
            self.peers.0.iter().any(|peer| peer.channel.as_deref().is_some_and(Channel::has_news))
        };
        if at_once || until <= now || !self.sessions.is_empty() || speaks() {
            for push in std::mem::take(&mut self.gathered).pushes {
                self.push(push, None, state, now);
            }
        }
    }

    /// Offers a channel on a session whose other side has just greeted.
    pub(super) fn offer_channel(&mut self, index: usize, position: usize, now: Instant) {
        let channel = &mut self.peers.0[index].channel;
        let channel = channel.get_or_insert_with(|| Box::new(Channel::new(&mut self.random)));
        let session = &mut self.sessions[position];
        session.outbox.prefix(tag::CHANNEL, &channel.offer(session.framing.is_encrypted(), now));
    }

    /// Forgets a peer's channel. What was on its way is left to a comparison.
    pub(super) fn drop_channel(&mut self, index: usize, now: Instant) {
        let peer = &mut self.peers.0[index];
        if peer.channel.take().is_some() && peer.near {
            peer.compare_by(now);
        }
    }

    /// Takes a datagram, and returns whether it was a channel's.
    pub fn on_channel(
        &mut self,
        datagram: &[u8],
        from: SocketAddr,
        state: &mut State,
        now: Instant,
    ) -> bool {
        let is_its =
            |peer: &Peer| peer.channel.as_ref().is_some_and(|channel| channel.is_for(datagram));
        let Some(index) = self.peers.0.iter().position(is_its) else { return false };
        let Peer { node, name, channel: Some(channel), .. } = &mut self.peers.0[index] else {
            return false;
        };
        let Some(bytes) = channel.receive(datagram, now) else { return false };
        let Ok(frame) = Frame::decode(&bytes) else { return false };
        let sender = Hello { node: *node, name: name.clone(), ..Hello::default() };
        let context =
            Context { asked: &[], shortages: &self.shortages, futile: &[], serves_command: false };
        let awaits_answer = channel.awaits_answer();
        let (outbox, mut report) = (&mut channel.outbox, Report::default());
        let mut inbox = Inbox::new(state, outbox, &mut report, &sender, context, now);
        // What is garbage shows as a difference, and a session then names it.
        let _ = inbox.read_pushes(&frame, awaits_answer);
        report.advert.inspect(|advert| channel.hear(*advert));
        let is_all = !frame.more && channel.is_idle();
        let peer = &mut self.peers.0[index];
        self.counters.bytes_received += datagram.len() as u64;
        peer.bytes.0 += datagram.len() as u64;
        peer.digest = Some(frame.digest);
        peer.prefer(from, &self.links);
        if let Some(advert) = report.advert {
            self.wants_review |=
                std::mem::replace(&mut peer.chose_us, advert.picks) != advert.picks;
        }
        self.hear(index, now);
        if frame.digest == state.tables.digest() {
            self.agree(index);
        } else if is_all
            && !self.sessions.iter().any(|s| s.node == Some(sender.node) && !s.is_settled())
        {
            let peer = &mut self.peers.0[index];
            peer.doubt_by_channel(now);
        }
        self.account(&mut report, &sender, now);
        true
    }

    /// Closes the channels that have failed, and finds this node's place among the rest.
    pub(super) fn tend_tree(&mut self, state: &State, now: Instant) {
        let mut neighbours = Vec::new();
        for index in 0..self.peers.0.len() {
            if !self.uses_channels() {
                self.drop_channel(index, now);
            }
            let peer = &mut self.peers.0[index];
            let Some(channel) = &mut peer.channel else { continue };
            let (was_open, is_direct) = (channel.advert().is_some(), peer.is_reached_directly);
            if let Some(advert) = channel.advert().filter(|_| !channel.has_failed(now)) {
                let cost = channel.cost() * if is_direct { 1 } else { CLOUD_COST };
                neighbours.push(Neighbour { node: peer.node, advert: *advert, cost });
            } else if channel.has_failed(now) {
                let unsent = channel.close(now);
                if was_open && peer.near {
                    (peer.in_step, peer.digest) = (false, None);
                    peer.doubt.raise();
                    peer.compare_by(now);
                    self.trickle.reset(now, &mut self.random);
                    self.send_by_session(index, unsent, state, now);
                }
            }
        }
        self.tree.review(self.node, &neighbours);

        self.open_channels = neighbours.len();
        for index in 0..self.peers.0.len() {
            let (advert, peer) = (self.peers.0[index].advert(), &mut self.peers.0[index]);
            let is_parent = self.tree.parent == Some(peer.node);
            let branch = is_parent || advert.is_some_and(|advert| advert.follows);
            if std::mem::replace(&mut peer.branch, branch) != branch {
                self.wants_review = true;
                peer.doubt.raise();
            }
            let is_open = advert.is_some();
            self.wants_review |= std::mem::replace(&mut peer.was_open, is_open) != is_open;
        }
        if self.wants_review {
            self.review(now);
        }
        self.choose_eager(now);
    }

    /// Settles who is pushed to: the branches, and the near peers that the tree does not reach.
    pub(super) fn choose_eager(&mut self, now: Instant) {
        for index in 0..self.peers.0.len() {
            let (advert, peer) = (self.peers.0[index].advert(), &mut self.peers.0[index]);
            let is_reached = advert.is_some_and(|advert| self.tree.includes(&advert));
            peer.eager_until = match peer.branch || (peer.near && !is_reached) {
                true => Instant::NEVER,
                false if advert.is_some() => peer.eager_until.min(now + OVERLAP),
                false => Instant::default(),
            };
        }
    }

    fn send_by_session(&mut self, index: usize, pushes: Outbox, state: &State, now: Instant) {
        if pushes.is_empty() {
            return;
        }
        // A dial takes longer than a channel to find that the peer is gone.
        if let Peer { session: None, channel: Some(channel), .. } = &mut self.peers.0[index] {
            channel.ping();
        }
        if let Some(outbox) = self.outbox_of_session(index, state, now) {
            outbox.absorb(pushes);
        }
    }

    pub(super) fn drive_channels(&mut self, state: &State, now: Instant) {
        for index in 0..self.peers.0.len() {
            let peer = &mut self.peers.0[index];
            let others = self.open_channels - usize::from(peer.was_open);
            let (Some(channel), Some(address)) = (&mut peer.channel, peer.addresses.first()) else {
                continue;
            };
            let advert = Advert {
                position: self.tree.position,
                picks: peer.picked,
                follows: self.tree.parent == Some(peer.node),
                alone: others == 0,
            };
            // A peer that is no longer near is told that much, and then left alone.
            let concerns_it =
                peer.near || channel.told.is_none_or(|told| told.picks || told.follows);
            let mut bulk = Outbox::default();
            if let Some(datagram) =
                channel.speak(state, concerns_it.then_some(advert), &mut bulk, now)
            {
                self.counters.bytes_sent += datagram.len() as u64;
                peer.bytes.1 += datagram.len() as u64;
                self.effects.push(Effect::Unicast(*address, datagram));
            }
            self.send_by_session(index, bulk, state, now);
        }
    }
}
