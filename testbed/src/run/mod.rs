//! Runs a scenario on any backend, and judges it.

pub mod ending;
pub mod steps;

use anyhow::{Context, Result, anyhow};
use ending::Ending;
use rand::SeedableRng;
use rand::rngs::StdRng;
pub use steps::actions::ROOMY_KIB;
use steps::afflictions::Ailments;
pub use steps::orders::Orders;

use crate::backend::{Backend, Conditions, Files};
use crate::check;
use crate::check::{Mesh, Uncompared};
use crate::data::{Ack, Millis, Picture, Type};
use crate::history::{Event, History, Tone};
use crate::scenario::step::{Names, Step};
use crate::scenario::{Check, Program, Scenario, Violation};
use crate::text::{counted, excerpt};

/// How long an expectation waits among native nodes, unless the scenario says otherwise.
const TIMEOUT: Millis = 120_000;

/// What a run leaves behind.
pub struct Record {
    pub history: History,
    pub orders: Orders,
    /// The step that did not hold, or whatever else ended the run early.
    pub failure: Option<String>,
    /// The checks that were made, and what they found.
    pub checked: Vec<Check>,
    pub violations: Vec<Violation>,
    /// Bytes on each link.
    pub traffic: Vec<u64>,
    pub end: Millis,
    pub ending: Ending,
}

impl Record {
    /// Whether a check, or an `expect_agreement`, has found fault with a key.
    pub fn blames(&self, of: &Type, key: &str) -> bool {
        let about = format!("{of} {}:", excerpt(key));
        let within = format!(" {about}");
        let mut texts = self.violations.iter().map(|(_, text)| text).chain(&self.failure);
        texts.any(|text| text.starts_with(&about) || text.contains(&within))
    }

    /// The first thing that went wrong.
    pub fn problem(&self) -> Option<String> {
        let broken = |(check, text): &Violation| format!("broken: {}: {text}", check.promise());
        self.violations.first().map(broken).or(self.failure.clone())
    }
}

pub struct Runner<'a> {
    pub scenario: &'a Scenario,
    pub backend: &'a mut dyn Backend,
    history: History,
    orders: Orders,
    on: Vec<bool>,
    /// For each node, from when and until when it may hold peers' entries in RAM only.
    cramped: Vec<Option<(Millis, Millis)>>,
    ailments: Vec<Ailments>,
    /// Whether a multiwriter key can have rivals. Until then, real nodes are not asked for conflicts.
    has_rivals: bool,
    backups: Vec<Option<Files>>,
    /// For each link, for each of its nodes.
    links: Vec<Vec<Conditions>>,
    /// The traffic at the last `meter` step.
    metered: Vec<u64>,
    /// When the last step began that gave the mesh something to do.
    stirred: Millis,
    /// The index of the scenario's step that is being taken.
    step: Option<usize>,
    /// The node on which the last expectation did not hold.
    stuck: Option<usize>,
    /// See [`Ending::failed_step`].
    failed_step: Option<(usize, Option<usize>)>,
    /// The public keys that have been asked for.
    identities: std::collections::BTreeMap<usize, String>,
    random: StdRng,
    listener: &'a mut dyn FnMut(&Event),
}

impl<'a> Runner<'a> {
    /// `listener` hears of each event as it happens.
    pub fn new(
        scenario: &'a Scenario,
        backend: &'a mut dyn Backend,
        listener: &'a mut dyn FnMut(&Event),
    ) -> Self {
        let links = scenario.topology.links.iter();
        Self {
            scenario,
            history: History::new(scenario.nodes.len(), backend.sees_every_change()),
            has_rivals: backend.sees_every_change() || scenario.protects(),
            backend,
            orders: Orders::default(),
            on: vec![false; scenario.nodes.len()],
            cramped: vec![None; scenario.nodes.len()],
            ailments: vec![Ailments::default(); scenario.nodes.len()],
            backups: vec![None; scenario.nodes.len()],
            metered: vec![0; links.len()],
            links: links.map(|link| vec![Conditions::default(); link.nodes.len()]).collect(),
            stirred: 0,
            step: None,
            stuck: None,
            failed_step: None,
            identities: Default::default(),
            random: StdRng::seed_from_u64(scenario.file.seed.unwrap_or_default()),
            listener,
        }
    }

    /// Starts the nodes, and takes the scenario's steps until one fails.
    pub fn play(&mut self) -> Result<()> {
        let scenario = self.scenario;
        let first: Vec<usize> = (0..self.on.len()).filter(|n| !scenario.nodes[*n].off).collect();
        self.power_on(&first)?;
        let (nodes, links) = (counted(first.len(), "node"), counted(self.links.len(), "link"));
        self.note(Tone::Action, format!("started {nodes} on {links}"));
        for (index, step) in scenario.file.step.iter().enumerate() {
            (self.step, self.stuck) = (Some(index), None);
            let taken = self.take(step.get_ref());
            (self.step, self.failed_step) = (None, taken.is_err().then_some((index, self.stuck)));
            taken.with_context(|| scenario.place(step))?;
        }
        Ok(())
    }

