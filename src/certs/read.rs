//! Tells a file's format from its content, never from its name, and hands it to that format's reader.

use super::asn1::{BIT_STRING, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, context};
use super::findings::Findings;
use super::{Certificate, CertificateSet, ReadError, jks, pem, pkcs, sst, text};

/// Four times what a ConfigMap or a Secret can hold, and 18 times Debian's bundle.
pub const MAX_BYTES: usize = 4 << 20;
pub const MAX_CERTIFICATES: usize = 5000;
/// How many times a file may have been put through base64.
pub const MAX_NESTING: usize = 4;

#[derive(Debug, Default)]
pub struct Reading {
    pub bundle: CertificateSet,
    /// What was left out. Like an error's message, each reads well after the file's name.
    pub warnings: Vec<String>,
}

/// Reads a CA file in any format. It is an error if no certificate in it can be trusted.
pub fn read(bytes: &[u8]) -> Result<Reading, ReadError> {
    let Findings { bundle, left_out } = scan(bytes)?;
    if bundle.is_empty() {
        return Err(left_out.into_keys().next().unwrap_or(ReadError::EmptyContainer));
    }
    let warning = |(cause, count)| match count {
        1 => format!("{cause}; it was left out"),
        _ => format!("{cause}; {count} of that kind were left out"),
    };
    Ok(Reading { bundle, warnings: left_out.into_iter().map(warning).collect() })
}

/// Reads a file that a program uses as its store, where being empty or distrusting something is no fault.
/// Returns what could be read, and the worst damage.
pub fn read_store(bytes: &[u8]) -> (CertificateSet, Option<ReadError>) {
    use ReadError::{CommentedOut, Distrusted, Empty, OtherPurpose, PrivateKey, RevocationList};
    let is_damage =
        |cause: &_| !matches!(cause, CommentedOut | Distrusted | Empty | OtherPurpose | PrivateKey | RevocationList);
    match scan(bytes) {
        Ok(findings) => (findings.bundle, findings.left_out.into_keys().find(is_damage)),
        Err(error) => (CertificateSet::default(), Some(error)),
    }
}

fn scan(bytes: &[u8]) -> Result<Findings, ReadError> {
    if bytes.len() > MAX_BYTES {
        return Err(ReadError::TooLarge);
    }
    let mut findings = Findings::default();
    if let Err(guess) = scan_any(bytes, 0, &mut findings) {
        findings.leave_out(guess);
    }
    if findings.bundle.len() > MAX_CERTIFICATES { Err(ReadError::TooMany) } else { Ok(findings) }
}

/// An error means that the format is not one of ours, and says what it seems to be.
fn scan_any(bytes: &[u8], depth: usize, findings: &mut Findings) -> Result<(), ReadError> {
    if depth > MAX_NESTING {
        findings.leave_out(ReadError::TooDeep);
    } else if jks::is_keystore(bytes) {
        jks::read(bytes, findings);
    } else if let Some(entries) = bytes.strip_prefix(sst::MAGIC) {
        sst::read(entries, findings).ok_or(ReadError::Damaged)?;
    } else if starts_as_der(bytes) {
        scan_der(bytes, depth, findings);
    } else if [&b"PK\x03\x04"[..], b"\x1f\x8b", b"\xfd7zXZ", b"7z\xbc\xaf"].iter().any(|magic| bytes.starts_with(magic))
    {
        return Err(ReadError::Archive);
    } else {
        scan_text(&text::normalise(bytes), depth, findings)?;
    }
    Ok(())
}

/// Text may start with `0`, which is also the tag of a SEQUENCE, but not with these after it.
fn starts_as_der(bytes: &[u8]) -> bool {
    matches!(bytes, [SEQUENCE, 0x80..=0x84, ..] | [SEQUENCE, _, INTEGER | OID, ..])
}

/// Reads ASN.1 values that follow one another, as `cat *.cer` leaves them.
fn scan_der(bytes: &[u8], depth: usize, findings: &mut Findings) {
    let mut values = Reader(bytes);
    while let Some(value) = values.expect(SEQUENCE) {
        let fields = value.children();
        if let Some(certificate) = Certificate::parse(value.raw) {
            let mut ahead = values;
            match ahead.expect(SEQUENCE).filter(|next| is_trust_settings(next.children())) {
                Some(settings) => {
                    findings.certificate_with_settings(certificate, settings.children());
                    values = ahead;
                }
                // What follows could have been a mark of distrust.
                None if is_cut_short_settings(values) => findings.leave_out(ReadError::Damaged),
                None => findings.bundle.trust(certificate),
            }
        } else if pkcs::read_pkcs7(fields, findings).or_else(|| pkcs::read_pkcs12(fields, findings)).is_none() {
            findings.leave_out(identify_der(fields));
        }
        values = Reader(values.0.trim_ascii_start());
    }
    let rest = values.0;
    if rest.iter().any(|byte| !matches!(byte, 0 | 0x1a | b' ' | b'\t'..=b'\r'))
        && (starts_as_der(rest) || scan_any(rest, depth + 1, findings).is_err())
    {
        findings.leave_out(ReadError::Damaged);
    }
}

/// Trust settings hold lists of OIDs and strings, which no file that could follow a certificate starts with.
fn is_trust_settings(mut fields: Reader) -> bool {
    match fields.enter(SEQUENCE) {
        Some(list) => matches!(list.0.first(), None | Some(&OID)),
        None => !matches!(fields.0.first(), Some(&(INTEGER | OID))),
    }
}

