//! The steps that wait for something, and fail if it does not come.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};

use crate::capture::Capture;
use crate::check::Uncompared;
use crate::data::{Millis, Type, canonical};
use crate::history::{Sighting, Tone};
use crate::run::Runner;
use crate::scenario::step::{Names, Step, json_of};
use crate::text::{counted, duration, excerpt, listed};

/// What stands in the way of an expectation, if anything does.
type Obstacle = Result<Option<String>>;

/// How long a backend that reports every change is left alone, since logs and routes are no change.
const GLANCE: Millis = 1000;

impl Runner<'_> {
    pub(in crate::run) fn expect(&mut self, step: &Step) -> Result<()> {
        let patience = self.patience(step.seconds());
        let mut gaps = Vec::new();
        let (obstacle, text) = match step {
            Step::ExpectAgreement { .. } => match self.agreement(patience)? {
                Ok(keys) => {
                    gaps.extend(keys.text());
                    (None, self.agreed())
                }
                Err(difference) => (Some(difference), "the nodes agree".into()),
            },
            Step::ExpectValue(expected) => {
                let value =
                    canonical(&json_of(&expected.value, &expected.json).unwrap_or_default());
                let fits = |seen: Option<&Sighting>| {
                    seen.is_some_and(|it| it.is(&value, &expected.author))
                };
                let (on, key) = (&expected.on, &expected.key);
                let text = format!("{} is {} on {on}", excerpt(key), excerpt(&value));
                (self.key_becomes(step, &expected.r#type, key, &fits, patience)?, text)
            }
            Step::ExpectGone { on, r#type, key, .. } => {
                let obstacle =
                    self.key_becomes(step, r#type, key, &|seen| seen.is_none(), patience);
                (obstacle?, format!("{} is gone on {on}", excerpt(key)))
            }
            Step::ExpectEntries { on, r#type, count, or_more, .. } => {
                let (most, more) = if *or_more { (usize::MAX, " or more") } else { (*count, "") };
                let obstacle = self.entries(step, r#type, *count..=most, patience)?;
                (obstacle, format!("{} has {count}{more} entries on {on}", r#type))
            }
            Step::ExpectConflicts { on, r#type, count, .. } => {
                let text = format!("{} has {} on {on}", r#type, counted(*count, "conflict"));
                (self.conflicts(step, r#type, *count, patience)?, text)
            }
            Step::ExpectRoutes { .. } => {
                (self.routes(step, patience)?, "every node has a route to every other".into())
            }
            Step::ExpectQuiet(_) => {
                let text = format!("no log line and no flash write in {}", duration(patience));
                (self.quiet(step, patience)?, text)
            }
            Step::ExpectTraffic { link, at_most, percent_of_loaded } => {
                let loaded = self.scenario.captures.values().map(Capture::json_bytes);
                let percent = usize::from(percent_of_loaded.unwrap_or_default());
                let share = loaded.sum::<Result<usize>>()? * percent / 100;
                return self.traffic(link, at_most.unwrap_or(share as u64));
            }
            Step::ExpectLog { on, contains, times } => {
                let obstacle = self.logged(on, contains, *times, patience)?;
                let often = times.map(|times| format!(" {}", counted(times, "time")));
                (
                    obstacle,
                    format!("{on} logged '{}'{}", excerpt(contains), often.unwrap_or_default()),
                )
            }
            Step::ExpectOutput { on, script, contains, equals, .. } => {
                let text = equals.as_ref().or(contains.as_ref()).map_or("", String::as_str);
                let obstacle = self.printed(step, script, text, equals.is_some(), patience)?;
                let (script, text) = (excerpt(script.trim()), excerpt(text));
                (obstacle, format!("on {on}, {script} prints '{text}'"))
            }
            _ => bail!("'{}' is no expectation", step.name()),
        };
        if let Some(obstacle) = obstacle {
            bail!("expected that {text}, but after {}: {obstacle}", duration(patience));
        }
        gaps.append(&mut self.gaps(step)?);
        let took = self.backend.now() - self.stirred;
        match gaps.is_empty() {
            true => self.note(Tone::Held(took), text),
            false => self.note(Tone::Partly(took), format!("{text}, {}", gaps.join(", "))),
        }
        Ok(())
    }

    /// Watches one type, or all, until there is no obstacle or patience runs out.
    fn until(
        &mut self,
        only: Option<&Type>,
        patience: Millis,
        obstacle: &mut dyn FnMut(&mut Self) -> Obstacle,
    ) -> Obstacle {
        let deadline = self.backend.now() + patience;
        let mut changed = self.running();
        loop {
            let late = self.backend.now() >= deadline;
            self.observe(&changed, only)?;
            match obstacle(self)? {
                Some(_) if !late => {}
                outcome => return Ok(outcome),
            }
            changed = self.backend.wait(deadline.min(self.backend.now() + GLANCE))?;
        }
    }

    /// Waits until `obstacle` finds nothing on any of `nodes`.
    fn until_each(
        &mut self,
        nodes: &[usize],
        only: Option<&Type>,
        patience: Millis,
        obstacle: &dyn Fn(&mut Self, usize) -> Obstacle,
    ) -> Obstacle {
        self.until(only, patience, &mut |runner| {
            for node in nodes {
                if let Some(text) = obstacle(runner, *node)? {
                    runner.stuck = Some(*node);
                    return Ok(Some(format!("{} {text}", runner.scenario.nodes[*node].name)));
                }
            }
            Ok(None)
        })
    }

    /// Returns the difference that stays, or what could not be compared.
    pub(in crate::run) fn agreement(
        &mut self,
        patience: Millis,
    ) -> Result<Result<Uncompared, String>> {
        let mut mesh = self.mesh(false);
        let difference = self.until(None, patience, &mut |it| Ok(mesh.difference(&it.history)))?;
        Ok(difference.map_or(Ok(mesh.partly_compared), Err))
    }

    fn current(&self, node: usize, of: &Type) -> impl Iterator<Item = &Sighting> {
        let tracks = self.history.types.get(of).into_iter().flat_map(|all| all.values());
        tracks.filter_map(move |track| track.current(node, self.history.lives[node]))
    }

    fn count(&self, node: usize, of: &Type) -> usize {
        self.current(node, of).filter(|seen| seen.value.is_some()).count()
    }

    fn agreed(&self) -> String {
        let size = |part: &Vec<usize>| {
            let holder = |of| part.iter().find(|node| self.program(**node).holds(of));
            let count = |of| holder(of).map(|node| self.count(*node, of));
            let counts =
                Vec::from_iter(self.history.types.keys().filter_map(count).filter(|it| *it > 0));
            format!(
                "{} in {}",
                counted(counts.iter().sum(), "entry"),
                counted(counts.len(), "type")
            )
        };
        match &self.parts()[..] {
            [part] => format!("{} nodes agree on {}", part.len(), size(part)),
            parts => {
                let each =
                    parts.iter().map(|it| format!("{} on {}", counted(it.len(), "node"), size(it)));
                format!(
                    "the nodes agree within each of {} parts of the mesh: {}",
                    parts.len(),
                    listed(each)
                )
            }
        }
    }

    fn conflicts(&mut self, step: &Step, name: &str, count: usize, patience: Millis) -> Obstacle {
        let (of, nodes) = (self.scenario.type_of(name), self.witnesses(step)?);
        self.has_rivals = true;
        self.until_each(&nodes, Some(&of), patience, &|runner, node| {
            let listed: usize = runner.current(node, &of).map(|seen| seen.listed.len()).sum();
            Ok((listed != count).then(|| format!("lists {listed}")))
        })
    }

    fn key_becomes(
        &mut self,
        step: &Step,
        name: &str,
        key: &str,
        fits: &dyn Fn(Option<&Sighting>) -> bool,
        patience: Millis,
    ) -> Obstacle {
        let (of, keys) = (self.scenario.type_of(name), self.scenario.keys(key));
        self.until_each(&self.witnesses(step)?, Some(&of), patience, &|runner, node| {
            let mut all = keys.iter().map(|key| runner.history.current(node, &of, key));
            Ok(all.find(|seen| !fits(*seen)).map(|seen| match seen {
                Some(seen @ Sighting { value: Some(value), .. }) => {
                    format!("has {} by {}", excerpt(value), excerpt(seen.author()))
                }
                _ => "has nothing".into(),
            }))
        })
    }

    fn entries(
        &mut self,
        step: &Step,
        name: &str,
        count: RangeInclusive<usize>,
        patience: Millis,
    ) -> Obstacle {
        let of = self.scenario.type_of(name);
        self.until_each(&self.witnesses(step)?, Some(&of), patience, &|runner, node| {
            let held = runner.count(node, &of);
            Ok((!count.contains(&held)).then(|| format!("has {held}")))
        })
    }

    fn routes(&mut self, step: &Step, patience: Millis) -> Obstacle {
        let parts = self.parts();
        self.until_each(&self.witnesses(step)?, None, patience, &|runner, node| {
            let wanted = parts.iter().find(|part| part.contains(&node)).map_or(0, |p| p.len() - 1);
            let routes = runner.backend.routes(node)?;
            Ok((routes < wanted).then(|| format!("has {routes} of {wanted}")))
        })
    }

    fn quiet(&mut self, step: &Step, span: Millis) -> Obstacle {
        let mut before = Vec::new();
        for node in self.witnesses(step)? {
            before.push((node, self.backend.log(node)?.len(), self.backend.flash_mark(node)?));
        }
        self.pass(self.backend.now() + span)?;
        for (node, logged, mark) in before {
            let (name, log) = (&self.scenario.nodes[node].name, self.backend.log(node)?);
            if let Some(line) = log.get(logged..).and_then(|news| news.lines().next()) {
                return Ok(Some(format!("{name} logged: {line}")));
            }
            if self.backend.flash_mark(node)? != mark {
                return Ok(Some(format!("{name} wrote to flash")));
            }
        }
        Ok(None)
    }

    fn traffic(&mut self, links: &Names, at_most: u64) -> Result<()> {
        let (topology, traffic) = (&self.scenario.topology, self.backend.traffic()?);
        let sent = |link: usize| (traffic[link] - self.metered[link], link);
        let Some((bytes, link)) = topology.links(links)?.into_iter().map(sent).max() else {
            bail!("there is no link to count bytes on");
        };
        let text = format!("{bytes} bytes on {}, of at most {at_most}", topology.link_name(link));
        ensure!(bytes <= at_most, text);
        self.note(Tone::Held(0), text);
        Ok(())
    }

    fn logged(&mut self, on: &Names, text: &str, times: Option<usize>, wait: Millis) -> Obstacle {
        self.until_each(&self.scenario.topology.nodes(on)?, None, wait, &|runner, node| {
            let found = runner.backend.log(node)?.lines().filter(|l| l.contains(text)).count();
            let fits = times.map_or(found > 0, |times| found == times);
            Ok((!fits).then(|| format!("has {found} such lines")))
        })
    }

    fn printed(
        &mut self,
        step: &Step,
        script: &str,
        text: &str,
        is_whole: bool,
        patience: Millis,
    ) -> Obstacle {
        self.until_each(&self.witnesses(step)?, None, patience, &|runner, node| {
            let output = runner.backend.shell(node, script)?;
            let said = format!("{}{}", output.stdout, output.stderr);
            let failed = is_whole && output.code != Some(0);
            let fits =
                if is_whole { output.stdout.trim() == text.trim() } else { said.contains(text) };
            let verb = if failed { "failed, and printed" } else { "printed" };
            Ok((failed || !fits).then(|| format!("{verb}: {}", said.trim())))
        })
    }
}
