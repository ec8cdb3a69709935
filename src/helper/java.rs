//! Builds the truststore. Java is pointed at ours, so it has to hold all that any JDK in the image trusted.

use std::path::{Path, PathBuf};

use super::arguments::Merge;
use super::image::Image;
use crate::certs::{self, CertificateSet, jks};

pub const SUSE_TRUSTSTORE: &str = "/var/lib/ca-certificates/java-cacerts";
const SYSTEM_TRUSTSTORES: [&str; 4] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/ca-trust/extracted/java/cacerts",
    "/etc/pki/java/cacerts",
    SUSE_TRUSTSTORE,
];
/// Where images keep a JDK that neither `JAVA_HOME` nor `PATH` leads to.
const USUAL_HOMES: [&str; 14] = [
    "/usr/lib/jvm/*",
    "/usr/lib64/jvm/*",
    "/usr/java/*",
    "/usr/local/*",
    "/usr/share/*/jdk",
    "/opt/*",
    "/opt/java/*",
    "/opt/*/java",
    "/opt/*/jdk",
    "/opt/*/lib/runtime",
    "/app/*",
    "/layers/*/jdk",
    "/layers/*",
    "/*",
];

pub struct Truststore {
    pub content: Vec<u8>,
    /// The image's own truststores, which this one replaces.
    pub replaced: Vec<PathBuf>,
}

pub fn truststore(image: &Image, options: &Merge, roots: &CertificateSet, password: &str) -> Truststore {
    let replaced = image.distinct(SYSTEM_TRUSTSTORES.map(PathBuf::from).into_iter().chain(jdk_truststores(image)));
    let mut all = roots.clone();
    let mut aliases = Vec::new();
    for path in replaced.iter().filter(|_| !options.drop_image_certificates) {
        let content = image.read_optional(path).unwrap_or_default();
        let (bundle, damage) = certs::read_store(&content);
        image.warn_of(path, damage);
        all.merge(bundle);
        aliases.extend(jks::entries(&content));
    }
    let loadable = all.iter().filter(|root| {
        let objection = root.java_objection();
        objection.inspect(|why| image.warn(format_args!("Java cannot load {}: {why}", root.subject()))).is_none()
    });
    Truststore { content: jks::write(loadable, &aliases, password), replaced }
}

/// Each JDK's `jssecacerts`, which Java prefers, or else its `cacerts`.
fn jdk_truststores(image: &Image) -> Vec<PathBuf> {
    let named = ["JAVA_HOME", "JRE_HOME"].into_iter().flat_map(|name| image.folders_in(name));
    let launchers = image.distinct(image.folders_in("PATH").map(|folder| folder.join("java")));
    let on_path = launchers.iter().filter_map(|launcher| Some(launcher.parent()?.parent()?.to_owned()));
    let usual = USUAL_HOMES.iter().flat_map(|pattern| image.expand(Path::new("/"), pattern));
    let homes = named.chain(on_path).chain(usual).filter(|home| image.is_folder(home));
    let folders = homes.flat_map(|home| ["lib/security", "jre/lib/security"].map(|to| home.join(to)));
    let preferred = |folder: PathBuf| {
        ["jssecacerts", "cacerts"].map(|name| folder.join(name)).into_iter().find(|path| image.is_file(path))
    };
    folders.filter(|folder| image.is_folder(folder)).filter_map(preferred).collect()
}
