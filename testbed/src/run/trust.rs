//! The steps that protect types, steal routers, lie and revoke.

use anyhow::Result;

use super::Runner;
use super::actions::Done;
use super::history::Tone;
use super::verdicts::{Protection, Revocation};
use crate::backend::{Adjustment, Order};
use crate::data::{Ack, Batch, Type};
use crate::keys;
use crate::scenario::step::{Allowed, Lie, Names, Step, Untruth};
use crate::text::excerpt;

impl Runner<'_> {
    pub(super) fn on_trust(&mut self, step: &Step) -> Option<Done> {
        Some(match step {
            Step::Allow { on, r#type, nodes, outcome } => self
                .allow(on, r#type, nodes, *outcome)
                .map(|()| (Tone::Action, format!("on {on}, allowed {nodes} to write {}", r#type))),
            Step::Revoke { on, node, discard, outcome } => self
                .revoke(on, node, *discard, *outcome)
                .map(|()| (Tone::Repair, format!("on {on}, revoked {node}"))),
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

    fn amend(&mut self, node: usize, order: &Order, outcome: Option<Allowed>) -> Result<Ack> {
        self.observe(&self.running(), None)?;
        let begun = self.backend.order(node, order)?;
        let (ack, mut changed) = self.await_answer(begun)?;
        changed.push(node);
        self.observe(&changed, None)?;
        self.judge(node, ack.clone(), outcome).map(|()| ack)
    }

    fn allow(
        &mut self,
        on: &Names,
        name: &str,
        nodes: &Names,
        outcome: Option<Allowed>,
    ) -> Result<()> {
        let writers = self.scenario.topology.nodes(nodes)?.into_iter();
        let keys = writers.map(|node| self.identity(node)).collect::<Result<Vec<_>>>()?;
        for node in self.among(on)? {
            let order = Order::Allow(keys::ADMINS[node % 2], name.into(), keys.clone());
            if self.amend(node, &order, outcome)? == Ack::Done {
                let part = self.parts().into_iter().find(|part| part.contains(&node));
                let told = part.into_iter().flatten().map(|it| (it, self.history.lives[it].flash));
                let protection = Protection { at: self.backend.now(), told: told.collect() };
                self.history.trust.protected.entry(name.into()).or_insert(protection);
                self.history.fates.reclaimed.insert(self.scenario.type_of(name));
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
            let (order, before) =
                (Order::Revoke(keys::ADMINS[node % 2], key.clone(), discard), self.history.serial);
            if self.amend(node, &order, outcome)? == Ack::Done {
                let (serials, life) = (before..self.history.serial, self.history.lives[node]);
                self.history.trust.revocations.push(Revocation {
                    revoked,
                    on: node,
                    life,
                    serials,
                    discard,
                });
                self.history.orders.revocations += 1;
            }
        }
        Ok(())
    }

    /// The thief makes himself the router's administrator, so that it signs whatever the mesh says.
    fn steal(&mut self, on: &Names) -> Result<()> {
        for node in self.among(on)? {
            let lines = self.scenario.nodes[node].config.lines();
            let kept = lines.filter(|line| !line.contains("admin_key")).collect::<Vec<_>>();
            let config = format!("{}\n{}", kept.join("\n"), keys::config(&[keys::THIEF]));
            self.history.trust.stolen.insert(node);
            self.backend.adjust(node, Adjustment::Config(&config))?;
            self.identity(node)?;
            for name in self.history.trust.protected.keys().cloned().collect::<Vec<_>>() {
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
            let started = self.backend.now();
            if self.backend.lie(node, &batch, *how)? {
                self.history.orders.lies += 1;
                if matches!(how, Untruth::Backdated | Untruth::Inflated | Untruth::Impostor) {
                    self.record(node, &batch, &Ack::Done, started, true);
                    let is_imposture = *how == Untruth::Impostor;
                    self.history.trust.impostures.extend(is_imposture.then_some(started));
                } else if let Some(json) = json {
                    self.history.trust.forged.push((crate::data::canonical(json), started));
                }
            }
            self.pass(started + 1)?;
        }
        Ok(())
    }
}
