//! Random scenarios: few nodes and few keys, so that writes and faults collide.

use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::run::ROOMY_KIB;
use crate::scenario::step::{Allowed, Condition, Names, Step, Write};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, Program, Routing, unplaced};

pub(super) const LASTING: &str = "nodes";
pub(super) const EXPIRING: &str = "leases";
/// One scenario in this many is a cloud of a hundred nodes.
const CLOUD_EVERY: u64 = 500;
/// What a link may carry for each of its nodes in five minutes of rest.
const RESTING_BYTES: u64 = 5000;
/// One in this many has thousands of keys, and another hundreds of runs.
const LARGE_EVERY: u32 = 400;
pub(super) const ANY: Option<Allowed> = Some(Allowed::Any);
pub(super) const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

pub(super) struct Generator {
    pub random: StdRng,
    pub names: Vec<String>,
    pub programs: Vec<Program>,
    /// The one upstream program of a mixed mesh.
    pub upstream: Option<Program>,
    pub links: Vec<Vec<String>>,
    pub on: Vec<bool>,
    pub frozen: Vec<bool>,
    pub backed_up: Vec<bool>,
    /// How often each node's flash has been filled, or its power cut in a write. Only the first
    /// time is the room for a removal sure to be there.
    pub strains: Vec<u32>,
    /// Whether links misbehave in this scenario.
    pub stormy: bool,
    /// The keys and the TTL of the list that many nodes publish, or no keys.
    list: (usize, u32),
    /// Whether types are dropped and purged.
    pub reclaims: bool,
    /// Whether two groups of nodes are being kept from meeting.
    pub is_apart: bool,
    pub steps: Vec<Step>,
}

impl Generator {
    fn new(mut random: StdRng, programs: &[Program], upstream: Option<Program>) -> Self {
        let mut maker = Self {
            names: Vec::new(),
            programs: Vec::new(),
            upstream,
            links: Vec::new(),
            on: Vec::new(),
            frozen: Vec::new(),
            backed_up: Vec::new(),
            strains: Vec::new(),
            stormy: random.random_ratio(3, 4),
            list: (0, 0),
            reclaims: false,
            is_apart: false,
            steps: Vec::new(),
            random,
        };
        programs.iter().zip(1..).for_each(|(it, number)| maker.join(&format!("n{number}"), *it));
        maker
    }

    pub(super) fn of_natives(seed: u64, count: RangeInclusive<usize>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let programs = vec![Program::Native; random.random_range(count)];
        Self::new(random, &programs, None)
    }

    pub(super) fn join(&mut self, name: &str, program: Program) {
        self.names.push(name.into());
        self.programs.push(program);
        self.on.push(true);
        self.frozen.push(false);
        self.backed_up.push(false);
        self.strains.push(0);
    }

