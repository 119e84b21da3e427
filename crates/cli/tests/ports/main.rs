//! The other targets, under emulation. `.ci/ports` builds them and runs this.

mod aarch64;
mod musl;
mod port;
mod windows;

use tickscope_testkit::{Run, program};

use crate::port::{PORTS, rustc, scratch};

#[test]
fn on_an_unsupported_target_tags_do_nothing_and_a_session_says_so() {
    let (scratch, built) = (scratch(), format!("{PORTS}/build/wasm32-unknown-unknown/ports"));
    rustc(&scratch, "wasm32-unknown-unknown", "--crate-type cdylib -Clinker=wasm-ld")
        .arg(program("unsupported.rs"))
        .args([format!("--extern=tickscope={built}/libtickscope.rlib"), format!("-Ldependency={built}/deps")])
        .arg(format!("-Ldependency={PORTS}/build/ports/deps"))
        .succeeds();
    let script =
        "new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync('unsupported.wasm'))).exports.run()";
    assert_eq!(scratch.command("node").args(["-p", script]).succeeds().stdout, "1\n");
}
