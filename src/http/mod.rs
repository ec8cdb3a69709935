//! The two ports: listeners, TLS, limits and routes.

pub mod address;
pub mod admin;
mod connections;
pub mod limits;
pub mod listener;
pub mod nesting;
pub mod routes;
pub mod tls;
