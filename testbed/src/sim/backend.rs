//! The simulator as a backend of the runner.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rand::RngExt;
use shared_state::internals::config::Config;
use shared_state::internals::control::{Edit, Format, Import, Query, Request};
use shared_state::internals::engine::Input;
use shared_state::internals::paths::PERSISTENT;
use shared_state::internals::state::Shape;
use shared_state::internals::store::memory::Fault;
use shared_state::internals::store::{Fs, replace};
use shared_state::internals::time::Instant;
use shared_state::internals::trust::Identity;
use shared_state::internals::upstream::lua;
use shared_state::internals::upstream::lua::Holdings;

use super::commands::target;
use super::network::Segment;
use super::router::{Router, conflicts, type_id};
use super::{Event, Sim};
use crate::backend::{
    Adjustment, Affliction, Backend, Conditions, Files, Glimpse, Inquiry, Line, Order, Output,
};
use crate::capture::Capture;
use crate::data::{Ack, Batch, Conflicts, Manner, Millis, Picture, Type, View};
use crate::scenario::step::Untruth;
use crate::scenario::{Program, Violation};

/// A stream's power goes within this many operations on flash: a few compactions' worth.
const LONGEST_STREAM: f64 = 120.0;

impl Sim {
    /// Writes, and lets only the time pass that the flash takes.
    pub fn write_at_once(&mut self, node: usize, batch: &Batch) -> Ack {
        self.start_write(node, batch, &Manner::Plain);
        self.await_answer()
    }

    fn await_answer(&mut self) -> Ack {
        loop {
            if let Some(answer) = self.answer.take() {
                return answer;
            }
            self.run_for(1);
        }
    }

    fn restart(&mut self, node: usize) -> Result<()> {
        // Lua has no daemon to restart. Cron goes on ageing its entries at the same minutes.
        if self.routers[node].model.as_ref().is_some_and(|model| model.program == Program::Lua) {
            return Ok(());
        }
        self.feed(node, Input::Stop);
        // What the flash is busy with happens to end now.
        while let Some(job) = self.finish_flash(node) {
            self.finished(node, job);
        }
        let router = &mut self.routers[node];
        // The C++ daemon keeps no files.
        router.model.iter_mut().for_each(|model| model.forget(true));
        let now = router.instant(self.now);
        if let Some(daemon) = router.stop() {
            ensure!(daemon.engine.has_stopped(), "the daemon did not stop");
            // Like the daemon, it stops even if the flash is full.
            let _ = daemon.engine.close(now);
            daemon.sockets.into_values().for_each(|socket| self.send(socket, Segment::Fin));
        }
        self.changed.insert(node);
        self.start_program(node)
    }
}

impl Backend for Sim {
    fn now(&self) -> Millis {
        self.now
    }

    fn wait(&mut self, until: Millis) -> Result<Vec<usize>> {
        self.advance(until);
        self.check_chatter()?;
        Ok(std::mem::take(&mut self.changed).into_iter().collect())
    }

    fn sees_every_change(&self) -> bool {
        true
    }

    fn power_on(&mut self, nodes: &[usize]) -> Result<()> {
        nodes.iter().for_each(|node| self.routers[*node].boot(&mut self.random, self.now));
        nodes.iter().try_for_each(|node| self.start_program(*node))
    }

    fn power_off(&mut self, nodes: &[usize]) -> Result<()> {
        nodes.iter().for_each(|node| self.cut_power(*node));
        Ok(())
    }

    fn wipe(&mut self, node: usize) -> Result<()> {
        self.routers[node].disks = Default::default();
        self.routers[node].model.iter_mut().for_each(|model| model.forget(true));
        Ok(())
    }

    fn store(&mut self, node: usize) -> Result<Files> {
        let (flash, folder) =
            (&mut self.routers[node].disks.flash, Path::new("/").join(PERSISTENT));
        let names = flash.list(&folder)?.into_iter();
        names.map(|name| Ok((name.clone(), flash.read(&folder.join(name))?))).collect()
    }

    fn replace_store(&mut self, node: usize, files: &Files) -> Result<()> {
        let (flash, folder) =
            (&mut self.routers[node].disks.flash, Path::new("/").join(PERSISTENT));
        let free = flash.free(&folder)?;
        *flash = Default::default();
        for (name, bytes) in files {
            replace(flash, &folder.join(name), bytes, true)?;
        }
        flash.set_capacity(Some(flash.used() + free));
        Ok(())
    }

