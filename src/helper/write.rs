//! Writes the tree into the store's volume. Apps start only after the helper has ended, so none sees it half done.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::Path;

use super::image::Image;
use super::tree::{Access, Content, Node, Tree};
use super::{Error, cannot};
use crate::contract::STORE_DIR;

pub fn store(image: &Image, tree: &Tree) -> Result<(), Error> {
    let store = image.locate(STORE_DIR);
    empty(&store).map_err(cannot("use", Path::new(STORE_DIR)))?;
    let (hard_links, others): (Vec<_>, Vec<_>) =
        tree.iter().partition(|(_, node)| matches!(node.content, Content::SameAs(_)));
    for (path, node) in others.into_iter().chain(hard_links) {
        match (create(image, &store, path, node), &node.origin) {
            (Ok(()), _) => {}
            (Err(cause), Some(origin)) => image.warn_of(origin, Some(format_args!("not carried over: {cause}"))),
            (Err(cause), None) => return Err(cannot("write", &Path::new(STORE_DIR).join(path))(cause)),
        }
    }
    // Permissions are set last, and for contents before their folder, because they may stop us from writing.
    for (path, node) in tree.iter().rev() {
        if let (Content::Folder(Some(access)) | Content::Copy(access), Some(origin)) = (&node.content, &node.origin) {
            let path = store.join(path);
            if path.exists() {
                image.warn_of(origin, restrict(&path, *access).err());
            }
        }
    }
    Ok(())
}

/// Removes what an earlier run left, since the volume outlives a restart of the pod's sandbox. Errors are ignored: the
/// mount points that the runtime made for the app may belong to root, and do no harm.
fn empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (kind, path) = entry.and_then(|entry| Ok((entry.file_type()?, entry.path())))?;
        if kind.is_dir() {
            let _ = set_mode(&path, 0o755);
            let _ = empty(&path).and_then(|()| fs::remove_dir(&path));
        } else {
            let _ = fs::remove_file(&path);
        }
    }
    Ok(())
}

fn create(image: &Image, store: &Path, name: &Path, node: &Node) -> io::Result<()> {
    let path = &store.join(name);
    // Private until its permissions are set, and never written through a link that an app left behind.
    let new_file = || File::options().write(true).create_new(true).mode(0o600).open(path);
    match &node.content {
        Content::Link(target) => symlink(target, path),
        // Some sandboxes' file systems have no hard links.
        Content::SameAs(link) => {
            fs::hard_link(store.join(link), path).or_else(|_| symlink(fs::read_link(store.join(link))?, path))
        }
        Content::Folder(_) if path.symlink_metadata().is_ok_and(|left| left.is_dir()) => Ok(()),
        Content::Folder(_) => fs::create_dir(path).and_then(|()| set_mode(path, 0o755)),
        Content::Bytes(bytes) => {
            let mut file = new_file()?;
            file.write_all(bytes)?;
            file.set_permissions(Permissions::from_mode(0o644))
        }
        Content::Copy(_) => {
            let origin = node.origin.as_ref().ok_or(io::ErrorKind::NotFound)?;
            io::copy(&mut File::open(image.locate(origin))?, &mut new_file()?).map(drop)
        }
    }
}

/// Gives a copy the owners and the mode of its original, as far as the helper may. If the group cannot be kept,
/// the copy's group gets no more rights than everyone else has.
fn restrict(path: &Path, original: Access) -> io::Result<()> {
    let has_group = path.metadata()?.gid() == original.group || chown(path, None, Some(original.group)).is_ok();
    let everyone_as_group = (original.mode & 0o007) << 3;
    let mode = if has_group { original.mode } else { original.mode & (0o707 | everyone_as_group) };
    set_mode(path, mode)?;
    let _ = chown(path, Some(original.user), None);
    if (original.mode ^ mode) & 0o040 == 0 {
        Ok(())
    } else {
        Err(io::Error::other(format!("group {} cannot read the copy", original.group)))
    }
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}
