//! How one write spreads through a simulated mesh, and what it costs.

use anyhow::{Result, bail};

use super::Options;
use crate::backend::{Backend, Conditions};
use crate::bench::scale::LINK;
use crate::data::{Ack, Batch, Millis, Type};
use crate::run::steps::values::random_value;
use crate::scenario::topology::Plan;
use crate::scenario::{File, Scenario};
use crate::sim::Sim;

/// How long a write is followed.
pub const PATIENCE: Millis = 600_000;
/// How long the routers get to find each other.
const BOOT: Millis = 120_000;
/// An hour after that, each rewrites the files that its boot has changed, which is no cost of a write.
const REST: Millis = 3_660_000;
/// For the last so much of that time, their idle traffic is counted.
const IDLE: Millis = 600_000;
/// A write's cost is counted until so long after its last arrival.
const AFTERMATH: Millis = 30_000;

pub struct Spread {
    /// For each router, how long the write took to it.
    pub arrivals: Vec<Option<Millis>>,
    /// Bytes on all links, with headers, beyond those of an idle mesh.
    pub sent: u64,
    /// Bytes written to flash, on all routers.
    pub flashed: u64,
}

impl Spread {
    /// When so many percent of the routers had it.
    pub fn reached(&self, percent: usize) -> Option<Millis> {
        let mut times = Vec::from_iter(self.arrivals.iter().flatten().copied());
        times.sort_unstable();
        times.get((self.arrivals.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }
}

/// What a sender's packets meet on a link that delivers the share `quality` of those sent once.
fn conditions(quality: f64, tries: u8) -> Conditions {
    let percent = |share: f64| (share * 100.0).round().min(99.0) as u8;
    let loss = percent((1.0 - quality).powi(tries.into()));
    // The simulator draws this one after the other.
    let multicast_loss = percent(1.0 - quality / (1.0 - f64::from(loss) / 100.0));
    Conditions { loss, multicast_loss, kbit: LINK.0, delay_ms: LINK.1, ..Conditions::default() }
}

/// A mesh that has booted and come to rest.
pub struct Trial {
    sim: Sim,
    routers: usize,
    /// The bytes that all routers send in an idle millisecond.
    pub idle_rate: f64,
}

impl Trial {
    /// `quality` is that of the link from one router to another.
    pub fn new(
        plan: Plan,
        quality: &dyn Fn(usize, usize) -> f64,
        options: &Options,
    ) -> Result<Self> {
        let file = File { seed: Some(options.seed), ..File::new(plan) };
        let scenario = Scenario::from_file(file, "survey")?;
        let (mut sim, routers) = (Sim::new(&scenario)?, scenario.nodes.len());
        sim.economise();
        for (index, link) in scenario.topology.links.iter().enumerate() {
            let sender = |end: usize| {
                conditions(quality(link.nodes[end], link.nodes[1 - end]), options.tries)
            };
            sim.set_link(index, &[0, 1].map(sender))?;
        }
        sim.power_on(&Vec::from_iter(0..routers))?;
        sim.run_for(BOOT);
        let mut trial = Self { sim, routers, idle_rate: 0.0 };
        // The first write makes the type on every router, which later ones do not pay for.
        trial.write(0, "first", 16)?;
        trial.sim.run_for(REST - IDLE);
        let [before, _] = trial.totals()?;
        trial.sim.run_for(IDLE);
        trial.idle_rate = (trial.totals()?[0] - before) as f64 / IDLE as f64;
        Ok(trial)
    }

    /// The bytes sent, and written to flash, so far.
    fn totals(&mut self) -> Result<[u64; 2]> {
        let flashed = (0..self.routers).map(|node| self.sim.flash_written(node)).sum();
        Ok([self.sim.traffic()?.iter().sum(), flashed])
    }

    /// The key has to be a new one.
    pub fn write(&mut self, writer: usize, key: &str, bytes: u32) -> Result<Spread> {
        let of = Type { expiring: false, name: "notes".into() };
        let values = vec![(key.into(), Some(random_value(key, bytes as usize)))];
        let (began, before) = (self.sim.now(), self.totals()?);
        let ack = self.sim.write_at_once(writer, &Batch { of: of.clone(), values, ttl: None });
        if let Ack::Refused(cause) = ack {
            bail!("the write was refused: {cause}");
        }
        let (mut arrivals, mut changed) = (vec![None; self.routers], vec![writer]);
        let (mut rests_at, mut cost) = (began + AFTERMATH, None);
        loop {
            let (now, views) =
                (self.sim.now(), self.sim.read(&changed, std::slice::from_ref(&of))?);
            for (node, views) in changed.iter().zip(views) {
                if arrivals[*node].is_none() && views[0].contains_key(key) {
                    (arrivals[*node], rests_at, cost) = (Some(now - began), now + AFTERMATH, None);
                }
            }
            if cost.is_none() && now >= rests_at {
                let ([sent, flashed], idle) =
                    (self.totals()?, self.idle_rate * (now - began) as f64);
                cost = Some([(sent - before[0]).saturating_sub(idle as u64), flashed - before[1]]);
            }
            let is_over = !arrivals.contains(&None) || now >= began + PATIENCE;
            changed = match cost {
                Some([sent, flashed]) if is_over => return Ok(Spread { arrivals, sent, flashed }),
                Some(_) => self.sim.wait(began + PATIENCE)?,
                None => self.sim.wait(rests_at)?,
            };
        }
    }
}
