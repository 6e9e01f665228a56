//! When a node looks for upstream's nodes.

use super::*;
use crate::sync::Link;

/// The seconds of the first 100 in which an echo goes out. The interfaces change in the first.
fn echoes(first_input: Input<'_>, first_survey_takes: i64) -> Vec<i64> {
    let mut engine = Engine::serve(node("", &Memory::default()), host(1), at(0));
    let (mut now, mut inputs, mut lag, mut echoes) =
        (0, vec![first_input], first_survey_takes, vec![]);
    while now < 100_000 {
        let input = inputs.pop().unwrap_or_else(|| {
            now = now.max(engine.next_deadline().millis());
            Input::Tick
        });
        for action in engine.handle(input, at(now)) {
            let finished = match action {
                Action::Run(Job::Survey { .. }) => {
                    now += std::mem::take(&mut lag);
                    Finished::Survey {
                        links: vec![(Link { index: 2, cloud: false }, "eth0".into())],
                        adjacent: Vec::new(),
                        shared: vec![],
                        mesh: None,
                    }
                }
                Action::Run(Job::Scan(Search { echo, .. })) => {
                    echoes.extend(echo.first().map(|_| now / 1000));
                    Finished::Scan(Findings::default())
                }
                _ => continue,
            };
            inputs.push(Input::Finished(finished));
        }
    }
    echoes
}

#[test]
fn both_early_echoes_go_out_within_sixteen_seconds_whatever_the_pace_of_the_surveys() {
    assert_eq!(echoes(Input::Tick, 0), [1, 16]);
    assert_eq!(echoes(Input::Tick, 1), [2, 16]);
    assert_eq!(echoes(Input::LinksChanged, 0), [1, 15]);
    assert_eq!(echoes(Input::LinksChanged, 1), [3, 15]);
}
