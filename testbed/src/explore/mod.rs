//! `explore`: runs generated scenarios in the simulator, and shrinks the first that fails.

mod closing;
mod faults;
mod generate;
mod meetings;
mod reclaims;
mod theft;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{fs, panic, thread};

use anyhow::{Context, Result};

use crate::run::{Orders, Runner};
use crate::scenario::step::Step;
use crate::scenario::{Check, File, Scenario};
use crate::sim::Sim;
use crate::threads::{join, lock};
use crate::{invocation, shrink};

#[derive(clap::Args)]
pub struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// How many to run side by side [default: one for each core]
    #[arg(long)]
    jobs: Option<std::num::NonZeroUsize>,
    /// List every seed that fails, instead of stopping at the first
    #[arg(long)]
    keep_going: bool,
    /// Protect the types, and have a stolen router lie
    #[arg(long)]
    liar: bool,
    /// Close the mesh, admit and revoke nodes beside a liar, and merge patches
    #[arg(long, conflicts_with = "liar")]
    closed: bool,
    /// Where the shrunk scenario goes
    #[arg(long, value_name = "DIR", default_value = "runs/explore")]
    output: PathBuf,
}

impl Options {
    fn scenario(&self, seed: u64) -> File {
        match (self.closed, self.liar) {
            (true, _) => closing::scenario(seed),
            (_, true) => theft::scenario(seed),
            _ => generate::scenario(seed),
        }
    }
}

/// What went wrong: the check, or none for a step or a panic, and the details.
type Failure = (Option<Check>, String);

/// Runs a scenario, and returns its trace or its failure. The outer error is an invalid scenario.
fn simulate(file: &File) -> Result<Result<u64, Failure>> {
    simulate_counting(file, &Mutex::default())
}

fn simulate_counting(file: &File, orders: &Mutex<Orders>) -> Result<Result<u64, Failure>> {
    let scenario = Scenario::from_file(file.clone(), "generated")?;
    let mut sim = Sim::new(&scenario)?;
    let record = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let mut listener = |_: &_| ();
        let mut runner = Runner::new(&scenario, &mut sim, &mut listener);
        let played = runner.play();
        runner.finish(played)
    }));
    let Ok(record) = record else { return Ok(Err((None, "it panicked".into()))) };
    lock(orders).add(record.orders);
    let check = record.violations.first().map(|violation| violation.0);
    Ok(record.problem().map_or(Ok(sim.trace()), |problem| Err((check, problem))))
}

