//! The features of newer clusters that injected pods may use.

use std::fmt;
use std::str::FromStr;

pub const ENV_FILES: &str = "env-files";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodFeatures {
    /// Variables come from a file, so the helper can choose them.
    pub env_files: bool,
}

impl FromStr for PodFeatures {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut features = Self::default();
        for name in list.split(',').map(str::trim).filter(|_| list.trim() != "none") {
            match name {
                ENV_FILES => features.env_files = true,
                _ => return Err(format!("{name:?} is not a feature; expected `none`, or a list of {ENV_FILES}")),
            }
        }
        Ok(features)
    }
}

impl fmt::Display for PodFeatures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.env_files { ENV_FILES } else { "none" })
    }
}