    /// Gives a file the steps, and the patience that they need.
    pub(super) fn finish(self, mut file: File, seed: u64) -> File {
        // An entry stops ageing while it waits for a retransmission or for a frozen daemon, until its
        // session's deadline.
        let freezes = self.steps.iter().filter(|step| matches!(step, Step::Freeze(_))).count();
        let has_stalls =
            self.stormy || self.steps.iter().any(|step| matches!(step, Step::Partition(_)));
        let hops = if has_stalls { self.names.len() - 1 } else { freezes.min(self.names.len()) };
        file.slack = Some((30 * hops.min(6) as u32).max(1));
        (file.seed, file.routing) = (Some(seed), Some(Routing::None));
        // Lua keeps the entry with the higher TTL, so beside Lua all writes to a key have the same. A removal of
        // what came from Lua has an hour, as Lua's own has.
        let is_removal =
            |step: &Step| matches!(step, Step::Remove { r#type, .. } if r#type == EXPIRING);
        let removes_beside_lua =
            self.upstream == Some(Program::Lua) && self.steps.iter().any(is_removal);
        let lifetime = if removes_beside_lua { 3600 } else { 1200 };
        file.expiring.insert(EXPIRING.into(), lifetime);
        // Sessions with a peer that is heard but out of reach back off to ten minutes. Lua takes five for each
        // hop, and two Lua neighbours whose entries have the same TTL agree only once those have expired.
        file.timeout = Some(if self.upstream == Some(Program::Lua) { 2 * lifetime } else { 900 });
        file.step = self.steps.into_iter().map(unplaced).collect();
        file
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    pub(super) fn one_in(&mut self, times: u32) -> bool {
        self.random.random_ratio(1, times)
    }

    pub(super) fn name(&self, node: usize) -> Names {
        Names::One(self.names[node].clone())
    }

    /// A random tree with some more links, and now and then a link that three nodes share.
    pub(super) fn wire(&mut self) {
        let (count, line) = (self.names.len(), self.one_in(3));
        for node in 1..count {
            let other = if line { node - 1 } else { self.random.random_range(0..node) };
            self.links.push(vec![self.names[other].clone(), self.names[node].clone()]);
        }
        for _ in 0..self.random.random_range(0..=count / 2) {
            let size = if self.one_in(4) { 3 } else { 2 };
            self.links.push(self.names.sample(&mut self.random, size).cloned().collect());
        }
    }

    /// JSON of every kind, which differs with `number`.
    fn value(&mut self, number: usize) -> String {
        let forms = [
            r#""v#""#,
            r#""v#""#,
            "#",
            "-#.25",
            r##"[#,[],"ñ\n'$(\"\\"]"##,
            r#"{"z":#,"a":{"b":[true,false]}}"#,
            // These three travel as patches on each other.
            r#"{"iface":"wlan1-mesh","signal":-#,"dst_mac":"02:11:e2:b3:de:83","place":"ñandú"}"#,
            r#"{"iface":"wlan1-mesh","signal":-62,"dst_mac":"02:11:e2:b3:de:83","place":"ñandá#"}"#,
            r#"{"dst_mac":"02:11:e2:b3:de:83","iface":"wlan1-mesh","signal":-#,"place":"ñandú"}"#,
            r#"{"n":#,"empty":{},"none":null,"wide":9007199254740993,"tenth":0.1,"nul":"a\u0000b"}"#,
        ];
        self.pick(&forms).replace('#', &number.to_string())
    }

    pub(super) fn write(&mut self, node: usize) -> Step {
        let (on, number) = (self.name(node), self.steps.len());
        let expiring = self.upstream == Some(Program::Cpp) || self.one_in(2);
        let r#type = if expiring { EXPIRING } else { LASTING }.to_owned();
        let key = self.pick(&["a", "a", "a", "b", "c", "{node}"]).to_owned();
        let native = self.programs[node] == Program::Native;
        if self.one_in(5) {
            let sure = native && (expiring || self.strains[node] < 2);
            return Step::Remove {
                on,
                r#type,
                key,
                count: None,
                outcome: (!sure).then_some(Allowed::Any),
            };
        }
        let mut write = Write { on, r#type, key, outcome: Some(Allowed::Any), ..Write::default() };
        if expiring && self.upstream.is_none() {
            write.ttl = Some(self.pick(&[5, 30, 200, 900, 3000]));
        }
        match self.random.random_range(0..12) {
            // Upstream's programs send all of their state in every round, which takes most of the time.
            0 | 1 if self.upstream.is_some() && !self.one_in(4) => {
                write.json = Some(self.value(number))
            }
            0 => {
                (write.key, write.count) = ("bulk-{n}".into(), Some(self.pick(&[15, 60])));
                (write.bytes, write.seed) = (Some(self.pick(&[20, 400])), Some(number as u64));
            }
            1 => (write.bytes, write.seed) = (Some(6000), Some(number as u64)),
            // The same again, which is a refresh.
            2 if expiring => write.value = Some("same".into()),
            2 if native && self.one_in(2) => {
                (write.value, write.set) = (Some("same".into()), Some(Condition::Always));
            }
            3..=5 if native && !expiring => {
                let conditions = [Condition::Always, Condition::IfChanges, Condition::IfVersion];
                (write.json, write.set) = (Some(self.value(number)), Some(self.pick(&conditions)));
                let after = self.pick(&[0.0, 0.01, 1.0]);
                write.after = (write.set != Some(Condition::Always)).then_some(after);
            }
            _ => write.json = Some(self.value(number)),
        }
        Step::Write(write)
    }

    /// Has the nodes that can publish one list, or now and then another of the same keys.
    fn shared_list(&mut self) -> Step {
        let able = (0..self.names.len()).filter(|node| self.on[*node] && !self.frozen[*node]);
        let able: Vec<String> = able.map(|node| self.names[node].clone()).collect();
        let count = self.random.random_range(1..=able.len().min(4));
        Step::Write(Write {
            on: Names::Many(able.sample(&mut self.random, count).cloned().collect()),
            r#type: EXPIRING.into(),
            key: "list-{n}".into(),
            count: Some(self.list.0),
            json: Some(if self.one_in(6) { self.steps.len().to_string() } else { "{n}.5".into() }),
            ttl: Some(if self.one_in(8) { 100 } else { self.list.1 }),
            outcome: Some(Allowed::Any),
            ..Write::default()
        })
    }

    fn confirm(&mut self, node: usize, wait: u32, outcome: Option<Allowed>) -> Step {
        let r#type = if self.one_in(4) { EXPIRING } else { LASTING }.to_owned();
        let all = outcome.is_some() && self.one_in(3);
        Step::Confirm { on: self.name(node), r#type, wait, all, outcome }
    }

    /// The nodes that run this project's program.
    fn natives(&self) -> Vec<String> {
        let native = self.names.iter().zip(&self.programs).filter(|(_, p)| **p == Program::Native);
        native.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn step(&mut self) {
        let node = self.random.random_range(0..self.names.len());
        self.step_on(node);
    }

    pub(super) fn step_on(&mut self, node: usize) {
        let native = self.programs[node] == Program::Native;
        let step = match self.random.random_range(0..12) {
            _ if !self.on[node] => {
                (self.on[node], self.frozen[node]) = (true, false);
                Step::PowerOn(self.name(node))
            }
            0 | 1 => Step::Wait(self.pick(&[0.002, 0.01, 0.3, 1.0, 3.0, 12.0, 45.0, 250.0, 700.0])),
            2 | 3 if self.stormy && !self.is_apart => self.link_fault(),
            _ if self.frozen[node] => {
                self.frozen[node] = false;
                self.on[node] = !self.one_in(4);
                if self.on[node] {
                    Step::Thaw(self.name(node))
                } else {
                    Step::PowerOff(self.name(node))
                }
            }
            4 => self.node_fault(node),
            5 if native => self.store_fault(node),
            6 if native => self.affliction(node),
            _ if native && self.reclaims && self.one_in(5) => self.reclaim(node),
            _ if native && self.one_in(20) => {
                Step::Clear { on: self.name(node), r#type: LASTING.into(), outcome: ANY }
            }
            7..=9 if self.list.0 > 0 && self.upstream.is_none() => self.shared_list(),
            _ if native && self.one_in(6) => {
                let (write, wait) = (self.write(node), self.pick(&[1, 5, 30]));
                self.steps.push(write);
                self.confirm(node, wait, Some(Allowed::Any))
            }
            _ => self.write(node),
        };
        self.steps.push(step);
    }

    /// Ends every fault of power and links.
    pub(super) fn repair(&mut self) {
        let all = Names::default;
        let natives = Names::Many(self.natives());
        self.steps.extend([Step::PowerOn(all()), Step::Thaw(natives.clone())]);
        self.steps.push(Step::Firewall { on: natives, closed: false });
        if self.stormy {
            let clear = Step::Loss { link: all(), percent: 0, from: None, multicast_only: false };
            self.steps.extend([Step::Heal(all()), Step::Plug(all()), clear]);
        }
    }

    /// Ends every fault, and expects agreement and then quiet.
    fn calm(&mut self) {
        let all = Names::default;
        self.repair();
        self.steps.push(Step::ExpectAgreement { within: None });
        if self.strains.iter().any(|strains| *strains > 0) {
            // Given room, every node has to save what it held in RAM only.
            self.steps.extend([Step::Flash { on: all(), free_kib: ROOMY_KIB }, Step::Wait(35.0)]);
            self.steps.extend([Step::PowerOff(all()), Step::PowerOn(all())]);
            self.steps.push(Step::ExpectAgreement { within: None });
        }
        if self.reclaims {
            self.reuse();
        }
        if self.upstream.is_none() {
            let node = self.random.random_range(0..self.names.len());
            let confirm = self.confirm(node, 120, None);
            self.steps.push(confirm);
        }
        if self.upstream.is_some() {
            let runs_lua = |name: &&String| {
                let node = self.names.iter().position(|known| known == *name);
                node.is_some_and(|node| self.programs[node] == Program::Lua)
            };
            // Lua neighbours keep each other's entries alive, so they are parted. Then every entry
            // has to end.
            for link in &self.links {
                let lua: Vec<String> = link.iter().filter(runs_lua).take(2).cloned().collect();
                self.steps.extend((lua.len() == 2).then_some(Step::Cut(Names::Many(lua))));
            }
            self.steps.push(Step::Wait(3000.0));
        } else if self.one_in(4) {
            let nodes = self.links.iter().map(Vec::len).max().unwrap_or_default() as u64;
            self.steps.extend([Step::Wait(4000.0), Step::Meter(all()), Step::Wait(300.0)]);
            self.steps.push(Step::ExpectTraffic {
                link: all(),
                at_most: Some(nodes * RESTING_BYTES),
                percent_of_loaded: None,
            });
        }
    }
}

pub fn scenario(seed: u64) -> File {
    let mut random = StdRng::seed_from_u64(seed);
    let cloud = seed % CLOUD_EVERY == CLOUD_EVERY - 1;
    let count = if cloud { 100 } else { random.random_range(2..=7) };
    let upstream = match random.random_range(0..12) {
        0 if !cloud => Some(Program::Lua),
        1 if !cloud => Some(Program::Cpp),
        _ => None,
    };
    let program =
        |node| upstream.filter(|_| node > 0 && random.random_bool(0.5)).unwrap_or_default();
    let programs: Vec<Program> = (0..count).map(program).collect();
    let mut maker = Generator::new(random, &programs, upstream);
    if !cloud && maker.one_in(4) {
        maker.list = (maker.pick(&[2, 2, 3, 3, 3, 3, 3, 110]), maker.pick(&[20, 300, 900]));
    }
    maker.reclaims = !cloud && maker.one_in(2);
    let mut plan = Plan { nodes: Some(Members::Named(maker.names.clone())), ..Plan::default() };
    if cloud {
        maker.links.push(maker.names.clone());
        plan.cloud = plan.nodes.take();
    } else {
        maker.wire();
        plan.links = Some(maker.links.clone());
    }
    let mut file = File::new(plan);
    let strangers = if !cloud && maker.one_in(4) { maker.group() } else { Vec::new() };
    for (node, program) in maker.programs.clone().into_iter().enumerate() {
        let namesake = upstream.is_none() && node > 0 && maker.one_in(8);
        let hostname = namesake.then(|| maker.names[0].clone());
        let program = Some(program).filter(|program| *program != Program::Native);
        let off = strangers.contains(&node).then_some(true);
        if hostname.is_some() || program.is_some() || off.is_some() {
            let table = NodeTable { hostname, program, off, ..NodeTable::default() };
            file.nodes.insert(unplaced(maker.names[node].clone()), table);
        }
    }
    let keyed = upstream.is_none() && !cloud && maker.one_in(20);
    file.config = keyed.then(|| format!("option key '{KEY}'"));
    let is_native = upstream.is_none() && !cloud;
    if is_native && maker.one_in(LARGE_EVERY) {
        let node = (0..count).find(|node| !strangers.contains(node)).unwrap_or_default();
        let count = maker.random.random_range(1000..4000);
        let removal = maker.fill(node, count);
        maker.steps.push(removal);
    }
    if !strangers.is_empty() {
        maker.meet(&strangers);
    }
    (0..maker.random.random_range(3..30)).for_each(|_| maker.step());
    if !cloud && maker.one_in(8) {
        maker.renew();
    }
    if !cloud && maker.one_in(LARGE_EVERY / 20) {
        let runs = if is_native && maker.one_in(20) { 300 } else { 12 };
        maker.restart_often(runs);
    }
    (0..maker.random.random_range(2..25)).for_each(|_| maker.step());
    maker.calm();
    maker.finish(file, seed)
}
