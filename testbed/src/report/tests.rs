//! What simulated runs say of their checks, and of their failures.

use super::coverage::Outcome;
use super::*;
use crate::history::Tone;
use crate::run::Runner;
use crate::scenario::Check;
use crate::sim::Sim;

const LINE: &str = "topology.line = ['a', 'b', 'c']";
const WRITE: &str = "write = { on = 'a', type = 't', key = 'k', value = 'hello' }";
const ARRIVES: &str = "expect_value = { on = 'c', type = 't', key = 'k', value = 'hello' }";

struct Run {
    scenario: Scenario,
    record: Record,
    health: Vec<Health>,
}

fn scenario(settings: &str, steps: &[&str]) -> Result<Scenario> {
    let steps: String = steps.iter().map(|step| format!("[[step]]\n{step}\n")).collect();
    Scenario::from_file(toml::from_str(&format!("{settings}\n{steps}"))?, "test")
}

/// The line of three, with all nodes running one of upstream's programs.
fn upstream(program: &str) -> String {
    let nodes = ["a", "b", "c"].map(|name| format!("nodes.{name}.program = '{program}'\n"));
    format!("{LINE}\nexpiring.t = 2400\n{}", nodes.concat())
}

impl Run {
    fn new(settings: &str, steps: &[&str]) -> Self {
        let scenario = scenario(settings, steps).unwrap();
        let (mut sim, mut listener) = (Sim::new(&scenario).unwrap(), |_: &_| {});
        let mut runner = Runner::new(&scenario, &mut sim, &mut listener);
        let played = runner.play();
        let record = runner.finish(played);
        Self { health: examine(&scenario, &record, &mut sim), scenario, record }
    }

    fn findings(&self) -> Findings<'_> {
        Findings::new(&self.scenario, &self.record, &self.health)
    }

    fn outcome(&self, check: Check) -> Outcome<'_> {
        self.findings().outcomes.into_iter().find(|it| it.0 == check).unwrap().1
    }

    /// The text of the last expectation, which has to have left something out.
    fn partly(&self) -> &str {
        assert_eq!(self.record.problem(), None);
        let last = self.record.history.events.last().unwrap();
        assert!(matches!(last.tone, Tone::Partly(_)), "{last:?}");
        &last.text
    }

    #[track_caller]
    fn tells(&self, parts: &[&str]) {
        let story = why(&self.findings().stories);
        parts.iter().for_each(|part| assert!(story.contains(part), "'{part}' in:\n{story}"));
    }
}

fn partly(text: &str) -> Outcome<'static> {
    Outcome::Partly(text.into())
}

#[test]
fn only_a_check_that_has_judged_everything_holds() {
    let run = Run::new(LINE, &[WRITE]);
    assert_eq!(
        [run.outcome(Check::Agreement), run.outcome(Check::Lost)],
        [Outcome::Held, Outcome::Held]
    );
    assert!(matches!(run.outcome(Check::Expiry), Outcome::Unchecked(_)));
    assert!(run.findings().stories.is_empty());
    assert!(matches!(
        Run::new(LINE, &["wait = 1"]).outcome(Check::Agreement),
        Outcome::Unchecked(_)
    ));
}

