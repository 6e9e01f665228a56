//! The scenario that gives each node its reported state, and then lets the nodes meet.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Reporter;
use crate::capture::Capture;
use crate::scenario::name::MAX_NAME;
use crate::scenario::step::{Names, Step};
use crate::scenario::topology::{Members, Plan};
use crate::scenario::{File, NodeTable, Program, unplaced};

/// One program of a router. Upstream's two share no state and no port, so each is a node of its own.
pub struct Actor<'a> {
    pub name: String,
    pub program: Program,
    router: &'a Reporter,
    state: Capture,
    file: String,
}

/// Each router, as one node that runs this project's program.
pub fn upgraded(routers: &[Reporter]) -> Vec<Actor<'_>> {
    let actors = routers.iter().map(|router| {
        let (name, file) = (router.name.clone(), format!("{}.json", router.name));
        Actor { name, program: Program::Native, router, state: router.capture.clone(), file }
    });
    actors.collect()
}

/// Each router, as the programs that it ran. Beside Lua, its C++ program is the node `NAME-cpp`.
pub fn as_reported(routers: &[Reporter]) -> Vec<Actor<'_>> {
    let mut taken: BTreeSet<String> = routers.iter().map(|it| it.name.to_lowercase()).collect();
    let mut actors = Vec::new();
    for router in routers {
        for (place, (program, state)) in router.capture.by_program().into_iter().enumerate() {
            let stem = &router.name[..router.name.len().min(MAX_NAME - 12)];
            let spare = (2..).map(|number| format!("{stem}-cpp{number}"));
            let mut names = [format!("{stem}-cpp")].into_iter().chain(spare);
            let second =
                if place > 0 { names.find(|it| taken.insert(it.to_lowercase())) } else { None };
            let name = second.unwrap_or_else(|| router.name.clone());
            let file = match program {
                Program::Native => format!("{name}.json"),
                _ => format!("upstream/{name}.json"),
            };
            actors.push(Actor { name, program, router, state, file });
        }
    }
    actors
}

/// The links that stand for one between two routers. If no two of their programs can talk, it is kept
/// all the same, so that a failure can name the cause.
fn joined(actors: &[Actor<'_>], ends: &[String; 2]) -> Vec<Vec<String>> {
    let [here, there] =
        ends.each_ref().map(|end| actors.iter().filter(move |it| it.router.name == *end));
    let pairs = here.flat_map(|one| there.clone().map(move |other| [one, other]));
    let can_talk = |[one, other]: &[&Actor<'_>; 2]| {
        one.program == other.program || [one.program, other.program].contains(&Program::Native)
    };
    let links =
        Vec::from_iter(pairs.filter(can_talk).map(|pair| pair.map(|it| it.name.clone()).to_vec()));
    if links.is_empty() { vec![ends.to_vec()] } else { links }
}

/// Writes the scenario to `path`, and the nodes' state beside it.
pub fn write(
    actors: &[Actor<'_>],
    links: &[[String; 2]],
    about: String,
    path: &Path,
) -> Result<()> {
    let nodes = Some(Members::Named(actors.iter().map(|actor| actor.name.clone()).collect()));
    let links = Some(links.iter().flat_map(|ends| joined(actors, ends)).collect());
    let mut file = File::new(Plan { nodes, links, ..Plan::default() });
    let mut steps = vec![Step::Cut(Names::default())];
    for Actor { name, program, router, state, file: state_file } in actors {
        let usable = |name: &&String| name.len() <= 64 && !name.contains(char::is_control);
        let hostname = state.hostname.as_ref().filter(usable).unwrap_or(&router.name);
        let table = NodeTable {
            hostname: (hostname != name).then(|| hostname.clone()),
            config: router.config.clone(),
            program: (*program != Program::Native).then_some(*program),
            ..NodeTable::default()
        };
        file.simulate |= table.program.is_some();
        file.nodes.insert(unplaced(name.clone()), table);
        for (name, leases) in &state.expiring {
            let longest = leases.values().map(|lease| lease.seconds).max().unwrap_or(2400);
            let ttl = file.expiring.entry(name.clone()).or_default();
            *ttl = longest.max(*ttl);
        }
        let (on, state_path) = (Names::One(name.clone()), path.with_file_name(state_file));
        state_path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(state_path, state.to_report()?)?;
        steps.push(Step::Load { on: on.clone(), file: state_file.clone() });
        // The C++ program keeps nothing on flash.
        let free = state.flash_free.filter(|_| *program != Program::Cpp);
        steps.extend(free.map(|free_kib| Step::Flash { on, free_kib }));
    }
    steps.extend([Step::Heal(Names::default()), Step::ExpectAgreement { within: None }]);
    (file.about, file.step) = (Some(about), steps.into_iter().map(unplaced).collect());
    // Each node's copy of an entry has a TTL of its own, and the longest may win.
    file.slack = Some(240);
    Ok(fs::write(path, file.render()?)?)
}
