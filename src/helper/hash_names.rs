//! The links named `HASH.N` by which OpenSSL finds a root in a folder. It counts N up from 0 and stops at a gap.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::image::Image;
use super::tree::{Content, Tree};
use crate::certs::{self, Certificate, CertificateSet};
use crate::contract::digest;

/// The folders of the store that some Linux distribution gives to OpenSSL.
/// Any other folder with such names is the app's own.
pub const FOLDERS: [&str; 4] = ["", "pem", "pem/directory-hash", "openssl"];

/// The certificates behind each of the image's hash names, or `None` for a broken link. Reusing these names saves
/// writing a new file for each root.
pub struct HashNames(BTreeMap<PathBuf, Option<CertificateSet>>);

impl HashNames {
    pub fn survey(image: &Image, tree: &Tree) -> Self {
        let carried = FOLDERS.iter().flat_map(|folder| tree.carried_into(Path::new(folder)));
        let read = |origin| image.read(origin).ok().map(|content| certs::read_store(&content).0);
        Self(carried.filter(|(path, _)| is_hash_name(path)).map(|(path, origin)| (path.into(), read(origin))).collect())
    }

    /// The roots that OpenSSL found in the image by their hash, and the certificates that it rejected.
    pub fn roots(&self) -> CertificateSet {
        let mut roots = CertificateSet::default();
        self.0.values().flatten().for_each(|bundle| roots.merge(bundle.clone()));
        roots
    }

    pub fn has_any_in(&self, folder: &str) -> bool {
        self.0.keys().any(|path| path.parent() == Some(Path::new(folder)))
    }

    /// Removes the image's broken links, because OpenSSL would stop counting at them. With `all`, removes every name.
    pub fn prune(&mut self, tree: &mut Tree, all: bool) {
        self.0.extract_if(.., |_, bundle| all || bundle.is_none()).for_each(|(path, _)| tree.remove(&path));
    }

    /// Gives each root a name at the top of the store and in each of `folders`.
    pub fn complete(&self, tree: &mut Tree, roots: &CertificateSet, folders: &[&str]) {
        for root in roots.iter() {
            let hash = root.subject_hash();
            let top = self.name(tree, "", hash, root);
            if tree.get(&top).is_none() {
                // `openssl rehash` keeps a link only if it finds the root in a file with such an ending.
                let file = format!("rootgraft-{}.pem", digest(root.der()));
                tree.put(&file, Content::Bytes(root.to_pem().into()));
                tree.link(&top, file);
            }
            for folder in folders {
                let name = self.name(tree, folder, hash, root);
                if tree.get(&name).is_none() {
                    tree.shortcut(name, &top);
                }
            }
        }
    }

    /// The name that the image has for this root in a folder, or else the first free one.
    fn name(&self, tree: &Tree, folder: &str, hash: u32, root: &Certificate) -> PathBuf {
        let holds_root = |path: &PathBuf| matches!(self.0.get(path), Some(Some(bundle)) if bundle.contains(root));
        let mut names = (0..=u32::MAX).map(|number| Path::new(folder).join(format!("{hash:08x}.{number}")));
        names.find(|path| tree.get(path).is_none() || holds_root(path)).unwrap_or_default()
    }
}

fn is_hash_name(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, number)| {
        hash.len() == 8 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()) && number.parse::<u32>().is_ok()
    })
}
