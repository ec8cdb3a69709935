//! From a policy's sources, as they were fetched, to its bundle. Only certificates get past this point.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::resolved::Bundle;
use crate::api::trust::Origin;
use crate::certs::{self, CertificateSet};
use crate::policy::compiled::Policy;
use crate::policy::reference::Reference;

/// Kubernetes' limit on a ConfigMap's data.
const MAX_BUNDLE: usize = 1 << 20;
/// A key with one of these endings is meant to hold certificates, so it may not be passed over when it holds none.
const CERTIFICATE_ENDINGS: [&str; 6] = [".crt", ".pem", ".cer", ".der", ".p7b", ".p7c"];

/// Not `Debug`: it may hold private keys.
pub enum Fetched {
    /// Contents by key.
    Files(BTreeMap<String, Vec<u8>>),
    /// It is known to be out of reach, and this says why.
    Missing(String),
    /// It may well exist, so even an optional source is not left out for this.
    Unknown(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    SourceMissing,
    SourceInvalid,
    SourceUnreadable,
    BundleTooLarge,
}

#[derive(Debug)]
pub struct SourceFailure {
    pub reason: Reason,
    pub message: String,
    pub inline: bool,
}

/// Takes a policy's sources one at a time, so that no more than one is in memory.
struct Gathering {
    bundle: CertificateSet,
    warnings: Vec<String>,
    failures: Vec<SourceFailure>,
    now: Timestamp,
    /// Whether messages about the current source leave out its keys' names and its certificates' subjects.
    discreet: bool,
}

/// Who will read the messages.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// Those who may read the policy.
    Status,
    /// Whoever can reach the webhook, since it cannot tell the API server from another caller.
    Caller,
}

pub struct Gathered {
    /// The failures are never empty.
    pub bundle: Result<Bundle, Vec<SourceFailure>>,
    pub warnings: Vec<String>,
}

impl Policy {
    pub async fn gather<F: Future<Output = Fetched>>(
        &self,
        own_namespace: &str,
        now: Timestamp,
        audience: Audience,
        fetch: impl Fn(Reference) -> F,
    ) -> Gathered {
        let mut gathering = Gathering {
            bundle: CertificateSet::default(),
            warnings: Vec::new(),
            failures: Vec::new(),
            now,
            discreet: false,
        };
        for (index, origin) in self.origins() {
            gathering.discreet = audience == Audience::Caller && matches!(origin, Origin::Secret(_));
            if let Some(reference) = self.reference(origin, own_namespace) {
                gathering.add(&reference.to_string(), origin, fetch(reference).await);
            } else if let Origin::Inline(text) = origin {
                let read = gathering.read(&format!("spec.sources[{index}].inline"), text.as_bytes());
                gathering.failures.extend(read.err().map(|message| SourceFailure {
                    reason: Reason::SourceInvalid,
                    message,
                    inline: true,
                }));
            }
        }
        gathering.finish()
    }
}

impl Gathering {
    fn add(&mut self, name: &str, origin: Origin, fetched: Fetched) {
        let failures = match (fetched, origin) {
            (Fetched::Missing(why), _) => vec![(Reason::SourceMissing, format!("{name} {why}"))],
            (Fetched::Unknown(why), _) => vec![(Reason::SourceUnreadable, format!("{name} could not be read: {why}"))],
            (Fetched::Files(files), Origin::ConfigMap(source) | Origin::Secret(source)) if !source.keys.is_empty() => {
                source.keys.iter().filter_map(|key| self.read_key(name, key, files.get(key)).err()).collect()
            }
            (Fetched::Files(files), _) => self.read_all(name, &files),
        };
        for (reason, message) in failures {
            if origin.is_optional() && reason != Reason::SourceUnreadable {
                self.warnings.push(format!("{message}; it is optional and was left out"));
            } else {
                self.failures.push(SourceFailure { reason, message, inline: false });
            }
        }
    }

    fn read_key(&mut self, name: &str, key: &str, content: Option<&Vec<u8>>) -> Result<(), (Reason, String)> {
        let content = content.ok_or_else(|| (Reason::SourceMissing, format!("{name} has no key {key}")))?;
        self.read(&format!("{name}, key {key},"), content).map_err(|message| (Reason::SourceInvalid, message))
    }

    /// Keys for other things are passed over, as long as one holds a certificate.
    fn read_all(&mut self, name: &str, files: &BTreeMap<String, Vec<u8>>) -> Vec<(Reason, String)> {
        let (mut damaged, mut unrelated) = (Vec::new(), Vec::new());
        for (key, content) in files {
            let shown = if self.discreet { "(not shown)" } else { key };
            let Err(failure) = self.read_key(name, shown, Some(content)) else { continue };
            let meant = CERTIFICATE_ENDINGS.iter().any(|ending| key.ends_with(ending))
                && !content.is_empty()
                && !certs::read(content).is_err_and(certs::ReadError::is_key_only);
            if meant { &mut damaged } else { &mut unrelated }.push(failure);
        }
        if files.is_empty() {
            damaged.push((Reason::SourceInvalid, format!("{name} has no keys")));
        } else if damaged.len() + unrelated.len() == files.len() {
            damaged.append(&mut unrelated);
        }
        self.warnings.extend(unrelated.into_iter().map(|(_, message)| format!("{message}; it was left out")));
        damaged
    }

