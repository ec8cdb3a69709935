//! A policy's certificates, in the form in which they are published and reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::api::status::Root;
use crate::certs::CertificateSet;
use crate::contract::digest;
use crate::policy::{NAMES_IN_STATUS, names};

/// A ConfigMap's contents. Namespaces that hold the same share one copy.
pub type Contents = Arc<BTreeMap<String, String>>;

#[derive(Debug)]
pub struct Bundle {
    pub data: Contents,
    pub digest: String,
    pub certificates: usize,
    /// Those that expire first.
    pub roots: Vec<Root>,
}

impl Bundle {
    pub fn new(bundle: &CertificateSet) -> Self {
        let pem = bundle.to_pem();
        let mut by_expiry: Vec<_> = bundle.iter().collect();
        by_expiry.sort_by_cached_key(|certificate| certificate.not_after());
        let roots = by_expiry.into_iter().take(NAMES_IN_STATUS).map(|certificate| Root {
            subject: crate::text::shortened(certificate.subject(), 256),
            // 9999-12-31, which means "never", is a day past what a Timestamp holds.
            not_after: crate::api::status::whole_seconds(
                Timestamp::from_second(certificate.not_after()).unwrap_or(Timestamp::MAX),
            ),
            fingerprint: certificate.fingerprint(),
        });
        Self {
            digest: digest(pem.as_bytes()),
            data: Arc::new([(names::BUNDLE_KEY.into(), pem)].into()),
            certificates: bundle.len(),
            roots: roots.collect(),
        }
    }
}
