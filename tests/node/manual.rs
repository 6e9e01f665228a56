//! The examples of the manual do what it says, and its links lead somewhere.
//!
//! Each guide runs as one shell script. The commands of an `sh` block have to succeed. Those of a
//! `console` block, after `$ `, also have to print the lines below them, where `...` stands for any
//! text within a line. Only a block that begins with one of [`ELSEWHERE`] is not run.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Node, Port, run};

/// The first lines of blocks that need another machine. Only their syntax is checked.
const ELSEWHERE: [&str; 2] = ["# On a router\n", "# On the build machine\n"];
/// The guide whose first block starts the two nodes that all guides use.
const FIRST_GUIDE: &str = "docs/guide/getting-started.md";
/// Stops at the first failure, and leaves no daemon behind.
const PRELUDE: &str = "set -e\nexec 2>&1\ntrap 'kill $(cat *.pid) || :; wait' EXIT\n";
/// Printed after each step, to tell their outputs apart.
const END_OF_STEP: &str = "--- end of step ---\n";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A Markdown file, split into its fenced blocks and its other lines.
struct Page {
    blocks: Vec<Block>,
    prose: Vec<String>,
}

struct Block {
    language: String,
    text: String,
}

impl Page {
    fn read(path: &Path) -> Self {
        let mut page = Self { blocks: Vec::new(), prose: Vec::new() };
        let mut open: Option<Block> = None;
        for line in fs::read_to_string(path).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(_), Some(_)) => page.blocks.extend(open.take()),
                (Some(language), None) => {
                    open = Some(Block { language: language.into(), text: String::new() });
                }
                (None, Some(block)) => block.text += &format!("{line}\n"),
                (None, None) => page.prose.push(line.into()),
            }
        }
        // As in Markdown, a block that is left open ends with the file.
        page.blocks.extend(open);
        page
    }

    /// The anchors that GitHub gives the headings.
    fn anchors(&self) -> Vec<String> {
        let anchor = |heading: &String| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
        };
        self.prose.iter().filter(|line| line.starts_with('#')).map(anchor).collect()
    }

    /// The targets of the links and images that stay within the repository.
    fn relative_links(&self) -> impl Iterator<Item = &str> {
        let links = self.prose.iter().flat_map(|line| line.split("](").skip(1));
        links.map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
    }
}

/// The Markdown files below a folder, without those that builds and runs leave.
fn markdown_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|item| item.unwrap().path()) {
        let is_generated = [".git", "target", "dist", "runs"].iter().any(|it| path.ends_with(it));
        if path.is_dir() && !is_generated {
            files.extend(markdown_files(&path));
        } else if path.extension().is_some_and(|it| it == "md") {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// Shell commands, with what the page shows of their output.
struct Step {
    commands: String,
    shown: Option<String>,
}

fn steps_of(block: &Block) -> Vec<Step> {
    let Block { language, text } = block;
    match language.as_str() {
        "sh" if ELSEWHERE.iter().any(|mark| text.starts_with(mark)) => {
            run(std::process::Command::new("sh").arg("-n"), text).ok();
            Vec::new()
        }
        "sh" => vec![Step { commands: text.clone(), shown: None }],
        "console" => {
            let session = text.strip_prefix("$ ").expect("a console block begins with a command");
            let step = |part: &str| {
                let (command, shown) = part.split_once('\n').unwrap_or((part, ""));
                Step { commands: command.into(), shown: Some(shown.into()) }
            };
            session.split("\n$ ").map(step).collect()
        }
        _ => panic!("a guide has a block of '{language}', which cannot be run:\n{text}"),
    }
}

fn line_matches(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).filter_map(|at| tail.get(at..)).any(|tail| line_matches(rest, tail))
    })
}

fn output_matches(shown: &str, printed: &str) -> bool {
    shown.lines().count() == printed.lines().count()
        && shown.lines().zip(printed.lines()).all(|(shown, printed)| line_matches(shown, printed))
}

/// Runs the steps in one shell, in an empty folder and on free ports.
fn follow(guide: &Path, steps: &[Step]) {
    let (reader, ports) = (Node::new("reader"), [Port::reserve(), Port::reserve()]);
    let mut script = PRELUDE.to_owned();
    for step in steps {
        script += &format!("{}\nprintf %s '{END_OF_STEP}'\n", step.commands);
    }
    // The first port's number could contain the digits of the second.
    let parts = script.split("3491").map(|it| it.replace("3492", &ports[1].number.to_string()));
    let script = parts.collect::<Vec<_>>().join(&ports[0].number.to_string());

    let output = run(reader.command("timeout").args(["50", "sh", "-c", &script]), "").text();
    let outputs: Vec<&str> = output.split(END_OF_STEP).collect();
    for (index, (Step { commands, shown }, printed)) in steps.iter().zip(&outputs).enumerate() {
        let case = format!("{}:\n{commands}\nprinted:\n{printed}", guide.display());
        assert!(index + 1 < outputs.len(), "{case}\nand failed or did not end");
        if let Some(shown) = shown {
            assert!(output_matches(shown, printed), "{case}\nbut the page shows:\n{shown}");
        }
    }
}

#[test]
fn every_guide_prints_what_it_shows() {
    let first_guide = in_repository(FIRST_GUIDE);
    let two_nodes = Page::read(&first_guide).blocks.remove(0);
    for guide in markdown_files(&in_repository("docs/guide")) {
        let page = Page::read(&guide);
        let is_code = |line: &&String| ["    ", "\t", "~~~"].iter().any(|it| line.starts_with(it));
        assert_eq!(page.prose.iter().find(is_code), None, "code outside a block: {guide:?}");

        let set_up = (guide != first_guide).then_some(&two_nodes);
        let steps: Vec<Step> = set_up.into_iter().chain(&page.blocks).flat_map(steps_of).collect();
        follow(&guide, &steps);
    }
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for file in markdown_files(&in_repository("")) {
        for link in Page::read(&file).relative_links() {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let has_anchor = || Page::read(&target).anchors().iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", file.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

/// The first block of a page.
fn sample(page: &str) -> String {
    Page::read(&in_repository(page)).blocks.remove(0).text
}

#[test]
fn the_sample_config_is_read_without_a_complaint() {
    let node = Node::new("alice");
    node.write("etc/config/shared-state", sample("docs/reference/configuration.md"));
    assert_eq!(node.run(&["async", "set", "battery", "k", "1"]).stderr, "");
    assert_eq!(node.run(&["get", "battery", "k"]).json()["bleachTTL"], 11);
    assert_eq!(node.status()["ram_limit"], 4 << 20);
}

#[test]
fn the_sample_snapshot_opens() {
    let (node, snapshot) = (Node::new("alice"), sample("docs/internals/storage.md"));
    node.write("etc/shared-state/persistent-data/t.json", &snapshot);
    assert_eq!(node.run(&["multiwriter", "get", "t"]).ok(), snapshot.trim_end());
}
