//! Changing the scenario's part of a node's `/etc/config/shared-state`, which packages add to.

/// A file's sections, each with its text.
fn sections(config: &str) -> Vec<String> {
    let mut sections: Vec<String> = Vec::new();
    for line in config.lines() {
        if line.split_whitespace().next() == Some("config") {
            sections.push(String::new());
        }
        if let Some(section) = sections.last_mut() {
            *section += &format!("{line}\n");
        }
    }
    sections
}

/// The name of the type that a section describes. `uci` may have written it anew, with other quotes.
fn type_name(section: &str) -> Option<String> {
    section.lines().filter_map(shlex::split).find_map(|words| match &words[..] {
        [option, key, name] if option == "option" && key == "name" => Some(name.clone()),
        _ => None,
    })
}

/// The scenario's `new` config, and the types in the `current` file that neither it nor the
/// scenario's `old` one describes.
pub fn replace(current: &str, old: &str, new: &str) -> String {
    let own = [sections(old), sections(new)].concat();
    let own: Vec<String> = own.iter().filter_map(|section| type_name(section)).collect();
    let is_added = |section: &String| type_name(section).is_some_and(|name| !own.contains(&name));
    let added: String = sections(current).into_iter().filter(is_added).collect();
    format!("{new}{added}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_types_that_packages_added_are_kept() {
        let options = |value| format!("config shared-state 'options'\noption hostname {value}\n");
        let old = options("old") + "config dataType\noption name leases\n";
        let added = "config dataType 'battery'\n\toption name 'battery'\n\toption ttl '60'\n";
        let current = options("'old'") + "config dataType\n\toption name 'leases'\n" + added;
        assert_eq!(replace(&current, &old, &options("new")), options("new") + added);
        let own = options("new") + "config dataType\noption name \"battery\"\n";
        assert_eq!(replace(&current, &old, &own), own);
    }
}
