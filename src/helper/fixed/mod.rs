//! The store for fixed mounts. The whole volume is mounted over the store of every family of images, so it has all
//! their names. It is read from the image (`carry`), decided as a tree of files (`layout`), and only then written.

mod carry;
mod hash_names;
mod layout;
mod tree;
mod write;

use super::{Error, Findings};

pub fn write(findings: &Findings) -> Result<(), Error> {
    write::store(findings.image, &layout::store(findings, carry::covered_folders(findings.image)))
}