fn report(seed: u64, (check, problem): &Failure, options: &Options) -> Result<()> {
    // Without its repairs or its write, another expectation fails for no fault of the mesh.
    let kind = |text: &str| ["expected", "the nodes agree"].map(|words| text.contains(words));
    let alike = |text: &str| kind(text) == kind(problem);
    let fails = |file: &File| matches!(simulate(file), Ok(Err(f)) if f.0 == *check && alike(&f.1));
    // Without those, a thief's entries would rightly count.
    let premises = |file: &File| {
        let steps = file.step.iter().map(|step| step.get_ref());
        steps
            .filter(|it| {
                matches!(it, Step::Allow { .. } | Step::Steal(_) | Step::Wait(15.0 | 700.0))
                    || matches!(
                        it,
                        Step::Close { outcome: None, .. } | Step::Admit { outcome: None, .. }
                    )
            })
            .count()
    };
    let whole = options.scenario(seed);
    let wanted = premises(&whole);
    let fails = |file: &File| premises(file) == wanted && fails(file);
    let path = options.output.join(format!("seed-{seed}.toml"));
    let save = |file: &File| {
        fs::create_dir_all(&options.output)
            .and_then(|()| fs::write(&path, file.render().map_err(std::io::Error::other)?))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    // Shrinking a cloud can take longer than anyone waits.
    save(&whole)?;
    let mut small = shrink::cuts::shrink(whole, fails);
    small.about = simulate(&small)?.err().map(|(_, problem)| problem);
    save(&small)?;
    let (steps, path) = (small.step.len(), path.display());
    say!("shrunk to {steps} steps: {} run {path} --backend sim", invocation::own_name());
    Ok(())
}

/// Returns whether every seed passed.
pub fn explore(options: &Options) -> Result<bool> {
    let (began, end) = (Instant::now(), options.from.saturating_add(options.seeds));
    let (next, failures) = (AtomicU64::new(options.from), Mutex::new(BTreeMap::new()));
    let (orders, traces) = (Mutex::default(), AtomicU64::new(0));
    let work = || -> Result<()> {
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            let failed = !lock(&failures).is_empty();
            if !(options.from..end).contains(&seed) || (failed && !options.keep_going) {
                return Ok(());
            }
            let outcome = simulate_counting(&options.scenario(seed), &orders);
            match outcome.with_context(|| format!("seed {seed} is invalid"))? {
                Ok(trace) => _ = traces.fetch_xor(trace, Ordering::Relaxed),
                Err(failure) => {
                    say!("seed {seed}: {}", failure.1);
                    lock(&failures).insert(seed, failure);
                }
            }
            if (seed + 1 - options.from).is_multiple_of(10_000) {
                say!("{} seeds so far", seed + 1 - options.from);
            }
        }
    };
    let jobs = options.jobs.map_or_else(thread::available_parallelism, Ok)?;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(join)
    })?;
    let failures = lock(&failures);
    if let Some((seed, failure)) = failures.first_key_value() {
        report(*seed, failure, options)?;
    }
    let orders = *lock(&orders);
    let Orders {
        drops, purges, clears, forgets, conditional_writes, apart, lies, revocations, ..
    } = orders;
    if options.closed {
        let Orders { closings, admissions, patches, .. } = orders;
        say!(
            "closed the mesh {closings} times, and made {admissions} admissions and {patches} patches"
        );
    }
    if options.liar || options.closed {
        say!("told {lies} lies, and made {revocations} revocations");
    }
    say!("made {drops} drops and {purges} purges, {apart} in a split mesh; forgot {forgets} nodes");
    say!("made {conditional_writes} conditional writes, and cleared conflicts {clears} times");
    // A change that only moves code has to leave this line as it is.
    say!("trace {:016x}", traces.into_inner());
    let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
    let (from, seconds) = (options.from, began.elapsed().as_secs());
    say!("test explore seeds {from}..{end} in {seconds} s ... {verdict}");
    Ok(failures.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_seed_gives_the_same_trace_twice_and_another_seed_does_not() {
        let trace = |seed| simulate(&generate::scenario(seed)).unwrap().unwrap();
        for seed in 0..20 {
            assert_eq!(trace(seed), trace(seed));
            assert_ne!(trace(seed), trace(seed + 1));
        }
    }

    #[test]
    fn a_generated_scenario_runs_the_same_from_its_file() {
        for seed in 0..40 {
            let file = generate::scenario(seed);
            let read: File = toml::from_str(&file.render().unwrap()).unwrap();
            assert_eq!(simulate(&read).unwrap(), simulate(&file).unwrap());
        }
    }

    #[test]
    fn orders_and_conditional_writes_are_carried_out_and_not_only_asked_for() {
        let orders = Mutex::default();
        for seed in 0..200 {
            simulate_counting(&generate::scenario(seed), &orders).unwrap().unwrap();
        }
        let Orders { drops, purges, clears, forgets, conditional_writes, apart, .. } =
            *lock(&orders);
        let counts = [drops, purges, clears, forgets, conditional_writes, apart];
        assert!(counts.iter().all(|count| *count >= 5), "{counts:?}");
    }

    #[test]
    fn shrinking_keeps_only_what_the_failure_needs() {
        let wipes = |file: &File| file.step.iter().any(|s| matches!(s.get_ref(), Step::Wipe(_)));
        let file = (0..).map(generate::scenario).find(|f| wipes(f) && f.step.len() > 30).unwrap();
        let small = shrink::cuts::shrink(file, |file| wipes(file) && simulate(file).is_ok());
        let small = Scenario::from_file(small, "small").unwrap();
        assert_eq!((small.file.step.len(), small.nodes.len()), (1, 1));
    }
}
