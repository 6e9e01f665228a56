//! An expectation fails just as well without the write that it waits for, or the repair. So beside
//! one that has failed, a cut must leave it every chance that it had.

use crate::scenario::step::Step;
use crate::scenario::{File, Scenario};

/// What a step changes, so that a later one may be needed to change it back.
fn subject(step: &Step) -> Option<String> {
    match step {
        Step::Cut(_) | Step::Partition(_) | Step::Heal(_) | Step::Interrupt { .. } => {
            Some("cut".into())
        }
        Step::Unplug(_) | Step::Plug(_) => Some("unplug".into()),
        Step::Freeze(_) | Step::Thaw(_) => Some("freeze".into()),
        Step::PowerOn(_) | Step::CutWhileWriting(_) => Some("power".into()),
        _ if step.switches_off() => Some("power".into()),
        Step::Say(_) | Step::Wait(_) | Step::Backup(_) | Step::Confirm { .. } => None,
        _ if step.is_expectation() || supplies(step, None) => None,
        _ => Some(step.name()),
    }
}

/// Whether a step may bring about what `expectation`, or any, waits for.
fn supplies(step: &Step, expectation: Option<&Step>) -> bool {
    let wanted = expectation.and_then(Step::type_name);
    match step {
        Step::Write(_) | Step::Remove { .. } => wanted.is_none() || wanted == step.type_name(),
        Step::Drop { .. } | Step::Purge { .. } | Step::Clear { .. } | Step::Forget { .. } => true,
        Step::Allow { .. } | Step::Revoke { .. } | Step::Steal(_) | Step::Lie(_) => true,
        Step::Close { .. } | Step::Open { .. } | Step::Admit { .. } => true,
        Step::Load { .. } | Step::Install { .. } | Step::Run { .. } | Step::Meter(_) => true,
        Step::Configure { .. } | Step::Upgrade { .. } => true,
        _ => false,
    }
}

/// Its nodes, and the parts that they fall into.
fn shape(file: &File) -> Option<(usize, usize)> {
    let scenario = Scenario::from_file(file.clone(), "smaller").ok()?;
    Some((scenario.nodes.len(), scenario.topology.parts(|_| true, |_| true).len()))
}

/// Whether `smaller` is fair to the last step of `whole`. Steps are known by their place in its text.
pub fn hold(whole: &File, smaller: &File) -> bool {
    let Some(failed) = whole.step.last() else { return true };
    // A script can turn any type into any other.
    let has_scripts = |step: &Step| matches!(step, Step::Install { .. } | Step::Run { .. });
    let is_plain = !whole.step.iter().any(|step| has_scripts(step.get_ref()));
    let can_go = |gone: &toml::Spanned<Step>| {
        let (place, step) = (gone.span().start, gone.get_ref());
        let kept = |is_earlier: bool| {
            let side = smaller.step.iter().filter(move |s| (s.span().start < place) == is_earlier);
            side.filter_map(|other| subject(other.get_ref()))
        };
        match subject(step) {
            _ if supplies(step, Some(failed.get_ref()).filter(|_| is_plain)) => false,
            Some(subject) => !kept(true).any(|earlier| earlier == subject),
            // It gives the mesh time before the next fault.
            None if step.seconds().is_some() || step.is_expectation() => kept(false).count() == 0,
            None => !matches!(step, Step::Confirm { .. }) || kept(false).count() == 0,
        }
    };
    let is_kept =
        |step: &&toml::Spanned<Step>| smaller.step.iter().any(|s| s.span() == step.span());
    // Each node has its own share in such a step.
    let is_for_all = |step: &Step| step.nodes().is_some_and(|names| names.listed().is_none());
    let needs_all = whole.step.iter().map(|step| step.get_ref()).any(|step| {
        is_for_all(step) && supplies(step, Some(failed.get_ref()).filter(|_| is_plain))
    });
    let Some(((nodes, parts), (all_nodes, all_parts))) = shape(smaller).zip(shape(whole)) else {
        return false;
    };
    is_kept(&failed)
        && (nodes == all_nodes || !needs_all)
        && smaller.config == whole.config
        && whole.step.iter().filter(|step| !is_kept(step)).all(can_go)
        && parts <= all_parts
}
