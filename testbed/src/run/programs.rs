//! The steps that put programs on nodes, and run them.

use anyhow::{Result, ensure};

use super::Runner;
use super::actions::Done;
use super::history::Tone;
use crate::backend::Adjustment;
use crate::bundle;
use crate::scenario::step::{Names, Step};
use crate::text::excerpt;

impl Runner<'_> {
    pub(super) fn on_programs(&mut self, step: &Step) -> Option<Done> {
        Some(match step {
            Step::Install { on, from, to } => {
                let text = format!("installed {} on {on}", excerpt(from));
                self.install(on, from, to.as_deref()).map(|()| (Tone::Action, text))
            }
            Step::Upgrade { on, binary } => self.upgrade(on, binary.as_deref()),
            Step::Run { on, script } => {
                let text = format!("{on} ran {}", excerpt(script.trim()));
                self.run_script(on, script).map(|()| (Tone::Action, text))
            }
            _ => return None,
        })
    }

    fn install(&mut self, on: &Names, from: &str, to: Option<&str>) -> Result<()> {
        let items = bundle::read(&self.scenario.locate(from), to)?;
        self.among(on)?.into_iter().try_for_each(|node| self.backend.put(node, &items))?;
        bundle::setup(&items)?.map_or(Ok(()), |script| self.run_script(on, &script))
    }

    fn upgrade(&mut self, on: &Names, name: Option<&str>) -> Done {
        self.among(on)?.into_iter().for_each(|node| self.is_under_test[node] = name.is_none());
        let binary = name.map(|name| self.scenario.locate(name));
        let text = format!("changed to {}", name.map_or("the binary under test".into(), excerpt));
        self.adjust(on, Adjustment::Upgrade(binary.as_deref()), &text)
    }

    fn run_script(&mut self, on: &Names, script: &str) -> Result<()> {
        for node in self.among(on)? {
            let (output, name) =
                (self.backend.shell(node, script)?, &self.scenario.nodes[node].name);
            let said = format!("{}{}", output.stdout, output.stderr);
            ensure!(output.code == Some(0), "the script failed on {name}: {}", said.trim());
        }
        Ok(())
    }
}