    pub fn take(&mut self, step: &Step) -> Result<()> {
        if let Some(name) = step.type_name() {
            self.history.types.entry(self.scenario.type_of(name)).or_default();
        }
        self.catch_up();
        let met = self.lua_nodes_meet();
        let taken = self.act(step).unwrap_or_else(|| self.expect(step));
        if met {
            self.history.lua_nodes_met = Some(self.backend.now());
        }
        taken
    }

    /// Waits for the mesh to settle, and checks the whole history. `played` is how the steps went.
    pub fn finish(mut self, played: Result<()>) -> Record {
        let unchecked = &self.scenario.file.unchecked;
        let mut checked: Vec<Check> =
            Check::OF_HISTORY.into_iter().filter(|check| !unchecked.contains(check)).collect();
        let (mut violations, mut settled) = (Vec::new(), Vec::new());
        let (mut failure, mut partly_compared) = (played.err(), Uncompared::default());
        if failure.is_none() && checked.contains(&Check::Agreement) {
            match self.agreement(self.patience(None)) {
                Ok(Ok(keys)) => (settled, partly_compared) = (self.parts(), keys),
                Ok(Err(difference)) => violations.push((Check::Agreement, difference)),
                Err(error) => failure = Some(error),
            }
        } else if failure.is_none() {
            failure = self.observe(&self.running(), None).err();
            // They may differ, but each still has to have what it wrote.
            settled = self.running().into_iter().map(|node| vec![node]).collect();
        }
        let end = self.backend.now();
        if self.lua_nodes_meet() {
            self.history.lua_nodes_met = Some(end);
        }
        if !self.history.trust.rules.is_empty() && !unchecked.contains(&Check::Trusted) {
            checked.push(Check::Trusted);
        }
        if !self.history.trust.closings.is_empty() && !unchecked.contains(&Check::Closed) {
            checked.push(Check::Closed);
        }
        violations.extend(check::violations(&self.history, self.scenario, &settled, end));
        if let Some(found) = self.backend.misconduct() {
            checked
                .extend(Check::OF_CONDUCT.into_iter().filter(|check| !unchecked.contains(check)));
            violations.extend(found);
        }
        let mut steps = self.scenario.file.step.iter();
        if (steps.any(|step| matches!(step.get_ref(), Step::Install { .. }))
            || !self.scenario.file.packages.is_empty())
            && !unchecked.contains(&Check::PlugIns)
            && failure.is_none()
        {
            checked.push(Check::PlugIns);
            failure = self.failing_plug_ins().map(|found| violations.extend(found)).err();
        }
        violations.retain(|(check, _)| checked.contains(check));
        if let Some(control) = self.scenario.file.must_break.filter(|_| failure.is_none()) {
            let found: Vec<Violation> = violations.extract_if(.., |v| v.0 == control).collect();
            let (promise, count) = (control.promise(), found.len());
            checked.retain(|check| *check != control);
            match found.first() {
                Some((_, first)) => {
                    let text = format!("the control breaks '{promise}' {count} times: {first}");
                    self.note(Tone::Held(0), text);
                }
                None => failure = Some(anyhow!("the control did not break '{promise}'")),
            }
        }
        let failure = failure.map(|error| format!("{error:#}"));
        if let Some(failure) = &failure {
            checked.retain(|check| *check != Check::Agreement);
            self.note(Tone::Broken, failure.clone());
        }
        let traffic = self.backend.traffic().unwrap_or_default();
        let ending = Ending {
            absent: (0..self.on.len()).map(|node| self.absence(node)).collect(),
            parts: self.parts(),
            links: self.links,
            is_settled: !settled.is_empty(),
            partly_compared,
            failed_step: self.failed_step,
        };
        Record {
            ending,
            history: self.history,
            orders: self.orders,
            failure,
            checked,
            violations,
            traffic,
            end,
        }
    }

    fn note(&mut self, tone: Tone, text: String) {
        let (serial, at) = (self.history.next_serial(), self.backend.now());
        let event = Event { serial, at, tone, text, step: self.step };
        (self.listener)(&event);
        self.history.events.push(event);
    }

    /// By default, it lets an entry cross each of upstream's nodes in turn, at their pace.
    fn patience(&self, within: Option<f64>) -> Millis {
        let seconds = within.or(self.scenario.file.timeout.map(f64::from));
        let round = |node| ending::round(self.scenario, &self.history, node);
        let default = || TIMEOUT + (0..self.on.len()).map(round).sum::<Millis>();
        seconds.map_or_else(default, |seconds| (seconds * 1000.0) as Millis)
    }

