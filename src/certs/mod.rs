//! Certificates, sets of them, and the file formats that they come in. Nothing here does I/O or reads the clock.
//!
//! Reading forgives whatever exporting and pasting do to a file. Writing is strict and repeatable, because OpenSSL,
//! GnuTLS and Java each reject a whole store if they cannot parse one entry in it.

mod asn1;
mod certificate;
mod denylist;
#[cfg(feature = "server")]
mod encryption;
mod error;
pub mod extend;
mod harvest;
pub mod jks;
mod name;
mod pem;
mod pkcs;
mod read;
mod set;
mod sst;
mod text;

pub use certificate::Certificate;
#[cfg(feature = "server")]
pub use certificate::date;
pub use denylist::Denylist;
#[cfg(feature = "server")]
pub use denylist::Fingerprint;
#[cfg(feature = "server")]
pub use encryption::{Keyring, write_pkcs12};
pub use error::ReadError;
#[cfg(feature = "server")]
pub use pem::to_pem;
#[cfg(any(feature = "server", test, fuzzing))]
pub use read::read;
pub use read::{MAX_BYTES, read_store};
#[cfg(feature = "server")]
pub use read::{Reading, read_with};
pub use set::CertificateSet;
pub use text::printable;

/// Mozilla's, as they were when this program was built.
pub fn public_roots() -> impl Iterator<Item = Certificate> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().filter_map(|der| Certificate::parse(der))
}
