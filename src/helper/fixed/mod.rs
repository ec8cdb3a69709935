//! The store for fixed mounts. The whole volume is mounted over the store of every family of images, so it has all
//! their names. It is read from the image (`carry`), decided as a tree of files (`layout`), and only then written.

mod carry;
mod hash_names;
mod layout;
mod tree;
mod write;

use super::{Error, Survey};

pub fn write(survey: &Survey) -> Result<(), Error> {
    write::store(survey.image, &layout::store(survey, carry::covered_folders(survey.image)))
}
