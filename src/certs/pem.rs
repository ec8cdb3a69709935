//! PEM: a scanner that tolerates the damage done by copying and pasting, and a strict writer.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::text;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const LINE_LENGTH: usize = 64;
const MAX_LABEL: usize = 64;
const BEGIN: &[u8] = b"-----BEGIN ";
pub const P11_KIT_OBJECT: &[u8] = b"[p11-kit-object-v1]";

pub struct Block<'a> {
    /// The text between the block before and this one.
    pub preamble: &'a [u8],
    pub label: &'a [u8],
    /// `None` if the END line is missing.
    pub body: Option<&'a [u8]>,
}

impl Block<'_> {
    /// Whoever put `#` or `;` before the BEGIN line meant the certificate not to be trusted.
    pub fn is_commented_out(&self) -> bool {
        let line = self.preamble.rsplit(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default();
        if !matches!(line.iter().find(|byte| byte.is_ascii_graphic()), Some(b'#' | b';')) {
            return false;
        }
        // When pasting loses every line break, a comment above the block ends up in front of it. That is no distrust.
        let has_words = text::symbols(line).any(|symbol| text::is(symbol, char::is_alphanumeric));
        let lost_line_breaks = !self.body.is_some_and(|body| body.contains(&b'\n'));
        !(has_words && lost_line_breaks)
    }
}

/// Finds blocks by their markers alone, so it does not matter where lines break or what stands around them.
pub fn blocks(mut text: &[u8]) -> impl Iterator<Item = Block<'_>> {
    std::iter::from_fn(move || {
        let begin = marker(text, &["BEGIN"])?;
        let inside = begin.after;
        let end = marker(inside, &["BEGIN", "END"]).filter(|next| next.keyword == "END");
        text = end.as_ref().map_or(inside, |end| end.after);
        Some(Block { preamble: begin.before, label: begin.label, body: end.map(|end| end.before) })
    })
}

/// A `-KEYWORD LABEL-` and the text on either side.
struct Marker<'a> {
    before: &'a [u8],
    keyword: &'static str,
    label: &'a [u8],
    after: &'a [u8],
}

/// The first marker that has one of these keywords.
fn marker<'a>(text: &'a [u8], keywords: &[&'static str]) -> Option<Marker<'a>> {
    dashes(text).find_map(|dash| {
        let rest = text::trim_start(&text[dash.end..], text::is_space);
        let keyword = keywords.iter().find(|keyword| rest.starts_with(keyword.as_bytes()))?;
        let rest = &rest[keyword.len()..];
        let (label, after) = rest.split_at(dashes(rest).next()?.start);
        (text::symbols(label).count() < MAX_LABEL).then_some(Marker {
            before: &text[..dash.start],
            keyword,
            label,
            after,
        })
    })
}

/// Where the dashes are in the text.
fn dashes(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            // Nearly all of a file is printable ASCII, which needs no closer look.
            let start = end + text[end..].iter().position(|byte| matches!(byte, b'-' | ..b' ' | 0x80..))?;
            let symbol = text::symbols(&text[start..]).next()?;
            end = start + symbol.len();
            if is_dash(symbol) {
                return Some(start..end);
            }
        }
    })
}

/// Word processors turn runs of hyphens into typographic dashes, and each encoding has its own bytes for those.
fn is_dash(symbol: &[u8]) -> bool {
    match symbol {
        // 0x13 and 0x14 are the low bytes of the en dash and the em dash in UTF-16.
        [byte] if byte.is_ascii() => matches!(byte, b'-' | 0x13 | 0x14),
        _ => text::is_foreign(symbol) || text::is(symbol, |c| matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}')),
    }
}

/// Decodes base64, ignoring what wrapping, indenting and quoting put between its characters.
pub fn decode(body: &[u8]) -> Option<Vec<u8>> {
    // With `|` and `&`, which do not branch, the compiler checks a whole chunk at once.
    let is_digit = |byte: &u8| (byte | 0x20).is_ascii_lowercase() | byte.is_ascii_digit() | matches!(byte, b'+' | b'/');
    let mut digits = Vec::with_capacity(body.len());
    for chunk in body.chunks(16) {
        if chunk.iter().fold(true, |all, byte| all & is_digit(byte)) {
            digits.extend_from_slice(chunk);
        } else {
            digits.extend(chunk.iter().filter(|byte| is_digit(byte)));
        }
    }
    BASE64.decode::<Vec<u8>>(digits).ok()
}

/// The text without some of its blocks. It sees only well-formed markers, like the programs that read stores.
pub fn without(mut text: &[u8], is_unwanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let after = |text: &[u8], start: usize, part: &[u8]| {
        Some(start + text[start..].windows(part.len()).position(|found| found == part)? + part.len())
    };
    let mut kept = Vec::with_capacity(text.len());
    while let Some(label) = after(text, 0, BEGIN)
        && let Some(end) = after(text, label, b"-----END ").and_then(|label| after(text, label, b"-----"))
    {
        let (before, block) = text[..end].split_at(label - BEGIN.len());
        if is_unwanted(block) {
            // In p11-kit's format, the lines above a block are part of the same object.
            let object = before.windows(P11_KIT_OBJECT.len()).rposition(|found| found == P11_KIT_OBJECT);
            kept.extend(&before[..object.unwrap_or(before.len())]);
            text = text[end..].trim_ascii_start();
        } else {
            kept.extend(&text[..end]);
            text = &text[end..];
        }
    }
    kept.extend(text);
    kept
}

/// Writes one certificate. Bundle digests are taken over this text, so not a byte of it may change between releases.
pub fn to_pem(der: &[u8]) -> String {
    let mut pem = String::from("-----BEGIN CERTIFICATE-----\n");
    for line in der.chunks(LINE_LENGTH / 4 * 3) {
        BASE64.encode_string(line, &mut pem);
        pem.push('\n');
    }
    pem + "-----END CERTIFICATE-----\n"
}
