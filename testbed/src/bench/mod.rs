//! Measurements. `docs/figures.md` has the results and the methods.

mod air;
mod busy;
mod chart;
mod cloud;
mod day;
mod memory;
mod native;
mod probe;
mod publisher;
mod rivals;
pub mod scale;
mod strain;
pub mod upkeep;
mod upstream;
pub mod village;
mod wide;
mod work;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use probe::Probe;

use crate::capture::Capture;
use crate::netns::{self, Programs, isolation};
use crate::scenario::{File, Scenario};
use crate::{launch, qemu};

const LATENCY: &str = "A write crosses 4 hops, median";
const RESTING: &str = "Bytes on a link at rest";
const CHANGE: &str = "Bytes on a link for one changed key";
const INSERT: &str = "CPU for inserting one key";
const GET: &str = "CPU for get";
const RESIDENT: &str = "Daemon RSS";
const FLASH: &str = "Flash bytes per changed key";
const WAKING: &str = "Wake-ups at rest";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Latency,
    Link,
    Commands,
    Wear,
    Field,
    Busy,
    Strain,
    Memory,
    Wide,
    Cloud,
    Village,
}

type Measure = fn(&mut Probe, &mut Figures) -> Result<()>;

#[derive(clap::Args)]
pub struct Options {
    /// The binary, as 'ci/package x86_64' leaves it
    #[arg(long, value_name = "PATH", default_value = "dist/bin/x86_64/full/shared-state")]
    binary: PathBuf,
    /// A router's root with upstream's programs, to measure those too
    #[arg(long, value_name = "TREE")]
    upstream: Option<PathBuf>,
    /// The report of a real node, to measure with its data too
    #[arg(long, value_name = "REPORT")]
    like: Option<PathBuf>,
    /// A community's map, on whose wifi links the village lies [default: a random mesh]
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The village's routers
    #[arg(long, default_value_t = 50)]
    nodes: usize,
    /// Only these parts [default: all but memory and wide, which need a guest, and cloud and village, which take half an hour]
    #[arg(long, value_delimiter = ',', value_name = "PART,...")]
    only: Vec<Part>,
    /// Where bench.md, link.svg and the logs go
    #[arg(long, value_name = "DIR", default_value = "runs/bench")]
    output: PathBuf,
}

/// By what was measured: this project's figure, the C++ program's, and Lua's.
#[derive(Default)]
struct Figures(BTreeMap<String, [String; 3]>);

impl Figures {
    fn set(&mut self, what: &str, column: usize, figure: String) {
        say!("{what}{}: {figure}", ["", " (C++)", " (Lua)"][column]);
        self.0.entry(what.into()).or_default()[column] = figure;
    }

    fn native(&mut self, what: &str, figure: String) {
        self.set(what, 0, figure);
    }

    fn cpp(&mut self, what: &str, figure: String) {
        self.set(what, 1, figure);
    }

    fn lua(&mut self, what: &str, figure: String) {
        self.set(what, 2, figure);
    }

    fn table(&self) -> String {
        let rows = self.0.iter().map(|(what, all)| format!("| {what} | {} |\n", all.join(" | ")));
        let head =
            "| At 1,000 entries | This project | C++ | Lua multiwriter |\n|---|---|---|---|\n";
        rows.fold(head.into(), |table, row| table + &row)
    }
}