    fn read(&mut self, name: &str, content: &[u8]) -> Result<(), String> {
        let reading = certs::read(content).map_err(|error| format!("{name} {error}"))?;
        self.warnings.extend(warnings_about(name, &reading, self.now, self.discreet));
        self.bundle.merge(reading.bundle);
        Ok(())
    }

    fn finish(mut self) -> Gathered {
        let published = Bundle::new(&self.bundle);
        let size: usize = published.data.values().map(String::len).sum();
        if size > MAX_BUNDLE {
            let message = format!(
                "the bundle of {} certificates takes {size} bytes, and a ConfigMap holds {MAX_BUNDLE}; split the policy",
                published.certificates
            );
            self.failures.push(SourceFailure { reason: Reason::BundleTooLarge, message, inline: false });
        }
        let bundle = if self.failures.is_empty() { Ok(published) } else { Err(self.failures) };
        Gathered { bundle, warnings: self.warnings }
    }
}

/// All that is doubtful in the file called `name`.
pub fn warnings_about(name: &str, reading: &certs::Reading, now: Timestamp, discreet: bool) -> Vec<String> {
    let mut warnings: Vec<_> = reading.warnings.iter().map(|warning| format!("{name} {warning}")).collect();
    for certificate in reading.bundle.iter() {
        for warning in certificate.warnings(now.as_second()) {
            let subject = if discreet { "(not shown)".into() } else { certificate.subject() };
            warnings.push(format!("{name} has certificate {subject}: {warning}"));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::compiled::samples::policy;

    fn new_ca() -> (String, String) {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut parameters = rcgen::CertificateParams::default();
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (parameters.self_signed(&key).unwrap().pem(), key.serialize_pem())
    }

    fn gather(sources: &Value, fetch: impl Fn() -> Fetched) -> Gathered {
        let policy = policy("p", json!({"sources": sources}));
        policy.gather("own", Timestamp::now(), Audience::Status, |_| async { fetch() }).now_or_never().unwrap()
    }

    fn files(files: &[(&str, &str)]) -> Fetched {
        Fetched::Files(files.iter().map(|&(key, text)| (key.into(), text.into())).collect())
    }

    #[test]
    fn keys_and_unrelated_files_are_left_out_with_a_warning() {
        let (certificate, key) = new_ca();
        let secret = || files(&[("ca.crt", ""), ("tls.crt", &certificate), ("key.pem", &key), ("README", "hello")]);
        let gathered = gather(&json!([{"secret": {"name": "s"}}]), secret);
        assert_eq!(gathered.bundle.unwrap().data["bundle.pem"], certificate);
        assert!(gathered.warnings.iter().any(|warning| warning.starts_with("Secret own/s, key key.pem,")));
    }

    #[test]
    fn a_damaged_certificate_file_fails_the_source_even_beside_a_good_one() {
        let (certificate, _) = new_ca();
        let gathered =
            gather(&json!([{"configMap": {"name": "c"}}]), || files(&[("a.pem", &certificate), ("b.pem", "oops")]));
        let failures = gathered.bundle.unwrap_err();
        assert!(failures[0].message.starts_with("ConfigMap own/c, key b.pem,"), "{failures:?}");
    }

    #[test]
    fn an_optional_source_is_left_out_when_missing_but_not_when_the_api_server_is_away() {
        let sources = json!([{"configMap": {"name": "c", "optional": true}}]);
        assert_eq!(gather(&sources, || Fetched::Missing("does not exist".into())).bundle.unwrap().certificates, 0);
        assert_eq!(
            gather(&sources, || Fetched::Unknown("timeout".into())).bundle.unwrap_err()[0].reason,
            Reason::SourceUnreadable
        );
    }

    #[test]
    fn the_order_of_sources_does_not_change_the_digest() {
        let [a, b] = [new_ca().0, new_ca().0].map(|pem| json!({"inline": pem}));
        let digest = |sources| gather(&sources, || files(&[])).bundle.unwrap().digest;
        assert_eq!(digest(json!([a, b])), digest(json!([b, a, b])));
        assert_ne!(digest(json!([a, b])), digest(json!([a])));
    }

    #[test]
    fn a_bundle_that_would_not_fit_a_config_map_says_so() {
        let sources: Value =
            (0..3).map(|_| json!({"inline": (0..700).map(|_| new_ca().0).collect::<String>()})).collect();
        assert_eq!(gather(&sources, || files(&[])).bundle.unwrap_err()[0].reason, Reason::BundleTooLarge);
    }
}
