//! Decides which roots the merged bundle holds.

use std::path::{Path, PathBuf};

use super::arguments::Merge;
use super::hash_names::HashNames;
use super::image::Image;
use crate::certs::{self, Certificate, CertificateSet};
use crate::contract::BUNDLE_VARIABLES;

pub const RED_HAT_BUNDLE: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
pub const SUSE_BUNDLE: &str = "/var/lib/ca-certificates/ca-bundle.pem";
const SYSTEM_BUNDLES: [&str; 10] = [
    "/etc/ssl/certs/ca-certificates.crt",
    RED_HAT_BUNDLE,
    SUSE_BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    "/usr/lib/ssl/cert.pem",
    "/usr/local/ssl/cert.pem",
];
/// Nix's bundle. It counts only if the image has no other: a file of this name is otherwise more likely to be the chain
/// of the app's own certificate.
const NIX_BUNDLE: &str = "/etc/ssl/certs/ca-bundle.crt";
/// These variables replace the system's store for all clients. Each of the others serves only one client.
const SYSTEM_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NIX_SSL_CERT_FILE"];

/// Holds every certificate that Red Hat's store knows of, each with marks of trust or distrust.
const MARKED_BUNDLE: &str = "/etc/pki/ca-trust/extracted/openssl/ca-bundle.trust.crt";
const BLOCKLISTS: [&str; 2] = ["/etc/pki/ca-trust/source/bl*/*", "/etc/pki/trust/bl*/*"];

const PYTHON_BUNDLES: [&str; 2] = ["certifi/cacert.pem", "grpc/_cython/_credentials/roots.pem"];
/// certifi writes this above each root that it ships, so whatever follows the last such root was added by the image.
/// In a file without this mark, every root counts as added.
const PYTHON_SHIPPED_MARK: &str = "# SHA256 Fingerprint:";

pub struct Roots {
    pub bundle: CertificateSet,
    /// The roots that the image's update tool must be told about, or it would drop them when it rebuilds the store.
    /// The built-in public roots are not among them.
    pub anchors: CertificateSet,
    /// Whether the built-in public roots were added.
    pub public: bool,
    /// The image's own system bundles, which ours replaces.
    pub replaced: Vec<PathBuf>,
}

pub fn gather(image: &Image, options: &Merge, policies: CertificateSet, hash_names: &HashNames) -> Roots {
    let mut replaced = image.distinct(SYSTEM_BUNDLES);
    if replaced.is_empty() {
        replaced = image.distinct([NIX_BUNDLE]);
    }
    let mut system = hash_names.roots();
    for path in &replaced {
        system.merge(image.read_store(path));
    }
    if system.is_empty() {
        system.merge(loose_files(image));
    }
    for certificate in distrusted(image) {
        system.distrust(certificate);
    }
    for root in system.distrusted().filter(|certificate| policies.contains(certificate)) {
        image.warn(format_args!("the image distrusts {}, so it stays out", root.subject()));
    }

    let mut anchors = policies;
    system.distrusted().for_each(|certificate| anchors.distrust(certificate.clone()));
    let mut bundle = CertificateSet::default();
    let mut wants_public = false;
    if !options.drop_image_certificates {
        let named = |names: &[&str]| named_files(image, names, &replaced);
        wants_public = system.is_empty() && named(&SYSTEM_VARIABLES).is_empty();
        anchors.merge(named(&BUNDLE_VARIABLES));
        anchors.merge(python_roots(image, &system));
        bundle = system;
    }
    bundle.merge(anchors.clone());
    let public = options.public_roots.unwrap_or(wants_public);
    if public {
        let deselected = deselected(image);
        bundle.merge(public_roots().filter(|root| !deselected.contains(root)).collect());
    }
    Roots { bundle, anchors, public, replaced }
}

fn public_roots() -> impl Iterator<Item = Certificate> {
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().filter_map(|der| Certificate::parse(der))
}

/// Go trusts every file in the folder, so an image built for it may have no bundle at all.
fn loose_files(image: &Image) -> CertificateSet {
    let files = image.expand(Path::new("/etc/ssl/certs"), "*").into_iter().filter_map(|path| image.read(&path).ok());
    let found: Vec<_> = files.map(|content| certs::read_store(&content).0).collect();
    found.iter().flat_map(CertificateSet::iter).filter(|certificate| certificate.is_ca()).cloned().collect()
}

/// The roots in the files that the image's variables point to. Our variables override those, so our bundle needs them.
fn named_files(image: &Image, variables: &[&str], already_read: &[PathBuf]) -> CertificateSet {
    let mut roots = CertificateSet::default();
    let mut paths = Vec::new();
    for (name, path) in variables.iter().filter_map(|name| Some((name, Path::new(image.variable(name)?)))) {
        if image.is_file(path) {
            paths.push(path);
        } else if !path.starts_with("/etc/ssl/certs") || path.file_name() != Some("ca-certificates.crt".as_ref()) {
            image.warn(format_args!("{name} names {}, which is not a file in the image", path.display()));
        }
    }
    let unread = image.distinct(paths).into_iter().filter(|path| !already_read.contains(path));
    unread.for_each(|path| roots.merge(image.read_store(&path)));
    roots
}

/// The roots that the image appended to the bundles of Python packages, which our variables override too.
///
/// The roots that a package ships go out of date, so they are taken only if the system's store has no public root.
fn python_roots(image: &Image, system: &CertificateSet) -> CertificateSet {
    let on_path = image.folders_in("PATH").filter_map(|folder| Some(folder.parent()?.to_owned()));
    let prefixes = image.distinct(on_path.chain(image.folders_in("VIRTUAL_ENV")).chain(["/usr/local".into()]));
    let versions = prefixes.iter().flat_map(|prefix| image.expand(prefix, "lib/python3*"));
    let packages = versions.flat_map(|version| ["site-packages", "dist-packages"].map(|name| version.join(name)));
    let folders = packages.chain(image.folders_in("PYTHONPATH"));

    let mut roots = CertificateSet::default();
    for path in image.distinct(folders.flat_map(|folder| PYTHON_BUNDLES.map(|file| folder.join(file)))) {
        let content = image.read_optional(&path).unwrap_or_default();
        let text = String::from_utf8_lossy(&content);
        let is_private_store = !system.is_empty() && !public_roots().any(|root| system.contains(&root));
        let appended = text.rsplit_once(PYTHON_SHIPPED_MARK).and_then(|(_, last)| last.split_once("END CERTIFICATE"));
        let wanted = appended.filter(|_| !is_private_store).map_or(&*text, |(_, appended)| appended);
        roots.merge(certs::read_store(wanted.as_bytes()).0);
    }
    roots
}

fn distrusted(image: &Image) -> Vec<Certificate> {
    let mut all: Vec<_> = image.read_store(Path::new(MARKED_BUNDLE)).distrusted().cloned().collect();
    for path in BLOCKLISTS.iter().flat_map(|pattern| image.expand(Path::new("/"), pattern)) {
        let listed = certs::read_store(&image.read_optional(&path).unwrap_or_default()).0;
        all.extend(listed.iter().chain(listed.distrusted()).cloned());
    }
    all
}

/// The public roots that Debian's or Alpine's administrator turned off.
fn deselected(image: &Image) -> CertificateSet {
    let choices = image.read_optional(Path::new("/etc/ca-certificates.conf")).unwrap_or_default();
    let mut roots = CertificateSet::default();
    for name in String::from_utf8_lossy(&choices).lines().filter_map(|line| line.strip_prefix('!')) {
        roots.merge(image.read_store(&Path::new("/usr/share/ca-certificates").join(name)));
    }
    roots
}
