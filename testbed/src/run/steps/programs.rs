//! The steps that put programs on nodes, and run them.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::actions::Done;
use crate::backend::Adjustment;
use crate::bundle;
use crate::history::Tone;
use crate::run::Runner;
use crate::scenario::step::{Names, Step};
use crate::scenario::{Check, Program, Violation};
use crate::text::excerpt;

impl Runner<'_> {
    pub(in crate::run) fn on_programs(&mut self, step: &Step) -> Option<Done> {
        Some(match step {
            Step::Install { on, from, to } => {
                let text = format!("installed {} on {on}", excerpt(from));
                self.install(on, from, to.as_deref()).map(|()| (Tone::Action, text))
            }
            Step::Upgrade { on, binary } => self.upgrade(on, binary.as_deref()),
            Step::Run { on, script } => self.run_script(on, script).map(|complaint| {
                let said = complaint.map(|text| format!(", which said: {}", excerpt(&text)));
                (
                    Tone::Action,
                    format!("{on} ran {}{}", excerpt(script.trim()), said.unwrap_or_default()),
                )
            }),
            _ => return None,
        })
    }

    fn install(&mut self, on: &Names, from: &str, to: Option<&str>) -> Result<()> {
        let items = bundle::read(&self.scenario.locate(from), to)?;
        self.among(on)?.into_iter().try_for_each(|node| self.backend.put(node, &items))?;
        let said = bundle::setup(&items)?.map(|script| self.run_script(on, &script)).transpose()?;
        // Such scripts end with `exit 0`, whatever has failed.
        let lack =
            said.iter().flatten().flat_map(|said| said.lines()).find(|line| {
                line.ends_with(": not found") || line.contains("this stand-in has no")
            });
        lack.map_or(Ok(()), |line| bail!("its set-up needs what the node lacks: {line}"))
    }

    fn upgrade(&mut self, on: &Names, name: Option<&str>) -> Done {
        let binary = name.map(|name| self.scenario.locate(name));
        let text = format!("changed to {}", name.map_or("the binary under test".into(), excerpt));
        self.adjust(on, Adjustment::Upgrade(binary.as_deref()), &text)
    }

    /// Returns the first error output, if there was any.
    fn run_script(&mut self, on: &Names, script: &str) -> Result<Option<String>> {
        let mut complaint = None;
        for node in self.among(on)? {
            let (output, name) =
                (self.backend.shell(node, script)?, &self.scenario.nodes[node].name);
            let said = format!("{}{}", output.stdout, output.stderr);
            ensure!(output.code == Some(0), "the script failed on {name}: {}", said.trim());
            complaint =
                complaint.or(Some(output.stderr.trim().to_owned()).filter(|s| !s.is_empty()));
        }
        Ok(complaint)
    }

    /// What `status` says of hooks and publishers on the nodes that run this program.
    pub(in crate::run) fn failing_plug_ins(&mut self) -> Result<Vec<Violation>> {
        let mut found = Vec::new();
        for index in self.running() {
            if self.program(index) != Program::Native {
                continue;
            }
            let name = &self.scenario.nodes[index].name;
            let status = self.backend.shell(index, "shared-state status --json")?;
            let status: Value = serde_json::from_str(&status.stdout).context(status.stderr)?;
            let problems =
                status["problems"].as_array().into_iter().flatten().flat_map(Value::as_str);
            let theirs =
                problems.filter(|text| text.contains("/hooks/") || text.contains("/publishers/"));
            found.extend(theirs.map(|text| (Check::PlugIns, format!("on {name}, {text}"))));
        }
        Ok(found)
    }
}
