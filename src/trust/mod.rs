//! Certificates, sets of them, and the file formats that they come in. Nothing here does I/O or reads the clock.
//!
//! Reading forgives whatever exporting and pasting do to a file. Writing is strict and repeatable, because OpenSSL,
//! GnuTLS and Java each drop a whole store over one entry that they cannot parse.

mod asn1;
mod bundle;
mod certificate;
mod error;
mod findings;
pub mod jks;
mod name;
mod pem;
mod pkcs;
mod read;
mod sst;
mod text;

pub use bundle::Bundle;
pub use certificate::{Certificate, date};
pub use error::ReadError;
pub use read::{MAX_BYTES, Reading, read, read_store};
pub use text::printable;