#[test]
fn without_agreement_the_end_state_is_still_judged_for_lost_writes() {
    let run = Run::new(&format!("unchecked = ['agreement']\n{LINE}"), &[WRITE]);
    assert_eq!(run.outcome(Check::Agreement), Outcome::Unchecked("the scenario leaves it out"));
    assert_eq!(run.outcome(Check::Lost), Outcome::Held);
    let junit = junit::render("test", &run.record, &run.findings().outcomes).unwrap();
    assert!(junit.contains(r#"<skipped message="the scenario leaves it out""#), "{junit}");
}

#[test]
fn a_run_that_fails_does_not_claim_what_it_never_came_to() {
    let run = Run::new(LINE, &["cut = '*'", WRITE, ARRIVES]);
    assert_eq!(run.outcome(Check::Agreement), Outcome::Unchecked("the run ended early"));
    assert_eq!(
        run.outcome(Check::Lost),
        partly("without the end state, since the mesh did not settle")
    );
}

#[test]
fn a_node_that_is_off_or_alone_is_named_by_whatever_skips_it() {
    let everywhere = "expect_value = { type = 't', key = 'k', value = 'hello' }";
    let run = Run::new(LINE, &["power_off = 'c'", WRITE, everywhere]);
    assert_eq!(run.partly(), r#"k is "hello" on all, without c (off)"#);
    assert_eq!(run.outcome(Check::Agreement), partly("without c (off)"));

    let run = Run::new(LINE, &["cut = 'c'", WRITE, "expect_agreement = {}"]);
    assert!(run.partly().ends_with("without c (in reach of no other node)"));
    let run = Run::new(LINE, &["cut = '*'", WRITE]);
    assert!(matches!(run.outcome(Check::Agreement), Outcome::Unchecked(_)));
}

#[test]
fn upstream_nodes_and_scripted_types_are_named_as_left_out() {
    let run = Run::new(&upstream("cpp"), &[WRITE]);
    assert_eq!(
        run.outcome(Check::Lost),
        Outcome::Unchecked("all nodes began with upstream's programs")
    );
    let run = Run::new(&format!("{LINE}\nnodes.c.program = 'lua'"), &[WRITE]);
    assert_eq!(run.outcome(Check::Exact), partly("without c (upstream's program)"));
    let run =
        Run::new(&format!("scripted = ['u']\n{LINE}"), &[WRITE, &WRITE.replace("'t'", "'u'")]);
    assert_eq!(run.outcome(Check::Exact), partly("without u (which scripts write)"));
}

#[test]
fn agreement_says_that_it_has_not_compared_the_sides_of_a_cpp_node() {
    let steps = [WRITE, "expect_agreement = {}"];
    let run = Run::new(&format!("{LINE}\nnodes.b.program = 'cpp'"), &steps);
    assert!(
        run.partly().contains("without comparing the sides")
            && run.partly().contains("without b (C++")
    );
    let run = Run::new(&format!("{LINE}\nnodes.c.program = 'cpp'"), &steps);
    assert!(!run.partly().contains("the sides") && run.partly().contains("without c (C++"));
}

#[test]
fn an_upgraded_node_is_compared_as_a_native_one() {
    let mut run = Run::new(&format!("{LINE}\nnodes.b.program = 'cpp'"), &[WRITE]);
    let mut mesh = crate::check::Mesh::new(&run.scenario, vec![true; 3], vec![true; 2]);
    assert_eq!(mesh.difference(&run.record.history), None);
    run.record.history.upgraded.insert(1);
    assert!(mesh.difference(&run.record.history).unwrap().ends_with("but b has nothing"));
}

#[test]
fn an_expectation_of_nothing_says_if_there_never_was_anything() {
    let empty = "expect_entries = { type = 'leasse', count = 0 }";
    let run = Run::new(&format!("expiring.leasse = 60\n{LINE}"), &[WRITE, empty]);
    assert!(run.partly().contains("has never had an entry"));
    assert!(Run::new(LINE, &["expect_agreement = {}"]).partly().contains("ever had an entry"));
    let steps = [
        WRITE,
        "remove = { on = 'a', type = 't', key = 'kk' }",
        "expect_gone = { type = 't', key = 'kk' }",
    ];
    assert!(Run::new(LINE, &steps).record.problem().unwrap().contains("check its spelling"));
}

#[test]
fn an_expectation_fails_rather_than_skip_a_node_that_it_names() {
    let step = ARRIVES.replace("'c'", "['b', 'c']");
    let run = Run::new(&format!("{LINE}\nnodes.c.program = 'cpp'"), &[WRITE, &step]);
    assert!(run.record.problem().unwrap().contains("without c (C++"));
}

#[test]
fn an_expectation_that_could_not_fail_is_refused() {
    for (step, cause) in [
        ("expect_entries = { type = 'ntoes', count = 0 }", "no step writes ntoes"),
        ("expect_conflicts = { type = 'ntoes', count = 0 }", "no step writes ntoes"),
        ("expect_entries = { type = 't', count = 0, or_more = true }", "0 or more"),
        ("expect_log = { on = 'a', contains = '' }", "every text contains"),
        ("expect_output = { on = 'a', script = 'false', contains = '' }", "every text contains"),
        ("expect_quiet = 0", "some seconds"),
    ] {
        let error = format!("{:#}", scenario(LINE, &[WRITE, step]).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
    for settings in ["config = 'option max_stat_kib 5'", "nodes.b.config = 'option max_stat_kib 5'"]
    {
        let error = scenario(&format!("{settings}\n{LINE}"), &[]).err().unwrap();
        assert!(format!("{error:#}").contains("max_stat_kib"), "{error:#}");
    }
    let misspelt = Run::new(LINE, &[WRITE, "expect_gone = { type = 't', key = 'kk' }"]);
    assert!(misspelt.record.problem().unwrap().contains("no step writes the key kk"));
}

#[test]
fn an_expectation_waits_for_the_pace_of_lua_or_says_that_it_has_not() {
    let run = Run::new(&upstream("lua"), &[WRITE, ARRIVES]);
    assert_eq!(run.record.problem(), None);
    assert!(run.record.end > 120_000, "the entry came too soon to show anything");
    let hasty = format!("timeout = 1\n{}", upstream("lua"));
    Run::new(&hasty, &[WRITE, ARRIVES]).tells(&["upstream's nodes sync every 300.0 s"]);
}

#[test]
fn a_story_names_the_link_that_stopped_a_write_and_no_other() {
    let tree = "topology.links = [['a', 'b'], ['b', 'c'], ['a', 'd']]";
    let run = Run::new(tree, &["cut = ['a', 'd']", "cut = ['b', 'c']", WRITE, ARRIVES]);
    run.tells(&[
        r#"a wrote "hello", which 2 nodes kept"#,
        "s  cut b–c",
        "b → c, but:\n    - the link b–c is cut",
    ]);
    assert!(!why(&run.findings().stories).contains("a–d"));
    Run::new(
        "topology.ring = ['a', 'b', 'c']",
        &["power_off = 'b'", "cut = ['a', 'c']", WRITE, ARRIVES],
    )
    .tells(&["- the link c–a is cut\n    - on another way, b is off"]);
    Run::new(LINE, &["power_off = 'b'", WRITE, ARRIVES]).tells(&["a → b → c", "- b is off"]);
    Run::new("topology.nodes = ['a', 'c']", &[WRITE, ARRIVES]).tells(&["no link leads there"]);
}

#[test]
fn a_story_names_the_rival_that_won() {
    let rival = "write = { on = 'c', type = 't', key = 'k', value = 'other' }";
    let third = rival.replace("other", "third");
    let steps = ["cut = '*'", WRITE, rival, &third, "heal = '*'", ARRIVES];
    Run::new(LINE, &steps).tells(&[
        r#"a wrote "hello", which lost to its rival "third" by c"#,
        r#"c wrote "other", which c saw and replaced"#,
        r#"c has got "hello", and lists it"#,
    ]);
}

#[test]
fn a_story_names_the_limit_that_stopped_a_write_and_counts_the_other_keys() {
    let many = "write = { on = 'a', type = 't', key = 'k{n}', count = 300, bytes = 1000 }";
    let all = "expect_entries = { on = 'c', type = 't', count = 300 }";
    Run::new(&format!("nodes.b.config = 'option max_state_kib 128'\n{LINE}"), &[many, all])
        .tells(&["the status of b says", "state limit", "more keys also at fault", " by a"]);
}

#[test]
fn a_story_tells_of_a_write_that_expired_was_wiped_or_never_was() {
    let brief = format!("expiring.t = 10\n{LINE}");
    Run::new(&brief, &[WRITE, "wait = 20", ARRIVES]).tells(&["whose TTL ran out at 10."]);
    Run::new(LINE, &["cut = '*'", WRITE, "wipe = 'a'", ARRIVES])
        .tells(&["but then a lost its store, and no other node was seen to have it"]);
    Run::new(LINE, &[ARRIVES]).tells(&[r#"No step has written "hello""#]);
    Run::new(LINE, &[WRITE, "expect_gone = { on = 'a', type = 't', key = 'k' }"])
        .tells(&["no step has removed it"]);
}

#[test]
fn nodes_that_do_not_agree_have_a_story_too() {
    let settings =
        format!("{LINE}\nexpiring.t = 2400\nnodes.b.program = 'lua'\nnodes.c.program = 'cpp'");
    Run::new(&settings, &[WRITE])
        .tells(&["b and c run Lua and C++, which cannot talk to each other"]);
}

#[test]
fn the_page_marks_dead_nodes_cut_links_and_parts() {
    let run = Run::new("topology.line = 5", &["power_off = 'n2'", "cut = ['n4', 'n5']"]);
    let page = html::render(&run.findings(), "");
    for part in
        ["n2 (off)", r#"<g class="cut""#, "split into 3 parts", "2 nodes: n3 and n4", "Cut: n4–n5"]
    {
        assert!(page.contains(part), "{part} in {page}");
    }
}
