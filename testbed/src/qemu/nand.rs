//! Power cuts on UBIFS. The guest's kernel emulates them, through its script `nand`.

use anyhow::{Context, Result};

use crate::netns::machine::Machine;
use crate::waiting::wait_for;

/// The most headers of erase blocks that UBI writes before it cuts the power, where it is to, and
/// where UBIFS is to have time to tear a write first.
const HEADERS: [f64; 2] = [40.0, 400.0];

pub fn save(guest: &impl Machine) -> Result<()> {
    guest.run(&["nand", "save"], "")?.success().map(drop).context("cannot save the NAND")
}

/// Whether the flash takes no more writes, or the guest has gone altogether.
pub fn is_cut(guest: &impl Machine) -> Result<bool> {
    Ok(matches!(guest.run(&["nand", "is-cut"], "")?.code, Some(0) | None))
}

/// Waits until the flash has lost its power, and says where. `moment` is from 0 to 1.
pub fn await_cut(guest: &impl Machine, tears: bool, moment: f64) -> Result<&'static str> {
    let headers = if tears { HEADERS[1] } else { 1.0 + HEADERS[0] * moment };
    guest.run(&["nand", "arm", &format!("{headers:.0}")], "")?.success()?;
    wait_for("an emulated power cut", 300, || is_cut(guest))?;
    Ok(match guest.run(&["nand", "is-cut"], "")?.success()?.trim() {
        "actually write" => "power cut that tore a write",
        "Power cut emulated" => "power cut between two steps of UBIFS",
        "emulating a power cut" => "power cut at the header of an erase block",
        _ => anyhow::bail!("the flash has turned read-only, and no power cut has done that"),
    })
}
