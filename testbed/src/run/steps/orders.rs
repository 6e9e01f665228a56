//! The steps that drop, purge, clear and forget.

use anyhow::Result;

use super::actions::Done;
use crate::backend::Order;
use crate::data::Ack;
use crate::history::{Act, Operation, Tone};
use crate::run::Runner;
use crate::scenario::step::{Allowed, Names, Step};

/// How many orders have been carried out. A search in which all are refused would prove nothing.
#[derive(Clone, Copy, Default)]
pub struct Orders {
    pub drops: u64,
    pub purges: u64,
    pub clears: u64,
    pub forgets: u64,
    pub conditional_writes: u64,
    /// The drops and purges among them that were made while the mesh was split.
    pub apart: u64,
    pub lies: u64,
    pub revocations: u64,
    pub closings: u64,
    pub admissions: u64,
    pub patches: u64,
}

impl Orders {
    fn count(&mut self, order: &Order, is_split: bool) {
        match order {
            Order::Drop(_) => self.drops += 1,
            Order::Purge(_) => self.purges += 1,
            Order::Clear(_) => return self.clears += 1,
            Order::Forget(_) => return self.forgets += 1,
            Order::Allow(..)
            | Order::Revoke(..)
            | Order::Close(_)
            | Order::Open(_)
            | Order::Admit(..) => return,
        }
        self.apart += u64::from(is_split);
    }

    pub fn add(&mut self, more: Self) {
        self.drops += more.drops;
        self.purges += more.purges;
        self.clears += more.clears;
        self.conditional_writes += more.conditional_writes;
        self.forgets += more.forgets;
        self.apart += more.apart;
        self.lies += more.lies;
        self.revocations += more.revocations;
        self.closings += more.closings;
        self.admissions += more.admissions;
        self.patches += more.patches;
    }
}

impl Runner<'_> {
    pub(in crate::run) fn on_mesh(&mut self, step: &Step) -> Option<Done> {
        let scenario = self.scenario;
        let (on, order, outcome, what) = match step {
            Step::Drop { on, r#type, outcome } => {
                (on, Order::Drop(scenario.type_of(r#type)), outcome, format!("drop {}", r#type))
            }
            Step::Purge { on, r#type, outcome } => {
                (on, Order::Purge(scenario.type_of(r#type)), outcome, format!("purge {}", r#type))
            }
            Step::Clear { on, r#type, outcome } => {
                let what = format!("clear the conflicts of {}", r#type);
                (on, Order::Clear(scenario.type_of(r#type)), outcome, what)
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
            let begun = self.begin(node, matches!(order, Order::Drop(_)));
            let answer = self.backend.order(node, order)?;
            let ack = self.await_answer(answer)?;
            let operation = self.answered(begun, &ack);
            match order {
                Order::Drop(of) => {
                    self.history.add(of, None, Operation { act: Act::Drop, ..operation })
                }
                Order::Purge(of) => {
                    self.history.add(of, None, Operation { act: Act::Purge, ..operation })
                }
                Order::Clear(of) => {
                    self.history.add(of, None, Operation { act: Act::Clear, ..operation })
                }
                _ => {}
            }
            if ack == Ack::Done {
                self.orders.count(order, self.parts().len() > 1);
            }
            self.observe(&[node], None)?;
            self.judge(node, ack, outcome)?;
        }
        Ok(())
    }
}
