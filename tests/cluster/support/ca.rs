//! A CA that a test issues server certificates from.

use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

pub struct Ca {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { pem: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    /// The first certificate in `pem`, with its key.
    pub fn load(pem: &str, key: &str) -> Self {
        Self { pem: pem.to_owned(), issuer: Issuer::from_ca_cert_pem(pem, KeyPair::from_pem(key).unwrap()).unwrap() }
    }

    /// A certificate and its key, as PEM.
    pub fn issue(&self, dns_name: &str, time_left: Duration) -> (String, String) {
        let (mut params, key) = (CertificateParams::new([dns_name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = time::OffsetDateTime::now_utc() + time_left;
        (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }
}
