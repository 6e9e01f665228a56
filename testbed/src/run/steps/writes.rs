//! The steps that write, and the recording of commands.

use anyhow::{Result, bail};
use rand::RngExt;
use serde_json::Value;

use super::actions::Done;
use super::values;
use crate::capture::Capture;
use crate::data::{Ack, Batch, Manner, Millis, Type, canonical};
use crate::history::{Act, Confirmation, Guard, Operation, Tone};
use crate::run::Runner;
use crate::scenario::Program;
use crate::scenario::step::{Allowed, Condition, Names, Step, Stream, Write};
use crate::text::{counted, excerpt};

impl Runner<'_> {
    pub(in crate::run) fn on_data(&mut self, step: &Step) -> Option<Done> {
        let scenario = self.scenario;
        Some(match step {
            Step::Write(write) => {
                let what = match write.count {
                    Some(count) => format!("{count} keys"),
                    None => excerpt(&write.key),
                };
                let verb = match write.outcome {
                    Some(Allowed::Error) => "refused to write",
                    Some(Allowed::Any) => "tried to write",
                    None => "wrote",
                };
                let text = format!("{} {verb} {what} in {}", write.on, write.r#type);
                self.on_each(&write.on, |it, node| it.insert(node, write))
                    .map(|()| (Tone::Action, text))
            }
            Step::Remove { on, r#type, key, count, outcome } => {
                let ttl = scenario.file.expiring.get(r#type).copied();
                let removed = self.on_each(on, |runner, node| {
                    let key = key.replace("{node}", &scenario.nodes[node].name);
                    let numbered = |n: usize| (key.replace("{n}", &n.to_string()), None);
                    let values = count.map(|count| (1..=count).map(numbered).collect());
                    let values = values.unwrap_or_else(|| vec![(key.clone(), None)]);
                    let batch = Batch { of: scenario.type_of(r#type), values, ttl };
                    let ack = runner.write(node, &batch, &Manner::Plain, None)?;
                    runner.judge(node, ack, *outcome)
                });
                removed.map(|()| {
                    (Tone::Action, format!("{on} removed {} from {}", excerpt(key), r#type))
                })
            }
            Step::Confirm { on, r#type, wait, all, outcome } => {
                let confirmed = self.on_each(on, |runner, node| {
                    let ack = runner.confirm(node, scenario.type_of(r#type), *wait, *all)?;
                    runner.judge(node, ack, *outcome)
                });
                let who = if *all { "every node" } else { "a neighbour" };
                confirmed
                    .map(|()| (Tone::Action, format!("{on} waited for {who} to store {}", r#type)))
            }
            Step::Load { on, file } => self.load(on, &scenario.captures[file]),
            Step::CutWhileWriting(stream) => self.cut_while_writing(stream),
            _ => return None,
        })
    }

    fn on_each(&mut self, on: &Names, act: impl Fn(&mut Self, usize) -> Result<()>) -> Result<()> {
        self.among(on)?.into_iter().try_for_each(|node| act(self, node))
    }

    /// A command that is being given. One that `asks_around` sees what the nodes within reach hold, and
    /// so can any on a real node, which is not watched all the time.
    pub(in crate::run) fn begin(&mut self, node: usize, asks_around: bool) -> Operation {
        let (serial, is_watched) = (self.history.next_serial(), self.history.is_complete);
        let mut reach = vec![node];
        if asks_around || !is_watched {
            let mut mesh = self.mesh(true);
            reach = mesh
                .parts(Vec::new())
                .iter()
                .find(|it| it.contains(&node))
                .unwrap_or(&reach)
                .clone();
        }
        Operation {
            node,
            life: self.history.lives[node],
            act: Act::Remove,
            guard: None,
            is_set: false,
            is_patch: false,
            ttl: None,
            serials: serial..serial,
            started: self.backend.now(),
            ended: self.backend.now(),
            ack: Ack::Unknown,
            reach: reach.into(),
            is_watched,
            is_foreign: self.scenario.nodes[node].program != Program::Native,
        }
    }

    pub(in crate::run) fn answered(&mut self, begun: Operation, ack: &Ack) -> Operation {
        let serials = begun.serials.start..self.history.next_serial();
        Operation { serials, ended: self.backend.now(), ack: ack.clone(), ..begun }
    }

    /// Records a write or a removal under each of its keys.
    pub(in crate::run) fn record(&mut self, batch: &Batch, operation: &Operation) {
        let ttl = batch.ttl.map(|ttl| Millis::from(ttl) * 1000);
        for (key, value) in &batch.values {
            let act = value.as_deref().map_or(Act::Remove, |it| Act::Write(canonical(it).into()));
            let track = self.history.types.get(&batch.of).and_then(|tracks| tracks.get(key));
            let last = track.and_then(|track| track.operations.last());
            self.has_rivals |= !batch.of.expiring
                && last.is_some_and(|it| {
                    (it.node, it.life.flash) != (operation.node, operation.life.flash)
                });
            self.history.add(&batch.of, Some(key), Operation { act, ttl, ..operation.clone() });
        }
    }

    fn insert(&mut self, node: usize, write: &Write) -> Result<()> {
        let batch = values::batch(self.scenario, write, node);
        let (manner, guard) = match write.set {
            None if write.merge => (Manner::Merge, None),
            None => (Manner::Plain, None),
            Some(Condition::Always) => (Manner::Set, None),
            Some(condition) => {
                let entries: Value =
                    serde_json::from_str(&self.backend.versions(node, &batch.of)?)?;
                let entry = &entries[&batch.values[0].0];
                self.pass(self.backend.now() + self.patience(write.after.or(Some(0.0))))?;
                let (manner, guard) = match (condition, entry["version"].as_str()) {
                    (Condition::IfVersion, Some(token)) => (
                        Manner::IfVersion(token.into()),
                        Guard::Version(entry["data"].to_string().into()),
                    ),
                    // A key that is absent has no version.
                    _ => {
                        (Manner::IfChanges(entry["changes"].as_u64().unwrap_or(0)), Guard::Changes)
                    }
                };
                (manner, Some(guard))
            }
        };
        let is_guarded = guard.is_some();
        let ack = self.write(node, &batch, &manner, guard)?;
        self.orders.conditional_writes += u64::from(is_guarded && ack == Ack::Done);
        self.judge(node, ack, write.outcome)
    }

    fn write(
        &mut self,
        node: usize,
        batch: &Batch,
        manner: &Manner,
        guard: Option<Guard>,
    ) -> Result<Ack> {
        self.observe(&[node], Some(&batch.of))?;
        let begun = self.begin(node, false);
        let answer = self.backend.begin_write(node, batch, manner)?;
        let ack = self.await_answer(answer)?;
        let (is_set, is_patch) = (*manner != Manner::Plain, *manner == Manner::Merge);
        self.orders.patches += u64::from(is_patch && ack == Ack::Done);
        let operation = Operation { guard, is_set, is_patch, ..self.answered(begun, &ack) };
        self.record(batch, &operation);
        self.observe(&[node], Some(&batch.of)).map(|()| ack)
    }

    fn confirm(&mut self, node: usize, of: Type, seconds: u32, is_for_all: bool) -> Result<Ack> {
        self.observe(&[node], Some(&of))?;
        let asked = self.history.next_serial();
        let answer = match is_for_all {
            true => self.backend.confirm_all(node, &of, seconds)?,
            false => self.backend.confirm(node, &of, seconds)?,
        };
        let ack = self.await_answer(answer)?;
        if let Some(mut stored) = self.backend.stored() {
            stored.retain(|(other, _)| !(is_for_all && self.history.trust.is_outside(*other)));
            let (serials, ended) = (asked..self.history.next_serial(), self.backend.now());
            self.history.confirmations.push(Confirmation {
                node,
                of,
                is_for_all,
                serials,
                ended,
                stored,
            });
        }
        Ok(ack)
    }

    /// Fails unless a write has ended as its step allows.
    pub(in crate::run) fn judge(
        &self,
        node: usize,
        ack: Ack,
        outcome: Option<Allowed>,
    ) -> Result<()> {
        let name = &self.scenario.nodes[node].name;
        match (ack, outcome) {
            (Ack::Done | Ack::Absent, None)
            | (Ack::Refused(_), Some(_))
            | (_, Some(Allowed::Any)) => Ok(()),
            (Ack::Done | Ack::Absent, _) => {
                bail!("{name} took a write that it should have refused")
            }
            (Ack::Refused(cause), _) => bail!("{name} refused the write: {cause}"),
            (Ack::Unknown, _) => bail!("{name} did not answer the write"),
        }
    }

    fn load(&mut self, on: &Names, capture: &Capture) -> Done {
        for node in self.among(on)? {
            let begun = self.begin(node, false);
            self.backend.load(node, capture)?;
            self.catch_up();
            let operation = Operation { is_foreign: true, ..self.answered(begun, &Ack::Done) };
            let program = self.program(node);
            for batch in capture.batches().filter(|batch| program.holds(&batch.of)) {
                self.record(&batch, &operation);
            }
            self.observe(&[node], None)?;
        }
        capture.warnings.iter().for_each(|warning| self.note(Tone::Action, warning.clone()));
        Ok((Tone::Action, format!("{on} loaded {}", capture.summary())))
    }

    fn cut_while_writing(&mut self, stream: &Stream) -> Done {
        let (scenario, nodes) = (self.scenario, self.among(&stream.on)?);
        let of = scenario.type_of(&stream.r#type);
        let (times, mut acknowledged, mut interrupted) = (stream.times.unwrap_or(1), 0, 0);
        for _ in 0..times {
            self.power_on(&nodes)?;
            let (round, moment): (u64, f64) = self.random.random();
            let next = |node: usize, number: usize| {
                let turn = (round as usize % stream.keys + number) % stream.keys;
                let key = format!("{}-{turn}", scenario.nodes[node].name);
                let value = values::random_value((round, node, number), stream.bytes);
                Batch { of: of.clone(), values: vec![(key, Some(value))], ttl: None }
            };
            let begun: Vec<_> = nodes.iter().map(|node| self.begin(*node, true)).collect();
            let answers = self.backend.write_until_cut(&nodes, &next, moment)?;
            self.catch_up();
            for (begun, answers) in begun.into_iter().zip(answers) {
                let (node, started) = (begun.node, begun.started);
                let operation = Operation { is_watched: false, ..self.answered(begun, &Ack::Done) };
                for (number, ack) in answers.into_iter().enumerate() {
                    acknowledged += usize::from(ack == Ack::Done);
                    interrupted += usize::from(ack == Ack::Unknown);
                    self.record(&next(node, number), &Operation { ack, ..operation.clone() });
                }
                self.lost_power(node, started);
            }
            self.look(self.running(), None, false)?;
        }
        let text = format!(
            "cut the power of {} while writing, {}: {acknowledged} writes \
             acknowledged, {interrupted} interrupted",
            stream.on,
            counted(times as usize, "time"),
        );
        Ok((Tone::Fault, text))
    }
}
