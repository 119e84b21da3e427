//! Builds the agent, without and with its heap hooks, to be embedded: `cargo install` installs no libraries.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name: &str| env::var_os(name).unwrap_or_else(|| panic!("Cargo did not set {name}"));
    println!("cargo::rustc-check-cfg=cfg(can_record)");
    println!("cargo::rerun-if-changed=build.rs");
    if !["x86_64", "aarch64"]
        .iter()
        .any(|processor| variable("TARGET") == *format!("{processor}-unknown-linux-gnu"))
    {
        return;
    }
    println!("cargo::rustc-cfg=can_record");
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("../..");
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("agent"));
    for (features, name) in [("freestanding", "plain.so"), ("freestanding,heap", "heap.so")] {
        let mut cargo = Command::new(variable("CARGO"));
        cargo.args(["build", "--package", "tickscope-agent", "--profile", "agent", "--features", features]);
        cargo.arg("--manifest-path").arg(workspace.join("Cargo.toml")).arg("--target-dir").arg(&folder);
        cargo.arg("--target").arg(&target);
        // Clippy's wrapper, and flags such as coverage or sanitisers, must not reach code that runs in others' programs.
        // Exceptions and cancellation pass through its interposers, and before Rust 1.92 `panic = "abort"` leaves out
        // the tables that they need.
        cargo
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-unwind-tables=yes")
            .env("CARGO_BUILD_BUILD_DIR", &folder);
        let status = cargo.stdout(std::io::stderr()).status().expect("cargo could not be run");
        assert!(status.success(), "the agent did not build");
        let built = folder.join(&target).join("agent/libtickscope_agent.so");
        std::fs::copy(built, folder.join(name)).expect("the agent could not be copied");
    }
    println!("cargo::rustc-env=TICKSCOPE_AGENTS={}", folder.display());
    for input in [
        "crates/agent",
        "crates/guests",
        "crates/interpreters",
        "crates/reader",
        "crates/vms",
        "crates/pclntab",
        "crates/probe",
        "crates/unwind",
        "crates/wire",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
}
