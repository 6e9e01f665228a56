//! Writing and reading on a node, with the commands of the program that it runs.

use anyhow::{Result, ensure};

use super::machine::{Machine, lua_view, native_load, native_write, program};
use crate::backend::Output;
use crate::capture::{self, Capture};
use crate::data::{Ack, BLEACH_SECONDS, Batch, Held, Type, View};
use crate::scenario::Program;

fn write_cpp(machine: &impl Machine, batch: &Batch) -> Result<Output> {
    let (verb, input) = batch.input();
    ensure!(verb == "insert", "the C++ program cannot remove a key");
    machine.run(&["shared-state-async", verb, &batch.of.name], &input)
}

fn write_lua(machine: &impl Machine, batch: &Batch) -> Result<Output> {
    let ((verb, input), name) = (batch.input(), batch.of.name.as_str());
    let Some(units) =
        batch.ttl.filter(|_| verb == "insert").map(|ttl| ttl.div_ceil(BLEACH_SECONDS))
    else {
        return machine.run(&[program(&batch.of), verb, name], &input);
    };
    // Only the module takes a TTL.
    let values = r#"require("luci.jsonc").parse(io.read("*a"))"#;
    let script =
        format!(r#"require("shared-state").SharedState.new("{name}"):insert({values}, {units})"#);
    machine.run(&["lua", "-e", &script], &input)
}

pub fn write(machine: &impl Machine, runs: Program, batch: &Batch) -> Result<Ack> {
    match runs {
        Program::Native => native_write(machine, batch),
        Program::Cpp => write_cpp(machine, batch).map(Output::ack),
        Program::Lua => write_lua(machine, batch).map(Output::ack),
    }
}

pub fn read(machine: &impl Machine, runs: Program, of: &Type) -> Result<View> {
    let get = |arguments: &[&str]| machine.run(arguments, "")?.success();
    match runs {
        _ if !runs.holds(of) => Ok(View::new()),
        Program::Native => lua_view(&get(&[program(of), "get", "--", &of.name])?),
        Program::Lua => lua_view(&get(&[program(of), "get", &of.name])?),
        Program::Cpp => {
            let held = |(key, lease): (String, capture::Lease)| {
                (key, Held { value: lease.data.get().into(), author: lease.author })
            };
            let dump = get(&["shared-state-async", "dump", &of.name])?;
            Ok(capture::dump(&dump)?.into_iter().map(held).collect())
        }
    }
}

pub fn load(machine: &impl Machine, runs: Program, capture: &Capture) -> Result<()> {
    match runs {
        Program::Native => native_load(machine, capture),
        Program::Cpp => {
            let mut batches = capture.batches().filter(|batch| batch.of.expiring);
            batches.try_for_each(|batch| write_cpp(machine, &batch)?.success().map(drop))
        }
        Program::Lua => capture.types().try_for_each(|of| {
            let state = capture.lua_state(&of)?;
            machine.run(&[program(&of), "reqsync", &of.name], &state)?.success().map(drop)
        }),
    }
}
