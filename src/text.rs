//! Text for messages.

/// Cuts text to at most `limit` bytes, and shows that it was cut.
pub fn shortened(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(3)));
        text.push_str("...");
        text.shrink_to_fit();
    }
    text
}
