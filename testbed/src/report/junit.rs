//! JUnit XML: a test case for each expectation and for each check.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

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

pub fn render(name: &str, record: &Record) -> Result<String> {
    let mut suite = TestSuite::new(name);
    suite.set_time(Duration::from_millis(record.end as u64));
    for (number, event) in record.history.events.iter().enumerate() {
        if let Tone::Held(took) = event.tone {
            let mut held = case(name, &format!("{number}: {}", event.text), &[]);
            held.set_time(Duration::from_millis(took as u64));
            suite.add_test_case(held);
        }
    }
    suite.add_test_case(case(name, "every step is taken", record.failure.as_deref().as_slice()));
    for check in &record.checked {
        let broken = record.violations.iter().filter(|violation| violation.0 == *check);
        let faults: Vec<&str> = broken.map(|violation| violation.1.as_str()).take(100).collect();
        suite.add_test_case(case(name, check.promise(), &faults));
    }
    let mut report = Report::new(name);
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}
