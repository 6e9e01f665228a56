//! The steps that protect types, close the mesh, steal routers, lie and revoke.

use std::ops::Range;

use anyhow::Result;

use super::actions::Done;
use crate::backend::{Adjustment, Inquiry, Order};
use crate::data::{Ack, Batch, Type};
use crate::history::{Act, Closing, Operation, Revocation, Rule, Serial, Tone};
use crate::keys;
use crate::run::Runner;
use crate::scenario::step::{Allowed, Lie, Names, Step, Untruth};
use crate::text::excerpt;

impl Runner<'_> {
    pub(in crate::run) fn on_trust(&mut self, step: &Step) -> Option<Done> {
        Some(match step {
            Step::Allow { on, r#type, nodes, outcome } => self
                .allow(on, r#type, nodes, *outcome)
                .map(|()| (Tone::Action, format!("on {on}, allowed {nodes} to write {}", r#type))),
            Step::Revoke { on, node, discard, outcome } => self
                .revoke(on, node, *discard, *outcome)
                .map(|()| (Tone::Repair, format!("on {on}, revoked {node}"))),
            Step::Close { on, outcome } => self
                .close(on, *outcome)
                .map(|()| (Tone::Action, format!("on {on}, closed the mesh"))),
            Step::Open { on, outcome } => self
                .open(on, *outcome)
                .map(|()| (Tone::Action, format!("on {on}, opened the mesh"))),
            Step::Admit { on, nodes, outcome } => self
                .admit(on, nodes, *outcome)
                .map(|()| (Tone::Action, format!("on {on}, admitted {nodes}"))),
            Step::Steal(on) => self.steal(on).map(|()| (Tone::Fault, format!("a thief took {on}"))),
            Step::Lie(lie) => {
                let text = format!("{} lied about {}: {:?}", lie.on, excerpt(&lie.key), lie.how);
                self.lie(lie).map(|()| (Tone::Fault, text))
            }
            _ => return None,
        })
    }

    /// It has to be on the first time.
    fn identity(&mut self, node: usize) -> Result<String> {
        if !self.identities.contains_key(&node) {
            self.identities.insert(node, self.backend.identity(node)?);
        }
        Ok(self.identities[&node].clone())
    }

    /// Returns the command's serials, if it has succeeded.
    fn amend(
        &mut self,
        node: usize,
        order: &Order,
        outcome: Option<Allowed>,
    ) -> Result<Option<Range<Serial>>> {
        self.observe(&self.running(), None)?;
        let (asked, answer) = (self.history.next_serial(), self.backend.order(node, order)?);
        let ack = self.await_answer(answer)?;
        self.observe(&[node], None)?;
        let serials = (ack == Ack::Done).then_some(asked..self.history.next_serial());
        self.judge(node, ack, outcome).map(|()| serials)
    }

    fn break_trust(&mut self) {
        self.history.trust.broken_at =
            self.history.trust.broken_at.or(Some(self.history.next_serial()));
    }

    fn allow(
        &mut self,
        on: &Names,
        name: &str,
        nodes: &Names,
        outcome: Option<Allowed>,
    ) -> Result<()> {
        let writers = self.scenario.topology.nodes(nodes)?;
        let keys = writers.iter().map(|node| self.identity(*node)).collect::<Result<Vec<_>>>()?;
        for node in self.among(on)? {
            let order = Order::Allow(keys::ADMINS[node % 2], name.into(), keys.clone());
            if let Some(serials) = self.amend(node, &order, outcome)? {
                let part = self.parts().into_iter().find(|part| part.contains(&node));
                let told = part.into_iter().flatten().map(|it| (it, self.history.lives[it].flash));
                let (at, writers, told) = (self.backend.now(), writers.clone(), told.collect());
                let rules = self.history.trust.rules.entry(name.into()).or_default();
                rules.push(Rule { on: node, serials, at, writers, told });
            }
        }
        Ok(())
    }

    fn revoke(
        &mut self,
        on: &Names,
        name: &str,
        discard: bool,
        outcome: Option<Allowed>,
    ) -> Result<()> {
        let revoked = self.scenario.topology.node(name)?;
        let key = self.identity(revoked)?;
        for node in self.among(on)? {
            self.break_trust();
            let order = Order::Revoke(keys::ADMINS[node % 2], key.clone(), discard);
            if let Some(serials) = self.amend(node, &order, outcome)? {
                let life = self.history.lives[node];
                self.history.trust.revocations.push(Revocation {
                    revoked,
                    on: node,
                    life,
                    serials,
                    at: self.backend.now(),
                    discard,
                });
                self.orders.revocations += 1;
            }
        }
        Ok(())
    }

    /// Whose key a node is given. A thief has only his own, with which nothing is said that counts.
    fn admin_on(&self, node: usize) -> u8 {
        if self.history.trust.stolen.contains(&node) { keys::THIEF } else { keys::ADMINS[node % 2] }
    }

    fn close(&mut self, on: &Names, outcome: Option<Allowed>) -> Result<()> {
        for node in self.among(on)? {
            let (admin, preview) =
                (self.admin_on(node), self.backend.inquire(node, Inquiry::Closing)?);
            let is_named = |other: &usize| {
                let start = format!("{} ", self.scenario.nodes[*other].hostname);
                preview.lines().any(|line| line.starts_with(&start))
            };
            let named = (0..self.on.len()).filter(is_named).collect();
            let Some(serials) =
                self.amend(node, &Order::Close(admin), outcome)?.filter(|_| admin != keys::THIEF)
            else {
                continue;
            };
            let (life, trust) = (self.history.lives[node], &self.history.trust);
            // A node that is closed already lists only members.
            let was_closed = trust.closings.iter().any(|it| {
                (it.on, it.life.flash) == (node, life.flash) && trust.is_in_force(it, serials.end)
            });
            let has_run = |other: &usize| self.on[*other] || self.history.lives[*other].boot > 0;
            let members = (0..self.on.len()).filter(|it| !was_closed && has_run(it)).collect();
            self.history.trust.closings.push(Closing { on: node, life, serials, members, named });
            self.orders.closings += 1;
        }
        Ok(())
    }

    fn open(&mut self, on: &Names, outcome: Option<Allowed>) -> Result<()> {
        for node in self.among(on)? {
            let admin = self.admin_on(node);
            if let Some(serials) =
                self.amend(node, &Order::Open(admin), outcome)?.filter(|_| admin != keys::THIEF)
            {
                self.history.trust.openings.push(serials.start);
            }
        }
        Ok(())
    }

    fn admit(&mut self, on: &Names, nodes: &Names, outcome: Option<Allowed>) -> Result<()> {
        let admitted = self.scenario.topology.nodes(nodes)?;
        let keys = admitted.iter().map(|node| self.identity(*node)).collect::<Result<Vec<_>>>()?;
        for node in self.among(on)? {
            let admin = self.admin_on(node);
            if let Some(serials) = self
                .amend(node, &Order::Admit(admin, keys.clone()), outcome)?
                .filter(|_| admin != keys::THIEF)
            {
                self.history
                    .trust
                    .admissions
                    .extend(admitted.iter().map(|it| (*it, serials.start)));
                self.orders.admissions += 1;
            }
        }
        Ok(())
    }

    /// The thief makes himself the router's administrator, so that it signs whatever the mesh says. To
    /// stay in a closed mesh, the router has to go on naming that mesh's administrators.
    fn steal(&mut self, on: &Names) -> Result<()> {
        for node in self.among(on)? {
            let lines = self.scenario.nodes[node].config.lines();
            let kept = lines
                .filter(|line| self.scenario.closes() || !line.contains("admin_key"))
                .collect::<Vec<_>>();
            let config = format!("{}\n{}", kept.join("\n"), keys::config(&[keys::THIEF]));
            self.break_trust();
            self.history.trust.stolen.insert(node);
            self.backend.adjust(node, Adjustment::Config(&config))?;
            self.identity(node)?;
            for name in self.history.trust.rules.keys().cloned().collect::<Vec<_>>() {
                let order =
                    Order::Allow(keys::THIEF, name, self.identities.values().cloned().collect());
                self.amend(node, &order, Some(Allowed::Any))?;
            }
        }
        Ok(())
    }

    fn lie(&mut self, Lie { on, r#type, key, json, how }: &Lie) -> Result<()> {
        let of: Type = self.scenario.type_of(r#type);
        let ttl = self.scenario.file.expiring.get(r#type).copied();
        let batch = Batch { of, values: vec![(key.clone(), json.clone())], ttl };
        for node in self.among(on)? {
            anyhow::ensure!(self.history.trust.stolen.contains(&node), "{on} has not been stolen");
            self.observe(&[node], None)?;
            let begun = self.begin(node, false);
            if self.backend.lie(node, &batch, *how)? {
                self.orders.lies += 1;
                let ack = if how.is_signed() {
                    Ack::Done
                } else {
                    Ack::Refused("it is not signed".into())
                };
                let operation =
                    Operation { ack, is_foreign: true, ..self.answered(begun, &Ack::Done) };
                if matches!(how, Untruth::SweepingDrop | Untruth::UnsignedDrop) {
                    let (reach, is_watched) = ((0..self.on.len()).collect(), false);
                    self.history.add(
                        &batch.of,
                        None,
                        Operation { act: Act::Drop, reach, is_watched, ..operation },
                    );
                } else if let Some(json) = json.as_ref().filter(|_| !how.is_signed()) {
                    self.history.trust.forged.push(crate::data::canonical(json));
                } else {
                    self.record(&batch, &operation);
                }
            }
            self.pass(self.backend.now() + 1)?;
        }
        Ok(())
    }
}
