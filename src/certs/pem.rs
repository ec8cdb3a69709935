//! PEM: a scanner that forgives pasting, and a strict writer.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);
const LINE_LENGTH: usize = 64;
const MAX_LABEL: usize = 64;

pub struct Block<'a> {
    /// The text between the block before and this one.
    pub preamble: &'a str,
    pub label: &'a str,
    /// `None` if the END line is missing.
    pub body: Option<&'a str>,
}

impl Block<'_> {
    /// Whoever put `#` before the BEGIN line meant the certificate not to be trusted.
    pub fn is_commented_out(&self) -> bool {
        let line = self.preamble.rsplit(['\n', '\r']).next().unwrap_or_default();
        let commented = |line: &str| line.trim_start_matches(|c: char| !c.is_ascii_graphic()).starts_with(['#', ';']);
        // A comment whose line break was lost in pasting is followed by words, or by a body on the same line.
        commented(line) && (!line.contains(char::is_alphanumeric) || self.body.is_some_and(|body| body.contains('\n')))
    }
}

/// Finds blocks by their markers alone, so it does not matter where lines break or what stands around them.
pub fn blocks(mut text: &str) -> impl Iterator<Item = Block<'_>> {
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
    before: &'a str,
    keyword: &'static str,
    label: &'a str,
    after: &'a str,
}

fn marker<'a>(text: &'a str, keywords: &[&'static str]) -> Option<Marker<'a>> {
    text.match_indices(is_dash).find_map(|(start, dash)| {
        let rest = text[start + dash.len()..].trim_start();
        let (keyword, named) = keywords.iter().find_map(|keyword| Some((*keyword, rest.strip_prefix(keyword)?)))?;
        let length = named.char_indices().take(MAX_LABEL).find(|(_, character)| is_dash(*character))?.0;
        Some(Marker { before: &text[..start], keyword, label: &named[..length], after: &named[length..] })
    })
}

/// Word processors turn runs of hyphens into dashes. The last three are what remains of those in other encodings.
fn is_dash(character: char) -> bool {
    matches!(character, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{13}' | '\u{14}' | char::REPLACEMENT_CHARACTER)
}

/// Decodes base64, ignoring what wrapping, indenting and quoting put between its characters.
pub fn decode(body: &str) -> Option<Vec<u8>> {
    let mut digits = Vec::with_capacity(body.len());
    digits.extend(body.bytes().filter(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')));
    BASE64.decode(digits).ok()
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
