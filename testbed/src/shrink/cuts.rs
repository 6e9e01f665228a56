//! The ways to make a scenario smaller.

use crate::scenario::File;
use crate::scenario::step::{Names, Step};
use crate::scenario::topology::Members;

/// The scenario without one node, and without the links and steps that need it.
fn without_node(file: &File, name: &str) -> File {
    let mut file = file.clone();
    let plan = file.topology.get_mut();
    for members in [&mut plan.nodes, &mut plan.cloud] {
        if let Some(Members::Named(names)) = members {
            names.retain(|other| other != name);
        }
    }
    for links in &mut plan.links.iter_mut() {
        links.iter_mut().for_each(|link| link.retain(|other| other != name));
        links.retain(|link| link.len() > 1);
    }
    file.nodes.remove(name);
    let names = |names: Option<&Names>| {
        names.and_then(Names::listed).is_some_and(|names| names.iter().any(|other| other == name))
    };
    for step in &mut file.step {
        if let Step::Partition(side) = step.get_mut() {
            side.retain(|other| other != name);
        }
    }
    file.step.retain(|step| !matches!(step.get_ref(), Step::Clone { from, .. } if from == name));
    for step in &mut file.step {
        if let Step::Allow { nodes: Names::Many(nodes), .. } = step.get_mut() {
            nodes.retain(|node| node != name);
        }
    }
    file.step.retain(|step| !matches!(step.get_ref(), Step::Forget { node, .. } if node == name));
    file.step.retain(|step| !names(step.get_ref().nodes()) && !names(step.get_ref().links()));
    file
}

/// Every scenario that is one cut smaller, the largest cuts first.
fn smaller(file: &File) -> Vec<File> {
    let mut files = Vec::new();
    let mut change = |change: &dyn Fn(&mut File)| {
        files.push(file.clone());
        files.last_mut().into_iter().for_each(change);
    };
    for size in [16, 4, 1].into_iter().filter(|size| *size <= file.step.len()) {
        for start in (0..file.step.len() + 1 - size).step_by(size).rev() {
            change(&|file| drop(file.step.drain(start..start + size)));
        }
    }
    let plan = file.topology.get_ref();
    if let Some(Members::Named(names)) = plan.nodes.as_ref().or(plan.cloud.as_ref()) {
        names.iter().for_each(|name| change(&|file| *file = without_node(file, name)));
    }
    for link in 0..plan.links.as_ref().map_or(0, Vec::len) {
        change(&|file| {
            file.topology.get_mut().links.iter_mut().for_each(|all| drop(all.remove(link)))
        });
    }
    file.nodes.keys().for_each(|name| change(&|file| drop(file.nodes.remove(name))));
    if file.config.is_some() {
        change(&|file| file.config = None);
    }
    files
}

/// Returns a scenario that still `fails`, and in which no single cut does.
pub fn shrink(mut file: File, mut fails: impl FnMut(&File) -> bool) -> File {
    // After a cut it goes on from the same place, since those before have just been tried.
    let mut place = 0;
    loop {
        let mut files = smaller(&file);
        let count = files.len();
        let mut places = (0..count).map(|offset| (place + offset) % count);
        let Some(found) = places.find(|place| fails(&files[*place])) else { return file };
        (file, place) = (files.swap_remove(found), found);
    }
}
