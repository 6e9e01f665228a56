//! What a node may be called.

/// Names become parts of the paths of Unix sockets.
pub const MAX_NAME: usize = 48;

/// The nearest thing to `text` that can name a node.
pub fn node_name(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' };
    let name: String = text.trim_start_matches(['.', '-']).chars().map(safe).collect();
    if name.is_empty() { "_".into() } else { name.chars().take(MAX_NAME).collect() }
}
