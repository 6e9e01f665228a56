//! The steps that drop, purge and forget.

use std::rc::Rc;

use anyhow::Result;

use super::Runner;
use super::actions::Done;
use super::history::{Reclaim, Tone, Written};
use crate::backend::Order;
use crate::data::{Ack, Millis, Type};
use crate::scenario::Program;
use crate::scenario::step::{Allowed, Names, Step};

/// Keys with their values.
type Shown = Vec<(String, Option<Rc<str>>)>;

/// How many orders have been carried out. A search in which all are refused would prove nothing.
#[derive(Clone, Copy, Default)]
pub struct Orders {
    pub drops: u64,
    pub purges: u64,
    pub forgets: u64,
    /// The drops and purges among them that were made while the mesh was split.
    pub apart: u64,
    pub lies: u64,
    pub revocations: u64,
}

impl Orders {
    fn count(&mut self, order: &Order, is_split: bool) {
        match order {
            Order::Drop(_) => self.drops += 1,
            Order::Purge(_) => self.purges += 1,
            Order::Forget(_) => return self.forgets += 1,
            Order::Allow(..) | Order::Revoke(..) => return,
        }
        self.apart += u64::from(is_split);
    }

    pub fn add(&mut self, more: Self) {
        self.drops += more.drops;
        self.purges += more.purges;
        self.forgets += more.forgets;
        self.apart += more.apart;
        self.lies += more.lies;
        self.revocations += more.revocations;
    }
}

impl Runner<'_> {
    pub(super) fn on_mesh(&mut self, step: &Step) -> Option<Done> {
        let scenario = self.scenario;
        let (on, order, outcome, what) = match step {
            Step::Drop { on, r#type, outcome } => {
                (on, Order::Drop(scenario.type_of(r#type)), outcome, format!("drop {}", r#type))
            }
            Step::Purge { on, r#type, outcome } => {
                (on, Order::Purge(scenario.type_of(r#type)), outcome, format!("purge {}", r#type))
            }
            Step::Forget { on, node, outcome } => {
                let named = scenario.nodes.iter().find(|other| other.name == *node)?;
                (on, Order::Forget(named.hostname.clone()), outcome, format!("forget {node}"))
            }
            _ => return None,
        };
        let text = format!("{on} was told to {what}");
        Some(self.order_all(on, &order, *outcome).map(|()| (Tone::Action, text)))
    }

    fn order_all(&mut self, on: &Names, order: &Order, outcome: Option<Allowed>) -> Result<()> {
        for node in self.among(on)? {
            self.observe(&self.running(), None)?;
            let (started, serial) = (self.backend.now(), self.history.serial);
            let markers = match order {
                Order::Purge(of) => self.backend.markers(node, of)?,
                _ => Vec::new(),
            };
            let shown = if let Order::Drop(of) = order { self.shown(node, of) } else { Vec::new() };
            let begun = self.backend.order(node, order)?;
            let (ack, mut changed) = self.await_answer(begun)?;
            if let (Order::Drop(of) | Order::Purge(of), Ack::Done | Ack::Unknown) = (order, &ack) {
                self.record_drop(node, of, shown, &ack, started);
                let reach =
                    self.parts_if(|_| true, true).into_iter().find(|part| part.contains(&node));
                self.history.fates.reclaimed.insert(of.clone());
                self.history.reclaims.push(Reclaim {
                    of: of.clone(),
                    node,
                    serials: serial..self.history.serial,
                    reach: reach.filter(|_| matches!(order, Order::Drop(_))).unwrap_or_default(),
                    markers: if ack == Ack::Done { markers } else { Vec::new() },
                });
            }
            if ack == Ack::Done {
                self.history.orders.count(order, self.parts().len() > 1);
            }
            changed.push(node);
            self.observe(&changed, None)?;
            self.judge(node, ack, outcome)?;
        }
        Ok(())
    }

    fn shown(&self, node: usize, of: &Type) -> Shown {
        let keys = self.history.types.get(of).into_iter().flat_map(|all| all.keys.keys());
        keys.filter_map(|key| {
            Some((key.clone(), self.history.current(node, of, key)?.value.clone()))
        })
        .collect()
    }

    /// A drop removes every key that its node showed.
    fn record_drop(&mut self, node: usize, of: &Type, shown: Shown, ack: &Ack, started: Millis) {
        // Upstream's expiring entries have no version, so one that they hand back is a new write.
        let foreign =
            of.expiring && self.scenario.nodes.iter().any(|n| n.program != Program::Native);
        for (key, saw) in shown {
            let write = Written {
                serial: 0,
                node,
                life: self.history.lives[node],
                value: None,
                damaged: None,
                saw,
                ttl: None,
                started,
                ended: self.backend.now(),
                ack: ack.clone(),
                foreign,
                drops: true,
            };
            self.history.wrote(of, &key, write, true);
        }
    }
}
