//! Text as it arrives, and text as it may be shown.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor, break a log line or reorder the text around it.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let invisible = matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}');
        if character.is_control() || invisible {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Brings text in any usual encoding to one where ASCII is itself, and undoes the escapes of JSON, URLs and HTML.
///
/// All that matters in a CA file is ASCII, so dropping NUL bytes reads UTF-16 and UTF-32 in either byte order, and
/// also the mixture that PowerShell's `>>` makes of an ASCII file.
pub fn normalise(bytes: &[u8]) -> Cow<'_, str> {
    let text = if bytes.contains(&0) {
        let narrow: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != 0).collect();
        String::from_utf8_lossy(&narrow).into_owned().into()
    } else {
        str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
    };
    if ESCAPE_STARTS.iter().any(|start| text.contains(*start)) { unescape(&text).into() } else { text }
}

const ESCAPE_STARTS: [char; 4] = ['\\', '%', '&', '<'];

fn unescape(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some(start) = text.find(ESCAPE_STARTS) {
        plain.push_str(&text[..start]);
        text = &text[start..];
        let (character, length) = escape(text).unwrap_or((char::from(text.as_bytes()[0]), 1));
        plain.push(character);
        text = &text[length..];
    }
    plain + text
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    const NAMED: [(&str, char); 9] = [
        ("\\n", '\n'),
        ("\\r", '\r'),
        ("\\t", '\t'),
        ("\\/", '/'),
        ("<br>", '\n'),
        ("<br/>", '\n'),
        ("<br />", '\n'),
        ("&nbsp;", ' '),
        ("&quot;", '"'),
    ];
    let number = |digits: &str, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    if let Some((name, character)) = NAMED.iter().find(|(name, _)| text.starts_with(name)) {
        Some((*character, name.len()))
    } else if text.starts_with("\\u") {
        Some((number(text.get(2..6)?, 16)?, 6))
    } else if text.starts_with('%') {
        Some((number(text.get(1..3)?, 16)?, 3))
    } else {
        let reference = text.strip_prefix("&#")?;
        let digits = &reference[..reference.bytes().take(8).position(|byte| byte == b';')?];
        let character = digits.strip_prefix('x').map_or_else(|| number(digits, 10), |hex| number(hex, 16))?;
        Some((character, digits.len() + 3))
    }
}