    /// Why a node does not answer, if it does not.
    fn absence(&self, node: usize) -> Option<&'static str> {
        match self.on[node] {
            true => self.ailments[node].is_frozen().then_some(ending::FROZEN),
            false => Some(ending::OFF),
        }
    }

    fn answers(&self, node: usize) -> bool {
        self.absence(node).is_none()
    }

    fn running(&self) -> Vec<usize> {
        (0..self.on.len()).filter(|node| self.answers(*node)).collect()
    }

    pub fn running_node(&self, name: &str) -> Result<usize> {
        let node = self.scenario.topology.node(name)?;
        anyhow::ensure!(self.on[node], "{name} is off");
        Ok(node)
    }

    /// Those of the named nodes that answer.
    fn among(&self, names: &Names) -> Result<Vec<usize>> {
        Ok(self.scenario.topology.nodes(names)?.into_iter().filter(|n| self.answers(*n)).collect())
    }

    /// The mesh of the nodes that answer. With `at_best`, a link counts whatever it loses.
    fn mesh(&self, at_best: bool) -> Mesh<'a> {
        let works = |ends: &Vec<Conditions>| {
            ends.iter().all(|end| !end.cut && !end.unplugged && (at_best || end.loss < 100))
                && (at_best || ends.iter().any(|end| end.multicast_loss < 100))
        };
        // A thief passes on what he likes, and at best everything.
        let trust = &self.history.trust;
        let counts = |node| {
            self.answers(node)
                && (at_best || !(trust.stolen.contains(&node) || trust.is_outside(node)))
        };
        let nodes = (0..self.on.len()).map(counts).collect();
        Mesh::new(self.scenario, nodes, self.links.iter().map(works).collect())
    }

    /// The groups of nodes that can reach each other.
    fn parts(&self) -> Vec<Vec<usize>> {
        self.mesh(false).parts(Vec::new()).to_vec()
    }

    fn program(&self, node: usize) -> Program {
        self.history.program(self.scenario, node)
    }

    /// Whether two Lua nodes can exchange packets.
    fn lua_nodes_meet(&self) -> bool {
        let links = self.scenario.topology.links.iter().zip(&self.links);
        let meets = |(node, end): &(&usize, &Conditions)| {
            self.on[**node] && self.program(**node) == Program::Lua && !end.cut && !end.unplugged
        };
        links
            .map(|(link, ends)| link.nodes.iter().zip(ends).filter(meets).count())
            .any(|count| count > 1)
    }

    /// Reads one type, or all, from those of `nodes` that are on, into the history.
    fn observe(&mut self, nodes: &[usize], only: Option<&Type>) -> Result<()> {
        let nodes: Vec<usize> = nodes.iter().copied().filter(|node| self.answers(*node)).collect();
        let exact = self.backend.sees_every_change();
        self.look(nodes, only, exact)
    }

    /// Records what has come and gone between two looks.
    fn catch_up(&mut self) {
        for (node, of, picture, at) in self.backend.missed() {
            self.history.saw(node, &of, picture, [at, at], false);
        }
    }

    /// `exact` says that nothing has changed unseen since the last look.
    fn look(&mut self, nodes: Vec<usize>, only: Option<&Type>, exact: bool) -> Result<()> {
        self.catch_up();
        let wanted = |of: &&Type| exact || only.is_none_or(|only| only == *of);
        let types: Vec<Type> = self.history.types.keys().filter(wanted).cloned().collect();
        let began = self.backend.now();
        let views = self.backend.read(&nodes, &types)?;
        let has_conflicts = self.has_rivals && types.iter().any(|of| !of.expiring);
        let list = |node: &usize| match self.program(*node) {
            Program::Native if has_conflicts => self.backend.conflicts(*node),
            _ => Ok(Default::default()),
        };
        let lists = nodes.iter().map(list).collect::<Result<Vec<_>>>()?;
        // A real node can change between the two commands, and then seems to lack a write.
        let is_split = has_conflicts && !self.history.is_complete;
        let again = is_split.then(|| self.backend.read(&nodes, &types)).transpose()?;
        let during = [began, self.backend.now()];
        if self.lua_nodes_meet() {
            self.history.lua_nodes_met = Some(began);
        }
        for (index, (views, mut lists)) in views.into_iter().zip(lists).enumerate() {
            for (place, (of, shown)) in types.iter().zip(views).enumerate() {
                if !of.expiring && again.as_ref().is_some_and(|again| again[index][place] != shown)
                {
                    continue;
                }
                let listed = if of.expiring { None } else { lists.remove(&of.name) };
                let picture = Picture { shown, listed: listed.unwrap_or_default() };
                self.history.saw(nodes[index], of, picture, during, exact);
            }
        }
        Ok(())
    }

    /// Keeps watching until a command has its answer, and then looks at what else has changed.
    fn await_answer(&mut self, mut answer: Option<Ack>) -> Result<Ack> {
        loop {
            if let Some(answer) = answer {
                self.catch_up();
                return Ok(answer);
            }
            let changed = self.backend.wait(self.backend.now() + 1000)?;
            self.observe(&changed, None)?;
            answer = self.backend.answer();
        }
    }

    /// Lets time pass until `until`, and keeps watching.
    fn pass(&mut self, until: Millis) -> Result<()> {
        while self.backend.now() < until {
            let changed = self.backend.wait(until)?;
            self.observe(&changed, None)?;
        }
        Ok(())
    }
}
