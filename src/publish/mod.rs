//! From bundles to the ConfigMaps that pods mount.

pub mod config_maps;
pub mod guard;
pub mod publisher;
pub mod survey;
