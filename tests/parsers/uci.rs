//! The config file.

use shared_state::internals::config::uci::Section;
use shared_state::internals::config::{Config, uci};

const KEY: &str = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

fn without_lines(mut sections: Vec<Section>) -> Vec<Section> {
    for section in &mut sections {
        section.line = 0;
        section.settings.iter_mut().for_each(|setting| setting.line = 0);
    }
    sections
}

/// Returns whether the config is good.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if let Ok(sections) = uci::parse(&text) {
        let printed = uci::parse(&uci::render(&sections)).unwrap();
        assert_eq!(without_lines(printed), without_lines(sections));
    }
    let Err(error) = Config::parse(&text) else { return true };
    let line = error.message.strip_prefix("line ").and_then(|rest| rest.split_once(':'));
    let line: usize = line.unwrap().0.parse().unwrap();
    assert!((1..=text.split('\n').count()).contains(&line), "{error}");
    assert!(!error.message.contains(&KEY[..32]), "{error}");
    false
}

pub fn samples() -> Vec<Vec<u8>> {
    let options = format!(
        "package shared-state\n\nconfig shared-state 'options' # comment\n\toption port 3491\n\
         \tlist peer '[fe80::1%br-lan]:3490'\n\tlist peer \"192.0.2.1 2001:db8::1\"\n\
         \toption key '{KEY}'\n\toption accept_keyless on\n\toption max_state_kib '4096'\n"
    );
    let types = "config dataType\r\n option name 'it'\\''s'; option scope \"a\\\"b\\\n\"\r\n\
                 config dataType t\n option name t\n option ttl 60\n option update_interval 30\n";
    vec![options.into(), types.into()]
}