    fn adjust(&mut self, node: usize, adjustment: Adjustment<'_>) -> Result<()> {
        let router = &mut self.routers[node];
        match adjustment {
            Adjustment::Restart => return self.restart(node),
            Adjustment::Config(text) => {
                router.board.config.replace(Config::parse(text)?);
                self.feed(node, Input::Reload);
            }
            Adjustment::Upgrade(_) => bail!("the simulator runs no 'binary'"),
            Adjustment::Clock(year) => router.set_year(year, self.now),
            Adjustment::Drift(ppm) => router.clock.set_drift(ppm, self.now),
            Adjustment::Flash(free_kib) => {
                let flash = &router.disks.flash;
                flash.set_capacity(Some(flash.used() + u64::from(free_kib) * 1024));
            }
        }
        self.feed(node, Input::Tick);
        Ok(())
    }

    fn afflict(&mut self, node: usize, affliction: Affliction) -> Result<()> {
        let router = &mut self.routers[node];
        match (affliction, &mut router.daemon) {
            (Affliction::SlowFlash(ms), _) => router.flash_ms = ms,
            (Affliction::Firewall(closed), _) => router.firewall = closed,
            (Affliction::Hooks(ms, failing), daemon) => {
                router.hooks = Some((ms, failing));
                daemon.iter_mut().for_each(|d| d.conduct.has_hooks(router.clock.read(self.now)));
            }
            (Affliction::Frozen(true), Some(daemon)) => daemon.frozen = Some(Vec::new()),
            (Affliction::Frozen(_), _) => self.thaw(node),
        }
        Ok(())
    }

    fn set_link(&mut self, link: usize, conditions: &[Conditions]) -> Result<()> {
        let (nodes, carried) = (self.links[link].nodes.clone(), self.links[link].bytes);
        self.links[link].fails_at = conditions[0].fails_after.map(|more| carried + u64::from(more));
        for (node, new) in nodes.into_iter().zip(conditions) {
            let end = self.links[link].ends.entry(node).or_default();
            if std::mem::replace(&mut end.conditions, *new).unplugged != new.unplugged {
                self.handle(Event::LinksChanged(node));
            }
        }
        Ok(())
    }

    fn write(&mut self, node: usize, batch: &Batch) -> Result<Ack> {
        let ack = self.write_at_once(node, batch);
        self.run_for(1);
        Ok(ack)
    }

    fn begin_write(&mut self, node: usize, batch: &Batch, manner: &Manner) -> Result<Option<Ack>> {
        self.start_write(node, batch, manner);
        Ok(self.answer())
    }

    fn confirm(&mut self, node: usize, of: &Type, seconds: u32) -> Result<Option<Ack>> {
        self.start_confirmation(node, of, seconds, false);
        Ok(self.answer())
    }

    fn confirm_all(&mut self, node: usize, of: &Type, seconds: u32) -> Result<Option<Ack>> {
        self.start_confirmation(node, of, seconds, true);
        Ok(self.answer())
    }

    fn order(&mut self, node: usize, order: &Order) -> Result<Option<Ack>> {
        self.start_order(node, order);
        Ok(self.answer())
    }

    fn identity(&mut self, node: usize) -> Result<String> {
        Ok(Identity::parse(&self.routers[node].board.identity)?.public)
    }

    fn lie(&mut self, node: usize, batch: &Batch, how: Untruth) -> Result<bool> {
        self.tell_lie(node, batch, how)
    }

    fn versions(&mut self, node: usize, of: &Type) -> Result<String> {
        let request = Query::Get { of: target(of)?, key: None, shape: Shape::Versioned }.into();
        let response = self.response(node, request).context("it is off")?;
        Ok(String::from_utf8(response.into_result()?)?)
    }

    fn conflicts(&mut self, node: usize) -> Result<BTreeMap<String, Conflicts>> {
        Ok(self.routers[node].node().map(conflicts).unwrap_or_default())
    }

    fn inquire(&mut self, node: usize, inquiry: Inquiry) -> Result<String> {
        let query = match inquiry {
            Inquiry::Status => Query::Status { format: Format::Text },
            Inquiry::StatusAsJson => Query::Status { format: Format::Json },
            Inquiry::Conflicts => Query::Conflicts { of: None, key: None, format: Format::Text },
            Inquiry::Closing => Query::Closing,
        };
        Ok(String::from_utf8(self.response(node, query.into()).context("it is off")?.output)?)
    }

    fn stored(&mut self) -> Option<Vec<(usize, Picture)>> {
        self.stored.take()
    }

    fn answer(&mut self) -> Option<Ack> {
        // No two commands share a millisecond. What else changes in it is kept for the runner.
        self.answer.take().inspect(|_| self.run_for(1))
    }

