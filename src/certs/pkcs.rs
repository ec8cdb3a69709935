//! The ASN.1 containers: PKCS#7 (`.p7b`), and PKCS#12 without a password, which is what Java 18 and later ship.

use std::borrow::Cow;

use super::ReadError;
use super::asn1::{CONSTRUCTED, INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, SET, context};
use super::harvest::Harvest;

const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
const SIGNED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
const NETSCAPE_SEQUENCE: &[u8] = b"\x60\x86\x48\x01\x86\xf8\x42\x02\x05";
const BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01";

/// Reads the fields of a PKCS#7 ContentInfo. `None` if they are anything else, or damaged.
pub fn read_pkcs7(mut fields: Reader, harvest: &mut Harvest) -> Option<()> {
    let kind = fields.expect(OID)?.content;
    let mut content = fields.enter(context(0))?.enter(SEQUENCE)?;
    let mut certificates = match kind {
        NETSCAPE_SEQUENCE => content,
        SIGNED_DATA => {
            for tag in [INTEGER, SET, SEQUENCE] {
                content.expect(tag)?;
            }
            content.enter(context(0)).unwrap_or(Reader(&[]))
        }
        _ => return None,
    };
    while !certificates.is_empty() {
        harvest.certificate(certificates.element()?.raw);
    }
    Some(())
}

/// Reads the fields of a PFX. `None` if they are anything else, or damaged.
pub fn read_pkcs12(mut fields: Reader, harvest: &mut Harvest) -> Option<()> {
    fields.expect(INTEGER)?;
    let safes = plain_data(fields.enter(SEQUENCE)?)?;
    let mut safes = Reader(&safes).enter(SEQUENCE)?;
    while !safes.is_empty() {
        let Some(bags) = plain_data(safes.enter(SEQUENCE)?) else {
            harvest.leave_out(ReadError::Encrypted);
            continue;
        };
        let mut bags = Reader(&bags).enter(SEQUENCE)?;
        while !bags.is_empty() {
            read_bag(bags.enter(SEQUENCE)?, harvest)?;
        }
    }
    Some(())
}

fn read_bag(mut bag: Reader, harvest: &mut Harvest) -> Option<()> {
    match bag.expect(OID)?.content.strip_prefix(BAG)? {
        // The kinds of bag: 3 is a certificate, 4 a revocation list, 6 more bags, and the others are keys or secrets.
        [3] => {
            let mut value = bag.enter(context(0))?.enter(SEQUENCE)?;
            value.expect(OID)?;
            harvest.certificate(&octets(value.enter(context(0))?)?);
        }
        [4] => harvest.leave_out(ReadError::RevocationList),
        [6] => harvest.leave_out(ReadError::TooDeep),
        _ => harvest.leave_out(ReadError::PrivateKey),
    }
    Some(())
}

/// The bytes in a ContentInfo that is not encrypted.
fn plain_data(mut fields: Reader<'_>) -> Option<Cow<'_, [u8]>> {
    fields.expect(OID).filter(|kind| kind.content == DATA)?;
    octets(fields.enter(context(0))?)
}

/// An OCTET STRING, which BER may send in pieces.
fn octets(mut parent: Reader<'_>) -> Option<Cow<'_, [u8]>> {
    let Some(mut pieces) = parent.enter(OCTET_STRING | CONSTRUCTED) else {
        return Some(parent.expect(OCTET_STRING)?.content.into());
    };
    let mut whole = Vec::new();
    while !pieces.is_empty() {
        whole.extend(pieces.expect(OCTET_STRING)?.content);
    }
    Some(whole.into())
}