fn is_cut_short_settings(mut rest: Reader) -> bool {
    matches!(rest.0, [SEQUENCE] | [SEQUENCE, ..0x82, ..]) && rest.element().is_none()
}

fn identify_der(mut fields: Reader) -> ReadError {
    let tags = |mut reader: Reader| std::iter::from_fn(|| Some(reader.element()?.tag)).take(6).collect::<Vec<_>>();
    let outer = tags(fields);
    let inner = fields.enter(SEQUENCE).map(tags).unwrap_or_default();
    match (&outer[..], &inner[..]) {
        ([INTEGER, INTEGER] | [SEQUENCE, BIT_STRING], _) => ReadError::PublicKey,
        (
            [INTEGER, INTEGER | OCTET_STRING, ..] | [INTEGER, SEQUENCE, OCTET_STRING, ..] | [SEQUENCE, OCTET_STRING],
            _,
        ) => ReadError::PrivateKey,
        (_, [INTEGER, SEQUENCE, SEQUENCE, attributes]) if *attributes == context(0) => ReadError::SigningRequest,
        (_, [INTEGER, SEQUENCE, SEQUENCE, 0x17 | 0x18, ..] | [SEQUENCE, SEQUENCE, 0x17 | 0x18, ..]) => {
            ReadError::RevocationList
        }
        _ => ReadError::Damaged,
    }
}

fn scan_text(text: &str, depth: usize, findings: &mut Findings) -> Result<(), ReadError> {
    let mut blocks = pem::blocks(text).peekable();
    if blocks.peek().is_some() {
        blocks.for_each(|block| scan_block(&block, depth, findings));
        return Ok(());
    }
    let guess = identify_text(text);
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii_graphic() || "+/=\"'".contains(c);
    if guess != ReadError::Text || !text.chars().all(is_base64) {
        return Err(guess);
    }
    // Padding ends a piece, where several were encoded apart and then joined.
    let pieces = text.split('=').filter(|piece| piece.contains(|c: char| c.is_ascii_alphanumeric()));
    let decoded: Vec<_> = pieces.map(pem::decode).collect::<Option<_>>().ok_or(guess)?;
    scan_any(&decoded.concat(), depth + 1, findings).map_err(|_| guess)
}

fn scan_block(block: &pem::Block, depth: usize, findings: &mut Findings) {
    let label: String = block.label.chars().filter(char::is_ascii_alphanumeric).collect();
    let cause = match label.as_str() {
        "CERTIFICATE" | "X509CERTIFICATE" | "TRUSTEDCERTIFICATE" | "PKCS7" | "PKCS7SIGNEDDATA" | "CMS" | "PKCS12" => {
            match block.body.map(pem::decode) {
                _ if block.is_commented_out() => ReadError::CommentedOut,
                None => ReadError::CutShort,
                Some(Some(der)) if starts_as_der(&der) => {
                    return scan_marked_der(block.preamble, &der, depth, findings);
                }
                Some(_) => ReadError::Damaged,
            }
        }
        // `openssl ecparam -genkey` writes the curve before the key.
        "ECPARAMETERS" => return,
        "X509CRL" => ReadError::RevocationList,
        label if label.contains("PRIVATEKEY") => ReadError::PrivateKey,
        label if label.contains("PUBLICKEY") => ReadError::PublicKey,
        label if label.contains("REQUEST") => ReadError::SigningRequest,
        _ => ReadError::OtherBlock,
    };
    findings.leave_out(cause);
}

/// p11-kit, which Red Hat and SUSE keep their stores in, marks distrust in the lines above a block.
fn scan_marked_der(preamble: &str, der: &[u8], depth: usize, findings: &mut Findings) {
    let attributes = preamble.rsplit_once("[p11-kit-object-v1]").map_or("", |(_, attributes)| attributes);
    let says = |line: &str| attributes.lines().any(|attribute| attribute.trim() == line);
    match says("x-distrusted: true").then(|| Certificate::parse(der)) {
        Some(Some(certificate)) => findings.distrust(certificate),
        Some(None) => findings.leave_out(ReadError::Damaged),
        None if says("trusted: false") => findings.leave_out(ReadError::OtherPurpose),
        None => scan_der(der, depth, findings),
    }
}

fn identify_text(text: &str) -> ReadError {
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | char::REPLACEMENT_CHARACTER));
    let is_one_word = !text.contains(char::is_whitespace);
    if text.is_empty() {
        ReadError::Empty
    } else if text.starts_with('<') {
        ReadError::Markup
    } else if text.starts_with("%PDF") {
        ReadError::Pdf
    } else if text.starts_with("version https://git-lfs") {
        ReadError::LfsPointer
    } else if text.starts_with("ssh-") || text.starts_with("ecdsa-sha2-") {
        ReadError::PublicKey
    } else if text.contains(|c: char| c.is_ascii_control() && !c.is_ascii_whitespace()) {
        ReadError::Binary
    } else if text.contains("-END CERTIFICATE") {
        ReadError::Damaged
    } else if is_one_word && text.contains('.') && text.contains(['/', '\\']) {
        ReadError::Reference
    } else {
        ReadError::Text
    }
}
