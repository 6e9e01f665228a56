//! JUnit XML: a test case for each expectation and for each check.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::coverage::{Outcome, Outcomes};
use crate::history::Tone;
use crate::run::Record;

fn case(suite: &str, name: &str, faults: &[&str]) -> TestCase {
    let mut status = TestCaseStatus::success();
    if let Some(first) = faults.first() {
        status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(*first).set_description(faults.join("\n"));
    }
    let mut case = TestCase::new(name, status);
    case.set_classname(suite);
    case
}

pub fn render(name: &str, record: &Record, outcomes: &Outcomes<'_>) -> Result<String> {
    let mut suite = TestSuite::new(name);
    suite.set_time(Duration::from_millis(record.end as u64));
    for (number, event) in record.history.events.iter().enumerate() {
        if let Tone::Held(took) | Tone::Partly(took) = event.tone {
            let mut held = case(name, &format!("{number}: {}", event.text), &[]);
            held.set_time(Duration::from_millis(took as u64));
            suite.add_test_case(held);
        }
    }
    suite.add_test_case(case(name, "every step is taken", record.failure.as_deref().as_slice()));
    for (check, outcome) in outcomes {
        let promise = check.promise();
        suite.add_test_case(match outcome {
            Outcome::Held => case(name, promise, &[]),
            Outcome::Partly(gaps) => case(name, &format!("{promise}, {gaps}"), &[]),
            Outcome::Broken(faults) => case(name, promise, &faults[..faults.len().min(100)]),
            Outcome::Unchecked(reason) => {
                let mut skipped = case(name, promise, &[]);
                skipped.status = TestCaseStatus::skipped();
                skipped.status.set_message(*reason);
                skipped
            }
        });
    }
    let mut report = Report::new(name);
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}