    fn misconduct(&mut self) -> Option<Vec<Violation>> {
        Some(std::mem::take(&mut self.misconduct))
    }

    fn write_until_cut(
        &mut self,
        nodes: &[usize],
        next: &(dyn Fn(usize, usize) -> Batch + Sync),
        moment: f64,
    ) -> Result<Vec<Vec<Ack>>> {
        for node in nodes {
            let healthy = (moment * LONGEST_STREAM) as u64 + self.random.random_range(0..4);
            self.routers[*node].disks.flash.set_fault(Some((healthy, Fault::Crash)));
        }
        let mut answers = vec![Vec::new(); nodes.len()];
        // A node whose flash is full may refuse writes without touching it.
        for number in 0..LONGEST_STREAM as usize {
            for (node, answers) in nodes.iter().zip(&mut answers) {
                if self.routers[*node].on {
                    answers.push(self.write(*node, &next(*node, number))?);
                }
            }
            if nodes.iter().all(|node| !self.routers[*node].on) {
                break;
            }
            let pause = self.random.random_range(0..200);
            self.run_for(pause);
        }
        self.power_off(nodes)?;
        Ok(answers)
    }

    fn missed(&mut self) -> Vec<Glimpse> {
        std::mem::take(&mut self.glimpses)
    }

    fn load(&mut self, index: usize, capture: &Capture) -> Result<()> {
        if let Some(model) = &mut self.routers[index].model {
            return capture
                .types()
                .try_for_each(|of| capture.lua_state(&of).map(|s| model.load(&of, &s)));
        }
        let import = Import { overwrite: false, prune: false, dry_run: false };
        self.start_command(index, Ok(Request::edit(Edit::Import(import), capture.backup()?)));
        if let Ack::Refused(cause) = self.await_answer() {
            bail!(cause);
        }
        let router = &mut self.routers[index];
        let Some(daemon) = &mut router.daemon else { return Ok(()) };
        let (state, now) = (
            &mut daemon.engine.node_mut().state,
            Instant::from_millis(router.clock.read(self.now)),
        );
        for of in capture.types().filter(|of| of.expiring) {
            // This way in is a peer's, and the node had the part of its limit that is its own.
            let (limits, text) = (state.room.limits, capture.lua_state(&of)?);
            state.room.limits.bytes += limits.bytes / 15;
            let (id, peer) = (type_id(&of)?, (None, &mut Holdings::default()));
            let merged = lua::merge(state, &id, text.as_bytes(), peer, now);
            state.room.limits = limits;
            merged.and_then(|tally| tally.cause.map_or(Ok(()), Err))?;
        }
        self.feed(index, Input::Tick);
        Ok(())
    }

    fn read(&mut self, nodes: &[usize], types: &[Type]) -> Result<Vec<Vec<View>>> {
        if self.types != types {
            self.types = types.into();
        }
        nodes.iter().for_each(|node| self.routers[*node].unread = None);
        let views = |node: &usize| types.iter().map(|of| self.routers[*node].view(of)).collect();
        Ok(nodes.iter().map(views).collect())
    }

    fn shell(&mut self, _: usize, _: &str) -> Result<Output> {
        bail!("a simulated node has no shell")
    }

    fn open_shell(&mut self, node: usize) -> Result<()> {
        self.shell(node, "").map(drop)
    }

    /// No routing protocol runs here. These are the nodes that a perfect one would reach.
    fn routes(&mut self, node: usize) -> Result<usize> {
        let (mut reached, mut next) = (BTreeSet::from([node]), vec![node]);
        while let Some(from) = next.pop() {
            next.extend(
                self.neighbours(from)
                    .into_iter()
                    .map(|(_, to)| to)
                    .filter(|to| reached.insert(*to)),
            );
        }
        Ok(reached.len() - 1)
    }

    fn traffic(&mut self) -> Result<Vec<u64>> {
        Ok(self.links.iter().map(|link| link.bytes).collect())
    }

    fn flash_mark(&mut self, node: usize) -> Result<String> {
        Ok(self.routers[node].disks.flash.written().to_string())
    }

    fn log(&mut self, node: usize) -> Result<String> {
        let log = self.routers[node].board.log.borrow();
        Ok(log.iter().map(|(at, line)| format!("{:.3} {line}\n", *at as f64 / 1000.0)).collect())
    }

    fn lines(&mut self) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        for Router { name, board, .. } in &self.routers {
            lines.extend(
                board.log.borrow().iter().map(|(at, line)| (*at, name.clone(), line.clone())),
            );
        }
        Ok(lines)
    }
}