pub fn bench(options: &Options) -> Result<()> {
    let binary = launch::binary(Some(&options.binary)).context("run 'ci/package x86_64' first")?;
    let capture = options.like.as_deref().map(Capture::read).transpose()?;
    ensure!(capture.is_some() || !options.only.contains(&Part::Field), "'field' needs --like");
    let upstream = options.upstream.as_ref().map(std::path::absolute).transpose()?;
    if let Some(tree) = &upstream {
        netns::tree::accept(&Scenario::from_file(upstream::layout(), "bench")?, Some(tree))?;
    }
    let air = air::Air::new(options.topology.as_deref(), options.nodes)?;
    let prepare =
        |file: File| qemu::Options::default().prepare(&Scenario::from_file(file, "bench")?);
    let named = |part| options.only.contains(&part);
    let has_guest = [Part::Memory, Part::Wide, Part::Cloud].into_iter().any(named);
    let firmware = has_guest.then(|| prepare(memory::layout())).transpose()?.unwrap_or_default();
    isolation::enter_with(firmware.variable()?)?;
    let programs =
        Programs { binary: binary.clone(), firmware: Default::default(), upstream, system: None };
    let (folder, mut figures) = (launch::prepare_folder(&options.output)?, Figures::default());
    let wanted = |part| options.only.is_empty() || options.only.contains(&part);
    let measure = |parts: &[(Part, Measure)], probe: &mut Probe, figures: &mut Figures| {
        parts.iter().filter(|part| wanted(part.0)).try_for_each(|part| part.1(probe, figures))
    };

    let mut probe = Probe::new(native::layout(), &programs, &folder)?;
    let parts: [(Part, Measure); 3] = [
        (Part::Commands, native::commands),
        (Part::Wear, native::wear),
        (Part::Latency, native::latency),
    ];
    measure(&parts, &mut probe, &mut figures)?;
    if wanted(Part::Link) {
        fs::write(folder.join("link.svg"), native::link(&mut probe, &mut figures)?)?;
    }
    match capture.filter(|_| wanted(Part::Field)) {
        Some(capture) => native::field(&mut probe, &mut figures, &capture)?,
        None => say!("Not measured: a real node's data, which takes 'field' and --like REPORT."),
    }
    drop(probe);

    if wanted(Part::Busy) {
        let mut probe = Probe::new(busy::layout(), &programs, &folder)?;
        for (row, cost) in busy::ROWS.iter().zip(busy::measure(&mut probe.mesh, &probe.scenario)?) {
            let hooks =
                cost.hook_runs.map(|runs| format!(", {runs:.1} hook runs")).unwrap_or_default();
            let (bytes, packets, target) = (cost.bytes, cost.packets, row.target);
            let figure = format!("{bytes:.0} B of {target}, {packets:.1} packets{hooks}");
            figures.native(row.title, figure);
        }
    }
    if wanted(Part::Strain) {
        strain::measure(&mut Probe::new(strain::layout(), &programs, &folder)?, &mut figures)?;
    }
    let with_guests = |file: File| {
        let programs = Programs {
            binary: binary.clone(),
            firmware: prepare(file.clone())?,
            upstream: None,
            system: None,
        };
        Probe::new(file, &programs, &folder)
    };
    if named(Part::Memory) {
        memory::measure(&mut with_guests(memory::layout())?, &mut figures)?;
    }
    if programs.upstream.is_some() {
        let mut probe = Probe::new(upstream::layout(), &programs, &folder)?;
        let parts: [(Part, Measure); 3] = [
            (Part::Commands, upstream::commands),
            (Part::Link, upstream::link),
            (Part::Latency, upstream::latency),
        ];
        measure(&parts, &mut probe, &mut figures)?;
    } else {
        say!("Not measured: upstream's programs, which takes --upstream TREE.");
    }
    let mut tables = figures.table();
    fs::write(folder.join("bench.md"), &tables)?;
    if named(Part::Wide) {
        tables += &format!("\n{}", wide::measure(&mut with_guests(wide::layout())?)?);
    }
    if named(Part::Cloud) {
        tables += &format!("\n{}", cloud::measure(&mut with_guests(cloud::layout()?)?)?);
    }
    if named(Part::Village) {
        if !rivals::are_installed() {
            say!("Not measured: Serf and alfred, which are not both on the PATH.");
        }
        let groups = day::groups(programs.upstream.is_some(), rivals::are_installed());
        let mut probe = Probe::new(day::layout(&air, &groups), &programs, &folder)?;
        tables += &format!("\n{}", day::measure(&mut probe, &air, &groups)?);
    }
    say!("\n{tables}");
    fs::write(folder.join("bench.md"), &tables)?;
    ensure!(!tables.contains(day::NOT_MEASURED), "a part of the village could not be measured");
    Ok(())
}
