//! Runs shared-state in virtual meshes, and checks its promises against what happened there.
//! `docs/testbed/running.md` is the manual.

/// `println!` that goes on if nobody reads, since a run has to clean up, and that keeps the text of
/// users' files from steering a terminal.
macro_rules! say {
    ($($format:tt)*) => {
        for line in format!($($format)*).split('\n') {
            use std::io::Write;
            let _ = writeln!(std::io::stdout(), "{}", crate::text::printable(line));
        }
    };
}

mod backend;
mod bench;
mod bundle;
mod capture;
mod check;
mod data;
mod explore;
mod history;
mod import;
mod invocation;
mod keys;
mod launch;
mod netns;
mod openwrt;
mod qemu;
mod report;
mod run;
mod scenario;
mod shrink;
mod sim;
mod survey;
mod terminal;
mod text;
mod threads;
mod up;
mod waiting;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use backend::Backend;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use launch::{BackendKind, Options};
use run::{Record, Runner};
use scenario::Scenario;
use sim::Sim;

/// Runs shared-state in virtual meshes.
#[derive(Parser)]
#[command(name = "shared-state-testbed", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario and check it; exits 1 if it breaks, and 2 if it cannot run
    #[command(after_help = "Example:\n  cargo testbed run testbed/scenarios/demo.toml")]
    Run(Options),
    /// Run a scenario, and keep its mesh up for shells and faults by hand
    #[command(after_help = "Example:\n  cargo testbed up testbed/scenarios/demo.toml")]
    Up(Options),
    /// Cut a failing scenario down to what its failure needs
    #[command(after_help = "Example:\n  cargo testbed shrink village/scenario.toml --backend sim")]
    Shrink(Options),
    /// Run random scenarios in the simulator, and shrink the first that fails
    #[command(after_help = "Example:\n  cargo testbed explore --from 5000 --seeds 100000")]
    Explore(explore::Options),
    /// Measure the real binary in namespaces, beside upstream's programs if they are given
    #[command(after_help = "Example:\n  cargo testbed bench --only latency,commands")]
    Bench(bench::Options),
    /// Measure large meshes in the simulator
    #[command(after_help = "Example:\n  cargo testbed scale --like lime-report.txt --nodes 10,100")]
    Scale(bench::scale::Options),
    /// Measure a day of a village's publishers in the simulator
    #[command(after_help = "Example:\n  cargo testbed village --loss 30 --churn 10 --periods 2")]
    Village(bench::village::Options),
    /// Check in the simulator that endless removals leave a store flat, and time a roll call
    #[command(after_help = "Example:\n  cargo testbed upkeep --cycles 100000 --nodes 100")]
    Upkeep(bench::upkeep::Options),
    /// Say from a map which routers hold a mesh together, and how a write spreads and what it costs
    #[command(after_help = "Example:\n  cargo testbed survey meshviewer.json --only wifi")]
    Survey(survey::Options),
    /// Turn the reports of real nodes into a scenario, and list where they differ
    #[command(after_help = "Example:\n  cargo testbed import lime-report-*.txt --output village")]
    Import {
        /// What lime-report or 'shared-state report' printed, a file for each node
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
        /// Where scenario.toml and the nodes' state go
        #[arg(long, value_name = "DIR")]
        output: PathBuf,
    },
}

fn play(scenario: &Scenario, backend: &mut dyn Backend) -> Record {
    report::progress::begin(scenario);
    let mut listener = report::progress::show;
    let mut runner = Runner::new(scenario, backend, &mut listener);
    let played = runner.play();
    runner.finish(played)
}

/// Gives a scenario the simulator if it asks for that, and the command line has no other wish.
fn with_backend(mut options: Options, matches: &ArgMatches) -> Result<Options> {
    let is_given = |(_, flags): (&str, &ArgMatches)| {
        let mut names = ["backend", "upstream", "binary", "pcap"].into_iter();
        names.any(|name| flags.value_source(name) == Some(ValueSource::CommandLine))
    };
    if !matches.subcommand().is_some_and(is_given) && options.scenario()?.file.simulate {
        say!("It runs in the simulator, as the scenario asks.");
        options.backend = BackendKind::Sim;
    }
    Ok(options)
}

/// Returns whether the scenario passed.
fn run(options: &Options) -> Result<bool> {
    let scenario = options.scenario()?;
    if options.backend != BackendKind::Sim {
        let (mut mesh, folder) = options.mesh(&scenario)?;
        let record = play(&scenario, &mut mesh);
        return report::conclude(&scenario, &record, &mut mesh, &folder, options.keep_files);
    }
    anyhow::ensure!(!options.pcap, "--pcap needs real packets: leave out --backend sim");
    sim::accept(&scenario)?;
    let (mut sim, folder) = (Sim::new(&scenario)?, options.folder(&scenario)?);
    let record = play(&scenario, &mut sim);
    say!("trace {:016x}", sim.trace());
    report::conclude(&scenario, &record, &mut sim, &folder, options.keep_files)
}

fn main() -> ExitCode {
    let name = if std::env::var_os("CARGO").is_some() { "cargo testbed" } else { "testbed" };
    let matches = Arguments::command().bin_name(name).get_matches();
    let arguments = Arguments::from_arg_matches(&matches);
    let passed = match arguments.unwrap_or_else(|error| error.exit()).command {
        Command::Run(options) => with_backend(options, &matches).and_then(|it| run(&it)),
        Command::Up(options) => up::up(&options),
        Command::Shrink(options) => {
            with_backend(options, &matches).and_then(|it| shrink::command(&it)).map(|()| true)
        }
        Command::Explore(options) => explore::explore(&options),
        Command::Bench(options) => bench::bench(&options).map(|()| true),
        Command::Scale(options) => bench::scale::scale(&options).map(|()| true),
        Command::Village(options) => bench::village::village(&options).map(|()| true),
        Command::Upkeep(options) => bench::upkeep::upkeep(&options).map(|()| true),
        Command::Survey(options) => survey::survey(&options).map(|()| true),
        Command::Import { reports, output } => import::import(&reports, &output).map(|()| true),
    };
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            let lines: Vec<_> = format!("{error:#}").lines().map(text::printable).collect();
            eprintln!("testbed: {}", lines.join("\n"));
            ExitCode::from(2)
        }
    }
}
