//! The bytes of a target's files. They depend on nothing but the roots and the file's settings.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::claims::{Claim, Recipe, Roots};
use crate::api::targets::{Format, TargetFile};
use crate::bundle::resolved::trusted_by;
use crate::certs::{self, jks};

const MAX_REMEMBERED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct File {
    pub bytes: Arc<[u8]>,
    pub is_text: bool,
}

/// The digests of the bundles, whether the public roots are added, and the file.
type Settings = (Vec<String>, bool, TargetFile);

/// A thousand namespaces ask for the same.
#[derive(Default)]
pub struct Renderer(Mutex<(HashMap<Settings, File>, usize)>);

impl Renderer {
    /// The error says why the key stays as it is.
    pub fn file(&self, claim: &Claim, file: &TargetFile) -> Result<File, &'static str> {
        let Roots::Ready(recipe) = &claim.roots else {
            return Err("stays as it is, since the policy has no good bundle");
        };
        let digests = [&recipe.bundle].into_iter().chain(&recipe.denying).map(|bundle| bundle.digest.clone());
        let settings = (digests.collect(), claim.target.public_roots == Some(true), file.clone());
        let (files, bytes) = &mut *self.0.lock();
        if let Some(known) = files.get(&settings) {
            return Ok(known.clone());
        }
        let rendered = render(recipe, settings.1, file).ok_or("stays as it is, since it would hold no certificate")?;
        if *bytes > MAX_REMEMBERED_BYTES {
            (*files, *bytes) = Default::default();
        }
        *bytes += rendered.bytes.len();
        Ok(files.entry(settings).or_insert(rendered).clone())
    }
}

fn render(Recipe { bundle, denying }: &Recipe, has_public_roots: bool, file: &TargetFile) -> Option<File> {
    let mut roots = trusted_by([bundle.pem()], certs::public_roots().take_while(|_| has_public_roots).collect());
    for other in denying {
        roots.remove(&other.denylist());
    }
    let format = file.format.unwrap_or_default();
    // Java refuses a whole truststore for one entry that it cannot parse.
    roots.retain(|root| format == Format::Pem || root.java_objection().is_none());
    let bytes = match (format, file.password.as_deref()) {
        _ if roots.is_empty() => return None,
        (Format::Pem, _) => roots.to_pem().into(),
        (Format::Jks, password) => jks::write(roots.iter(), &[], password.unwrap_or(jks::DEFAULT_PASSWORD)),
        (Format::Pkcs12, password) => certs::write_pkcs12(roots.iter(), password.unwrap_or_default())?,
    };
    Some(File { bytes: bytes.into(), is_text: format == Format::Pem })
}
