//! The steps that copy and damage nodes' stores.

use anyhow::{Context, Result, ensure};
use rand::RngExt;

use crate::backend::Files;
use crate::run::Runner;
use crate::scenario::step::{Damage, Names};

impl Runner<'_> {
    pub(in crate::run) fn back_up(&mut self, on: &Names) -> Result<()> {
        for node in self.scenario.topology.nodes(on)? {
            self.backups[node] = Some(self.backend.store(node)?);
        }
        Ok(())
    }

    pub(in crate::run) fn restore(&mut self, on: &Names) -> Result<()> {
        self.power_off(on)?;
        for node in self.scenario.topology.nodes(on)? {
            let name = &self.scenario.nodes[node].name;
            let files = self.backups[node].clone();
            let files =
                files.with_context(|| format!("{name} has no backup: add a 'backup' step"))?;
            self.replace_store(node, &files)?;
        }
        Ok(())
    }

    pub(in crate::run) fn clone_store(&mut self, from: &str, on: &Names) -> Result<()> {
        let source = self.scenario.topology.node(from)?;
        let files = self.backend.store(source)?;
        self.power_off(on)?;
        for node in self.scenario.topology.nodes(on)? {
            self.replace_store(node, &files)?;
        }
        Ok(())
    }

    /// Returns the names of the files.
    pub(in crate::run) fn damage(&mut self, damage: &Damage) -> Result<String> {
        self.power_off(&damage.on)?;
        let mut names = Vec::new();
        for node in self.scenario.topology.nodes(&damage.on)? {
            let mut files = self.backend.store(node)?;
            let is_meant = |name: &str| match &damage.file {
                Some(file) => name == file,
                None => [".json", ".meta", ".journal"].iter().any(|end| name.ends_with(end)),
            };
            let mut meant: Vec<_> = files
                .iter_mut()
                .filter(|(name, bytes)| is_meant(name) && !bytes.is_empty())
                .collect();
            if meant.is_empty() {
                let (name, file) = (&self.scenario.nodes[node].name, damage.file.as_deref());
                ensure!(file.is_none(), "{name} has no {} at this point", file.unwrap_or_default());
                continue;
            }
            let (name, bytes) = meant.swap_remove(self.random.random_range(0..meant.len()));
            if let Some(offset) = damage.flip {
                let offset = offset % bytes.len();
                bytes[offset] ^= 1 << self.random.random_range(0..8);
            }
            bytes.truncate(bytes.len().saturating_sub(damage.cut.unwrap_or(0)));
            self.history.damaged = Some(self.history.next_serial());
            names.push(name.clone());
            self.replace_store(node, &files)?;
        }
        Ok(if names.is_empty() { "nothing".into() } else { names.join(", ") })
    }

    fn replace_store(&mut self, node: usize, files: &Files) -> Result<()> {
        self.history.lost_flash(node);
        self.backend.replace_store(node, files)
    }
}
