//! Costs that only the simulated disk can count exactly.

use super::*;
use crate::backend::Backend;
use crate::data::{Ack, Batch, Type};
use crate::run::steps::values::random_value;
use crate::scenario::File;
use crate::scenario::topology::{Members, Plan};

#[test]
fn a_changed_key_costs_under_a_kilobyte_of_flash_on_its_writer_and_on_a_peer() {
    let file = File::new(Plan { line: Some(Members::Count(2)), ..Plan::default() });
    let mut sim = Sim::new(&Scenario::from_file(file, "wear").unwrap()).unwrap();
    sim.power_on(&[0, 1]).unwrap();
    let write = |sim: &mut Sim, numbers: std::ops::Range<usize>| {
        let value = |n| (format!("key-{}", n * 7 % 1000), Some(random_value(n, 200)));
        let of = Type { expiring: false, name: "t".into() };
        let batch = Batch { of, values: numbers.map(value).collect(), ttl: None };
        assert_eq!(sim.write(0, &batch).unwrap(), Ack::Done);
        // Long enough that the peer batches no two writes.
        sim.run_for(3000);
    };
    let written = |sim: &Sim| [0, 1].map(|node| sim.routers[node].disks.flash.written());
    write(&mut sim, 0..1000);
    let before = written(&sim);
    (1000..11_000).for_each(|number| write(&mut sim, number..number + 1));
    for (after, before) in written(&sim).into_iter().zip(before) {
        let each = (after - before) / 10_000;
        assert!((200..=1000).contains(&each), "{each} bytes a key");
    }
}

/// What goes wrong first in a scenario, whose steps are one to a line.
fn problem(settings: &str, steps: &str) -> Option<String> {
    let steps: String = steps.lines().map(|step| format!("[[step]]\n{step}\n")).collect();
    let file = toml::from_str(&format!("{settings}\n{steps}")).unwrap();
    let scenario = Scenario::from_file(file, "test").unwrap();
    let (mut sim, mut listener) = (Sim::new(&scenario).unwrap(), |_: &_| {});
    let mut runner = crate::run::Runner::new(&scenario, &mut sim, &mut listener);
    let played = runner.play();
    runner.finish(played).problem()
}

#[test]
fn cpp_nodes_do_not_agree_while_one_has_nothing() {
    let nodes = ["n1", "n2", "n3"].map(|name| format!("nodes.{name}.program = 'cpp'\n")).concat();
    let steps = "write = { on = ['n1', 'n2'], type = 't', key = 'k', value = 1 }
        expect_agreement = { within = 0 }";
    let found = problem(&format!("expiring.t = 2400\ntopology.line = 3\n{nodes}"), steps);
    assert!(found.unwrap().contains("n3 has nothing"));
}

#[test]
fn the_key_of_an_expectation_has_its_placeholder_filled_in() {
    let steps = "write = { on = 'n2', type = 't', key = '{node}', value = 1 }
        expect_gone = { on = 'n2', type = 't', key = '{node}', within = 1 }";
    assert!(problem("topology.line = 2", steps).unwrap().contains("n2 has 1 by n2"));
}
