//! Moves files into and out of a running guest.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use guest_agent::Request;

use super::agent::Agent;
use crate::backend::Files;
use crate::bundle::{Content, Item};
use crate::netns::root::KEPT;
use crate::netns::store_files;

/// Runs a script on bytes, and returns those that it prints.
fn filter(agent: &Agent, script: &str, input: &[u8]) -> Result<Vec<u8>> {
    let command = ["sh", "-ec", script].map(Into::into).into();
    let reply = agent.ask(&Request::Run { command, input: input.into() })?.context("it is off")?;
    ensure!(reply.code == 0, "{}", String::from_utf8_lossy(&reply.stderr).trim());
    Ok(reply.stdout)
}

fn quote(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into())
}

pub fn put(agent: &Agent, items: &[Item]) -> Result<()> {
    for Item { path, content } in items {
        let (name, folder) = (quote(path)?, quote(path.parent().unwrap_or(path))?);
        let vacate = format!("mkdir -p {folder}; rm -f {name}");
        let (script, input) = match content {
            Content::Folder => (format!("mkdir -p {name}"), &[][..]),
            Content::Link(to) => (format!("{vacate}; ln -s -- {} {name}", quote(to)?), &[][..]),
            Content::File(bytes, mode) => {
                (format!("{vacate}; cat >{name}; chmod {mode:o} {name}"), &bytes[..])
            }
        };
        filter(agent, &script, input).with_context(|| format!("cannot make {name}"))?;
    }
    filter(agent, "sync", &[]).map(drop)
}

/// A tar archive of these paths. Files come and go meanwhile, and not every guest has every folder.
fn archive(agent: &Agent, paths: &str) -> Result<Vec<u8>> {
    filter(agent, &format!("cd /; tar -c {paths} 2>/dev/null || true"), &[])
}

pub fn keep(agent: &Agent, to: &Path) -> Result<()> {
    std::fs::create_dir_all(to)?;
    for member in tar::Archive::new(&archive(agent, &KEPT.join(" "))?[..]).entries()? {
        let mut member = member?;
        if member.header().entry_type().is_file() {
            member.unpack_in(to)?;
        }
    }
    Ok(())
}

pub fn store(agent: &Agent) -> Result<Files> {
    let (archive, mut files) =
        (archive(agent, shared_state::internals::paths::PERSISTENT)?, Files::new());
    for member in tar::Archive::new(&archive[..]).entries()? {
        let (mut member, mut bytes) = (member?, Vec::new());
        if member.header().entry_type().is_file() {
            member.read_to_end(&mut bytes)?;
            let path: PathBuf = member.path()?.into();
            files.push((path.file_name().unwrap_or_default().to_string_lossy().into(), bytes));
        }
    }
    Ok(files)
}

pub fn replace_store(agent: &Agent, files: &Files) -> Result<()> {
    let folder = store_files::folder();
    filter(agent, &format!("rm -rf {}", quote(&folder)?), &[])?;
    let item = |(name, bytes): &(String, Vec<u8>)| {
        Item::new(folder.join(name), Content::File(bytes.clone(), 0o644))
    };
    put(agent, &Vec::from_iter(files.iter().map(item)))
}
